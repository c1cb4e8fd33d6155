"""Data of unusual sizes is learned as well as plain data is, and settings never do nothing."""

import keras
import numpy as np
import pytest

import tf_dt
from tests.batches import batches
from tests.builders import random_episodes, tiny_preset
from tf_dt import InputError
from tf_dt.layers.heads import return_bucket

SMALL = {"width": 16, "layers": 1, "dropout": 0, "embedding_dropout": 0, "attention_dropout": 0}


def logs(count=300, length=4, **changes):
    random, rows = np.random.default_rng(0), count * length
    arrays = {
        "observations": random.normal(size=(rows, 3)),
        "actions": random.integers(2, size=rows),
        "rewards": np.zeros(rows),
        "terminals": np.arange(rows) % length == length - 1,
    }
    return arrays | {key: change(arrays) for key, change in changes.items()}


def trained(preset, arrays, steps=300, **settings):
    keras.utils.set_random_seed(0)
    episodes = tf_dt.load_episodes(arrays)
    model = tf_dt.from_preset(preset, episodes, **settings)
    model.compile(tf_dt.make_optimizer(steps, name="adamw", learning_rate=1e-2, final_rate=0.05))
    model.fit(episodes.windows(model.window_spec, 64), steps_per_epoch=steps, verbose=0)
    return model


def first_actions(policy, observations, **entries):
    count = len(observations)
    state = policy.initial_state(count) | {k: np.full(count, x, "f4") for k, x in entries.items()}
    return policy.act(state, observations, np.zeros(count), np.ones(count, bool))["action"].numpy()


def test_a_decision_transformer_follows_a_high_and_a_low_target():
    """In random logs, an action pays 1 if it matches the sign of the first feature."""
    paid = {"rewards": lambda x: 1.0 * (x["actions"] == (x["observations"][:, 0] > 0))}
    policy = tf_dt.make_policy(trained("dt", logs(1000, **paid), 500, **SMALL))
    fresh = np.random.default_rng(1).normal(size=(4, 200, 3))
    for target in (0, 4):
        state = policy.initial_state(200) | {"target_return": np.full(200, target, "f4")}
        rewards = [np.zeros(200)]
        for t, seen in enumerate(fresh):
            state = policy.act(state, seen, rewards[-1], np.full(200, t == 0))
            rewards.append(1.0 * (state["action"].numpy() == (seen[:, 0] > 0)))
        assert np.sum(rewards, axis=0).mean() == pytest.approx(target, abs=0.4)  # The logs have 2.


def test_tiny_and_offset_features_reach_the_model_in_training_and_in_a_rollout(tmp_path):
    plain = logs()["observations"]
    arrays = logs(observations=lambda x: x["observations"] * [1, 1e-7, 1] + [1e9, 0, 0])
    episodes = tf_dt.load_episodes(arrays)
    model = tf_dt.from_preset("bc", episodes, **SMALL)
    tokenizer = model.observation_tokens.tokenizers[0]
    tf_dt.export(tf_dt.make_policy(model), tmp_path / "policy")
    policy, window = (
        tf_dt.load_policy(tmp_path / "policy"),
        next(batches(episodes, model.window_spec, 400)),
    )
    state = policy.act(policy.initial_state(9), arrays["observations"][:9], [0] * 9, [True] * 9)
    seen = (state["window/observation"][:, -1] - tokenizer.mean) / tokenizer.deviation
    np.testing.assert_allclose(seen, ((plain - plain.mean(0)) / plain.std(0))[:9], atol=1e-3)
    sampled = (
        window["observation"][window["valid"]] - tokenizer.mean.numpy()
    ) / tokenizer.deviation.numpy()
    np.testing.assert_allclose([sampled.mean(0), sampled.std(0)], [[0] * 3, [1] * 3], atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "base", "gain"), [(1, 1000, 1), (4, 250, 0.25), (1, 0, 1e-9)], ids=str
)
def test_returns_that_differ_little_still_steer(length, base, gain):
    arrays = logs(600, length, rewards=lambda x: base + gain * x["actions"])
    policy = tf_dt.make_policy(trained("dt", arrays, **SMALL))
    for action in (0, 1):
        target = length * (base + gain * action)
        taken = first_actions(policy, arrays["observations"][:50], target_return=target)
        assert taken.tolist() == [action] * 50


@pytest.mark.parametrize("size", [1e-7, pytest.param(1e6, marks=pytest.mark.release)])
def test_a_q_network_learns_rewards_of_any_size_and_takes_only_logged_actions(size):
    changes = {
        "actions": lambda x: 1 + 2 * x["actions"],
        "rewards": lambda x: -size * (1 + x["actions"]),
    }
    arrays = logs(
        length=1, **changes
    )  # Action 1 costs `size`, 3 twice that, and 0 and 2 are unknown.
    model = trained("dqn", arrays, width=8, hidden=())
    values = model({"observation": arrays["observations"][:50, None]})["action_values"][:, 0]
    np.testing.assert_allclose(values.numpy()[:, [1, 3]].mean(0) / size, [-1, -2], atol=0.1)
    assert set(first_actions(tf_dt.make_policy(model), arrays["observations"])) == {1}


def test_fractional_returns_get_buckets_of_their_own():
    assert np.asarray(return_bucket(np.float32([-0.9, -0.4, 0.4, 0.99]), -2, 2)).tolist() == [
        1,
        2,
        2,
        3,
    ]
    arrays = logs(length=1, rewards=lambda x: np.linspace(-0.9, 0.99, 300))
    episodes = tf_dt.load_episodes(arrays)
    model = tf_dt.from_preset("dt", episodes, return_range=(-20, 100), **SMALL)
    buckets = model.fields["return"].encode(np.float32(episodes.returns()))
    assert model.config.return_step == 1 / 16 and len(np.unique(buckets)) == 31


def test_the_time_table_does_not_grow_with_the_longest_episode():
    config = tf_dt.preset_config("dt", tf_dt.load_episodes(logs(1, 200_000))).model
    assert (config.timesteps, config.timestep_stride) == (1000, 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context": 10**6}, "context: Input should be less than or equal to 10000"),
        ({"width": 10**6}, "width: Input should be less than or equal to 16384"),
        ({"width": 16384, "layers": 256}, r"weights would take at least [\d,]+ GB"),
    ],
)
def test_sizes_beyond_the_limits_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        tf_dt.from_preset("dt", tf_dt.load_episodes(random_episodes("discrete")), **settings)


@pytest.mark.parametrize(
    ("preset", "kind", "settings"),
    [
        ("dt", "continuous", {"inference": {"action_temperature": 0.5}}),
        ("dt", "discrete", {"inference": {"kappa": 3}}),
        ("dt", "discrete", {"frame_stack": 2}),
        ("bc", "discrete", {"return_scale": 7}),
        ("dqn", "discrete", {"support": (0, 1)}),
        ("cpc", "discrete", {"mask_ratio": 0.5}),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(preset, kind, settings):
    with pytest.raises(InputError, match=rf"setting \S*{next(iter(settings))}\S* would do nothing"):
        tiny_preset(preset, kind, **settings)
