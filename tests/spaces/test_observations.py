"""Categories, grids and frames in any layout."""

import numpy as np
import pytest
from gymnasium import spaces

import tf_dt
from tests.spaces.tools import Sampled, arrays, converted, first_step, logs, small, steps_of
from tf_dt.specs import describe_observation

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(256, size=(40, 40, 12), dtype=np.uint8)
STACK = np.stack(np.split(PIXELS, 4, axis=-1))
LAYOUTS = {
    "float": (PIXELS / 255).astype(np.float32),
    "signed": PIXELS / 127.5 - 1,
    "whole_floats": PIXELS.astype(np.float32),
    "channels_first": np.moveaxis(PIXELS, -1, 0),
    "float_channels_first": np.moveaxis(PIXELS, -1, 0) / 255,
    "stacked": STACK,
    "stacked_channels_first": np.moveaxis(STACK, -1, 1),
}


def described(observations, **declared):
    episodes = tf_dt.load_episodes(arrays(observations), spaces=declared)
    return describe_observation(episodes.spec.observation)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frames_of_any_layout_are_the_same_image(layout):
    episodes = tf_dt.load_episodes(arrays(np.stack([LAYOUTS[layout]] * 10), rows=10))
    np.testing.assert_array_equal(steps_of(episodes)["observation"][0, 0], PIXELS)


@pytest.mark.parametrize("layout", ["float", "stacked"])
def test_streams_and_policies_read_those_frames_alike(layout, tmp_path):
    frames = np.stack([LAYOUTS[layout]] * 200)
    episodes = converted(tf_dt.load_episodes(arrays(frames, rows=200)), tmp_path)
    streamed = steps_of(episodes, memory_budget=3_500_000)
    np.testing.assert_array_equal(streamed["observation"][0, 0], PIXELS)
    policy = tf_dt.make_policy(small(episodes, channels=(2, 2, 2), frame_stack=1))
    np.testing.assert_array_equal(
        first_step(policy, frames[:1])["window/observation"][0, -1], PIXELS
    )
    space = spaces.Box(0, 255 if frames.dtype == np.uint8 else 1, frames.shape[1:], frames.dtype)
    assert tf_dt.evaluate(policy, Sampled(space), 1).games["Sampled"].returns == [5]


def test_what_is_ambiguous_stays_numbers_until_it_is_declared():
    depth, ids = RANDOM.uniform(2, 9, (40, 32, 32)), np.arange(40) % 5 + 100
    assert described(depth) == "float32[32, 32]"
    assert described(depth, observation="image") == "uint8[32, 32, 1] from float32[32, 32]"
    assert described(RANDOM.random((40, 64, 32))) == "float32[64, 32]"
    assert described(ids) == "categories 100 to 104"
    assert described(ids, observation="continuous") == "float32[]"
    assert described({"store": ids}) == "{store: float32[]}"
    assert described({"store": ids}, store="discrete") == "{store: categories 100 to 104}"
    assert described(RANDOM.integers(256, size=(40, 8, 8, 3), dtype=np.uint8)) == "uint8[8, 8, 3]"
    assert described(RANDOM.integers(3, size=(40, 6, 7)) - 1) == "categories [6, 7] × -1 to 1"


def test_a_discrete_observation_is_no_quantity():
    space = spaces.Tuple([spaces.Discrete(50, start=7), spaces.MultiDiscrete([2, 3])])
    model = small(tf_dt.load_episodes(logs(Sampled(space))), width=64)
    table = model.observation_tokens.categories.table
    table.assign(RANDOM.normal(size=table.shape))
    rooms = np.arange(6, 58, dtype=np.float32)[:, None]
    tokens = np.array(model.observation_tokens({"0": rooms, "1": np.zeros((52, 1, 2), np.float32)}))
    assert np.linalg.matrix_rank(tokens[1:-1, 0, 0]) == 50  # A linear map of the id would give 2.
    np.testing.assert_array_equal(tokens[0], tokens[-1])  # Both lie outside the space.
    assert tf_dt.evaluate(tf_dt.make_policy(model), Sampled(space), 1).games["Sampled"].returns == [
        5
    ]


def test_a_policy_draws_its_action_only_in_a_state_that_training_never_saw():
    model = small(tf_dt.load_episodes(arrays(np.arange(40) % 2 * 2)))
    model.observation_tokens.categories.table.assign(np.float32([[1], [0], [1]]).repeat(16, 1))
    actions = np.reshape(
        first_step(tf_dt.make_policy(model), np.arange(4).repeat(50))["action"], (4, 50)
    )
    assert np.ptp(actions, axis=1).tolist() == [0, 1, 0, 1]


def test_a_grid_of_symbols_is_categories_in_memory_and_streamed(tmp_path):
    grid = RANDOM.integers(11, size=(7, 7, 3), dtype=np.uint8)
    episodes = converted(tf_dt.load_episodes(arrays(np.stack([grid] * 400), rows=400)), tmp_path)
    assert str(episodes.spec.observation) == "categories [7, 7, 3] × 0 to 10"
    for budget in 10**9, 120_000:
        np.testing.assert_array_equal(
            steps_of(episodes, memory_budget=budget)["observation"][0, 0], grid
        )
    policy = tf_dt.make_policy(small(episodes))
    played = tf_dt.evaluate(policy, Sampled(spaces.Box(0, 10, (7, 7, 3), np.uint8)), 1)
    assert played.games["Sampled"].returns == [5]
