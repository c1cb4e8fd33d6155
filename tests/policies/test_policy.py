import dataclasses
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from optree import tree_map

import tf_dt
from tests.batches import batches
from tests.builders import MODELS, TINY, random_episodes, tiny_model
from tf_dt import InputError
from tf_dt.policies.actor import window_of


@pytest.fixture(scope="module")
def continuous_policy():
    return tf_dt.make_policy(tiny_model("continuous")[0], runtime="tensorflow")


def replay(policy, episode, target_return, state=None):
    """Feeds a logged episode to the policy, playing the logged actions in place of its own."""
    state = state or policy.initial_state(1)
    state["target_return"] = np.float32([target_return])
    for t in range(len(episode)):
        observation = tree_map(lambda rows, t=t: rows[t : t + 1], episode.observation)
        state = policy.act(state, observation, episode.reward[[t - 1]], [t == 0])
        yield state
        state = state | {"action": episode.action[t : t + 1].astype(policy.card.data.action.dtype)}


def assert_agrees_with_a_full_pass(model, state):
    name = "action_logits" if model.data.action.discrete else "action"
    np.testing.assert_allclose(state[name], model(window_of(state))[name][:, -1], atol=1e-4)


MARKS = {"continuous": [], "conv": pytest.mark.slow, "dict": pytest.mark.slow}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MARKS.get(name, pytest.mark.release)) for name in MODELS]
)
def test_replay_builds_the_samplers_windows_live_and_exported(name, tmp_path):
    model, episodes = tiny_model(name)
    episode = next(iter(episodes))
    alone = tf_dt.load_episodes([episode])
    sampled = next(batches(alone, model.window_spec, 200))
    live = tf_dt.make_policy(model, runtime="tensorflow")
    tf_dt.export(live, tmp_path / "policy")
    target = alone.returns(model.window_spec.clip_rewards)[0]

    loaded = tf_dt.load_policy(tmp_path / "policy", runtime="tensorflow")
    replays = [replay(policy, episode, target) for policy in (live, loaded)]
    for t, (state, exported) in enumerate(zip(*replays, strict=True)):
        row = np.flatnonzero(sampled["valid"][:, -1] & (sampled["timestep"][:, -1] == t))[:1]
        expected = tree_map(lambda field, row=row: field[row], sampled)
        # The newest step has not been played yet.
        expected["action"][:, -1], expected["reward"][:, -1], expected["discount"][:, -1] = 0, 0, 1
        tree_map(np.testing.assert_array_equal, window_of(state), expected)
        assert_agrees_with_a_full_pass(model, state)
        tree_map(np.testing.assert_array_equal, exported, state)


@pytest.mark.parametrize(
    ("name", "inference"),
    [
        ("patches", {}),
        pytest.param("conv", {"kappa": 0, "return_samples": 128}, marks=pytest.mark.slow),
        pytest.param("every_return", {}, marks=pytest.mark.slow),
        pytest.param("every_return", {"regenerate_returns": True}, marks=pytest.mark.release),
    ],
)
def test_drawn_returns_give_the_logits_of_a_full_pass(name, inference):
    model, episodes = tiny_model(name)
    policy = tf_dt.make_policy(model, **inference)
    assert np.isnan(policy.initial_state(1)["target_return"])
    returns = []
    for state in replay(policy, next(iter(episodes)), np.nan):
        assert_agrees_with_a_full_pass(model, state)
        returns.append(state["window/return_to_go"][0].numpy())
    kept = all((new[:-1] == old[1:]).all() for old, new in itertools.pairwise(returns))
    assert kept == (name == "every_return" and not inference)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["patches", "every_return"])
def test_the_drawn_return_is_the_return_heads_choice(name):
    model, episodes = tiny_model(name)
    policy = tf_dt.make_policy(model, kappa=3, return_temperature=0)
    for t, state in enumerate(replay(policy, next(iter(episodes)), np.nan)):
        step = max(0, 3 - t) if model.config.single_return_token else 3
        logits = model(window_of(state))["return_logits"][0, step] + np.linspace(0, 3, 121)
        assert state["window/return_to_go"][0, step] == np.argmax(logits) - 20


@pytest.mark.slow
def test_a_new_episode_forgets_the_last_and_illegal_actions_are_never_drawn():
    model, episodes = tiny_model("conv")
    policy = tf_dt.make_policy(model, action_percentile=0, action_temperature=50)
    first, second, _ = episodes
    *_, used = replay(policy, first, 5)
    for fresh, reused in zip(
        replay(policy, second, 5), replay(policy, second, 5, used), strict=True
    ):
        np.testing.assert_array_equal(fresh["action_logits"], reused["action_logits"])
    state = policy.act(
        policy.initial_state(200),
        np.zeros((200, 84, 84, 1), np.uint8),
        np.zeros(200),
        np.ones(200, bool),
    )
    assert set(state["action"].numpy()) == {0, 1, 3, 4}


def test_a_model_of_delayed_rewards_keeps_its_target():
    episodes = tf_dt.load_episodes(random_episodes("discrete"))
    policy = tf_dt.make_policy(tf_dt.from_preset("dt", episodes.delay_rewards(), **TINY))
    assert {
        float(s["window/return_to_go"][0, -1]) for s in replay(policy, next(iter(episodes)), 7)
    } == {7}


@pytest.mark.slow
def test_jpeg_is_on_only_for_data_that_went_through_it():
    for jpeg in (False, True):
        logged = [
            dataclasses.replace(e, task=dataclasses.replace(e.task, jpeg=jpeg))
            for e in random_episodes("atari")
        ]
        model = tf_dt.from_preset("multi_game_dt_small", tf_dt.load_episodes(logged), **TINY)
        seen = next(replay(tf_dt.make_policy(model), logged[0], 0))["window/observation"][0, -1]
        assert np.any(seen != logged[0].observation[0]) == jpeg


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": np.zeros((2, 5))}, r"`observation` to be float32 of shape \(2, 4\), got"),
        ({"reward": [0.0]}, r"`reward` to be float32 of shape \(2,\), got float32 of shape \(1,\)"),
        ({"target_return": 3.0}, r"`target_return` to be float32 of shape \(2,\)"),
        ({"reward": tf.zeros(2, tf.float64)}, r"`reward` to be float32 .* got float64"),
    ],
)
def test_a_misshapen_input_is_named(continuous_policy, change, message):
    state = continuous_policy.initial_state(2)
    inputs = {"observation": np.zeros((2, 4)), "reward": [0, 0], "is_first": [True, True]}
    for key, value in change.items():
        (inputs if key in inputs else state)[key] = value
    with pytest.raises(InputError, match=message):
        continuous_policy.act(state, **inputs)


ALONE = """
import sys
sys.modules["tf_dt"] = None
import tensorflow as tf
policy = tf.saved_model.load(sys.argv[1])
state = policy.initial_state(batch_size=2, seed=0)
observation = tf.fill([2, 4], 5.0)
state = policy.act(state=state, observation=observation, reward=[0.0, 0.0], is_first=[True, True])
print(state["action"].numpy().tolist())
"""


@pytest.mark.slow
def test_the_saved_model_runs_with_tensorflow_alone(continuous_policy, tmp_path):
    policy = continuous_policy
    tf_dt.export(policy, tmp_path / "policy")
    output = subprocess.check_output([sys.executable, "-c", ALONE, tmp_path / "policy"], text=True)
    state = policy.act(policy.initial_state(2), np.full((2, 4), 5.0), [0, 0], [True, True])
    np.testing.assert_allclose(json.loads(output), state["action"], atol=1e-6)

    with pytest.raises(InputError, match="already exists"):
        tf_dt.export(policy, tmp_path / "policy")
    card = tmp_path / "policy/assets.extra/tf_dt.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 9}))
    with pytest.raises(InputError, match="format version 9"):
        tf_dt.load_policy(tmp_path / "policy")


@pytest.mark.release
def test_only_a_wide_transformer_plays_in_bfloat16_and_it_stays_close(tmp_path):
    narrow, _ = tiny_model("patches", precision="mixed_bfloat16")
    assert tf_dt.make_policy(narrow).weights.precision == "float32"
    wide, episodes = tiny_model("patches", width=256, layers=1, precision="mixed_bfloat16")
    live = tf_dt.make_policy(wide)
    assert live.weights.precision == "mixed_bfloat16"
    tf_dt.export(live, tmp_path / "policy")
    episode = next(iter(episodes))
    half, full = (
        list(replay(policy, episode, 3.0))[-1]
        for policy in (tf_dt.load_policy(tmp_path / "policy"), tf_dt.make_policy(wide, "float32"))
    )
    assert {key: x.dtype for key, x in half.items()} == {key: x.dtype for key, x in full.items()}
    assert 1e-4 < np.abs(half["action_logits"] - full["action_logits"]).max() < 0.1
