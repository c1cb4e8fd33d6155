"""A mask of legal actions holds in losses and in policies."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_dt
from tests.spaces.tools import Sampled, arrays, converted, small, steps_of
from tf_dt.ops import actions

ONLY_THE_TAKEN = np.eye(2)[np.arange(40) % 2]


def test_a_choice_that_the_mask_forces_costs_nothing(tmp_path):
    episodes = converted(tf_dt.load_episodes(arrays() | {"action_masks": ONLY_THE_TAKEN}), tmp_path)
    assert episodes.spec.masked and set(episodes.spec.observation) == {"action_mask", "observation"}

    def loss(episodes):
        model = small(episodes)
        window = steps_of(episodes, model.window_spec)
        values, mask, _ = model.terms(window, model(window))["action_loss"]
        return np.array(values)[mask]

    assert loss(episodes).max() == 0
    against = tf_dt.load_episodes(arrays() | {"action_mask": 1 - ONLY_THE_TAKEN})
    np.testing.assert_allclose(loss(against), np.log(2), atol=0.5)


def test_any_further_array_can_be_declared_the_mask():
    logged = arrays() | {"infos/legal": ONLY_THE_TAKEN}
    logged["next_observations"] = (
        np.roll(logged["observations"], -1, 0) + logged["terminals"][:, None]
    )
    episodes = tf_dt.load_episodes(logged, spaces={"infos/legal": "mask"})
    assert episodes.spec.masked and not episodes.spec.extras and not episodes.index.unused
    mask = next(iter(episodes)).observation["action_mask"]
    assert mask.tolist() == [*ONLY_THE_TAKEN[:10].tolist(), [1, 1]]


def test_a_mask_holds_before_what_was_logged_unless_it_is_empty():
    data = tf_dt.load_episodes(arrays() | {"action_mask": np.ones((40, 3))}).spec
    masks = np.float32([[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 0]])
    legal = np.array(actions.legal(data, {"action_mask": masks}))
    assert legal.tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize("mask", [np.ones((40, 1)), np.full((40, 2), -1e9)])
def test_a_mask_of_another_size_or_kind_is_refused(mask):
    with pytest.raises(tf_dt.InputError, match="a 0 or a 1 for each of 2 options"):
        tf_dt.load_episodes(arrays() | {"action_mask": mask})


@pytest.mark.slow
def test_an_exported_policy_takes_no_illegal_option_in_ten_thousand_steps(tmp_path):
    random = np.random.default_rng(0)
    logged = arrays(actions=random.integers([4, 3], size=(40, 2))) | {
        "action_mask": np.ones((40, 7))
    }
    model = small(tf_dt.load_episodes(logged))
    tf_dt.export(tf_dt.make_policy(model, action_temperature=1.0), tmp_path / "policy")
    graph, rows = tf.saved_model.load(str(tmp_path / "policy")), np.arange(1000)[:, None]
    state, taken = graph.initial_state(1000, 0), set()
    for step in range(10):
        mask = random.random((1000, 7)) < 0.3
        mask[rows, random.integers([4, 3], size=(1000, 2)) + np.array([0, 4])] = True
        seen = {"observation": tf.zeros((1000, 3)), "action_mask": tf.cast(mask, tf.float32)}
        state = graph.act(state, seen, tf.zeros(1000), tf.fill([1000], step == 0))
        options = state["action"].numpy() + np.array([0, 4])
        assert mask[rows, options].all()
        taken |= set(options.ravel())
    assert taken == set(range(7))


class Alternating(Sampled):
    def action_masks(self):
        return np.arange(2) == self.left % 2


class InItsInfo(gymnasium.Wrapper):
    def reset(self, **options):
        return self.env.reset(**options)[0], {"action_mask": [0, 1]}

    def step(self, action):
        return *self.env.step(action)[:4], {"action_mask": [1, 0]}


@pytest.mark.slow
def test_an_environment_gives_its_mask_by_info_or_by_method():
    episodes = tf_dt.load_episodes(arrays() | {"action_mask": np.ones((40, 2))})
    policy = tf_dt.make_policy(small(episodes))
    for environment, taken in (
        (Alternating(), [1, 0, 1, 0, 1]),
        (InItsInfo(Sampled()), [1, 0, 0, 0, 0]),
    ):
        tf_dt.evaluate(policy, environment, 1)
        assert environment.unwrapped.taken == taken
    with pytest.raises(tf_dt.InputError, match=r"trained on \{action_mask"):
        tf_dt.evaluate(policy, Sampled(action_space=spaces.Discrete(2)), 1)
