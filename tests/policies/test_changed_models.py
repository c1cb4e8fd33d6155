"""A policy runs the very model that was trained, however a user has changed it."""

import keras
import numpy as np
import pytest

import tf_dt
from tests.builders import TINY, random_episodes, tiny_model, tiny_preset
from tests.policies.test_policy import assert_agrees_with_a_full_pass, replay
from tf_dt import InputError


class Reversed(tf_dt.SequenceModel):
    def call(self, window, training=False):
        outputs = super().call(window, training)
        return outputs | {"action_logits": -outputs["action_logits"]}


class Unchanged(tf_dt.SequenceModel):
    def call(self, window, training=False):
        return super().call(window, training)


class Summing(tf_dt.layers.Tokenizer):
    """Its tokens depend on earlier steps, so they change as the window slides."""

    def build(self, shape):
        self.dense = keras.layers.Dense(self.width)

    def call(self, inputs):
        return self.dense(keras.ops.cumsum(inputs, axis=1))[:, :, None]


def swapped(episodes):
    model = tf_dt.from_preset("dt", episodes, context=3, **TINY)
    model.observation_tokens.tokenizers[0] = Summing(16)
    model(next(iter(episodes.windows(model.window_spec, 1))))
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda episodes: tf_dt.from_preset("dt", episodes, Reversed, context=3, **TINY),
        lambda episodes: tf_dt.from_preset(
            "dt", episodes, vector_tokenizer="Summing", context=3, **TINY
        ),
        swapped,
    ],
    ids=["call", "named", "swapped"],
)
def test_the_policy_gives_the_changed_models_outputs(make, tmp_path):
    episodes = tf_dt.load_episodes(random_episodes("discrete"))
    model = make(episodes)
    tf_dt.export(tf_dt.make_policy(model), tmp_path / "policy")
    for state in replay(tf_dt.load_policy(tmp_path / "policy"), next(iter(episodes)), 3):
        assert_agrees_with_a_full_pass(model, state)


def test_a_subclass_has_the_statistics_and_a_swapped_layer_is_not_saved_as_another(tmp_path):
    episodes = tf_dt.load_episodes(random_episodes("discrete"))
    model = tf_dt.from_preset("dt", episodes, model_class=Reversed, **TINY)
    np.testing.assert_allclose(model.observation_tokens.tokenizers[0].mean, 5, atol=1.5)
    model.observation_tokens.tokenizers[0] = Summing(16)
    model.observation_tokens.tokenizers[0](np.zeros((1, 1, 4)))
    with pytest.raises(InputError, match="would never train"):
        model.compile()
    with pytest.raises(InputError, match="observation_tokens/tokenizers/0 was replaced"):
        swapped(episodes).save(tmp_path / "model.keras")


@pytest.mark.parametrize(
    ("name", "inference"),
    [
        pytest.param("conv", {"mask_history": False}, marks=pytest.mark.slow),
        pytest.param("patches", {}, marks=pytest.mark.release),
        pytest.param("every_return", {"regenerate_returns": True}, marks=pytest.mark.release),
    ],
)
def test_the_staged_path_equals_calling_the_model(name, inference):
    model, episodes = tiny_model(name)
    twin = Unchanged.from_config(model.get_config())
    twin.set_weights(model.get_weights())
    replays = (
        replay(tf_dt.make_policy(x, **inference), next(iter(episodes)), np.nan)
        for x in (model, twin)
    )
    for staged, called in zip(*replays, strict=True):
        assert set(staged) - set(called) == {"observation_tokens"}
        for key, value in called.items():
            np.testing.assert_allclose(staged[key], value, atol=1e-4, err_msg=key)


def test_a_policy_keeps_its_weights_and_leaves_the_model_as_it_was():
    model, episodes = tiny_preset("dqn", "discrete", precision="mixed_bfloat16")
    policy, episode = tf_dt.make_policy(model), next(iter(episodes))
    before = next(replay(policy, episode, 0))["action_logits"]
    model.online.head.bias.assign([7, 7])
    np.testing.assert_array_equal(next(replay(policy, episode, 0))["action_logits"], before)
    assert model.online.encoder.compute_dtype == "bfloat16"
    with pytest.raises(InputError, match="NaN or an infinity as its observation"):
        policy.act(policy.initial_state(1), np.full((1, 4), np.nan), [0], [True])
    with pytest.raises(InputError, match="kappa would do nothing"):
        tf_dt.make_policy(model, kappa=1)


@pytest.mark.slow
def test_a_gaussian_head_learns_the_spread_and_temperature_scales_it():
    random = np.random.default_rng(0)
    arrays = {
        "observations": random.normal(size=(4000, 2)),
        "actions": random.normal([1, -2], [0.1, 0.5], (4000, 2)),
        "rewards": np.zeros(4000),
        "terminals": np.ones(4000, bool),
    }
    keras.utils.set_random_seed(0)
    episodes = tf_dt.load_episodes(arrays)
    model = tf_dt.from_preset("bc", episodes, action_head="gaussian", width=8, layers=1)
    model.compile(tf_dt.make_optimizer(300, name="adamw", learning_rate=1e-2, final_rate=0))
    model.fit(episodes.windows(model.window_spec, 128), steps_per_epoch=300, verbose=0)
    policy = tf_dt.make_policy(model, action_temperature=0.5)
    state = policy.act(policy.initial_state(2000), np.zeros((2000, 2)), [0] * 2000, [True] * 2000)
    np.testing.assert_allclose(np.mean(state["action"], axis=0), [1, -2], atol=0.05)
    np.testing.assert_allclose(np.std(state["action"], axis=0), [0.05, 0.25], rtol=0.12)
