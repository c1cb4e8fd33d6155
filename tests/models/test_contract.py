"""What every preset promises, at a tiny size."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from optree import tree_map

import tf_dt
from tests.batches import batches
from tests.builders import NOT_FOR_ATARI, tiny_preset
from tf_dt.models.registry import presets
from tf_dt.policies.actor import window_of
from tf_dt.specs import blank_fields, window_fields

# The main ways of computing. The others take long to compile, and wait for a release.
QUICK = {("bc", "continuous"), ("double_dqn", "discrete")}
IN_CI = {
    ("multi_game_dt_10m", "atari"), ("cql", "continuous"), ("acl_small", "atari"),
    ("iql", "discrete"), ("guided_dt", "dict"),
}  # fmt: skip
OTHERS = {
    ("cql", "dict"), ("cql", "discrete"), ("acl", "continuous"), ("dt", "continuous"),
    ("dt", "dict"), ("trajectory_transformer", "discrete"),
}  # fmt: skip
# Once they are cut down, these are the same models as their smallest siblings.
LARGER = ("_30m", "_40m", "_60m", "_120m", "_200m")
EVERY = {
    (name, "continuous" if name in NOT_FOR_ATARI else "atari")
    for name in presets()
    if not name.endswith(LARGER)
}
CASES = [
    pytest.param(
        *case,
        marks=[] if case in QUICK else pytest.mark.slow if case in IN_CI else pytest.mark.release,
    )
    for case in sorted(EVERY | OTHERS | IN_CI | QUICK)
]


@pytest.mark.parametrize(("name", "kind"), sorted(EVERY - IN_CI - QUICK))
def test_the_other_presets_build_with_a_finite_loss(name, kind):
    model, _ = tiny_preset(name, kind)
    window = blank_fields(window_fields(model.data, model.window_spec), 2, model.window_spec.length)
    window["valid"][:] = True
    # An actor's loss subtracts its critic's value, so it has either sign.
    assert 0 < abs(model.compute_loss(window, y_pred=model(window))) < np.inf


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_preset_fits_under_xla_saves_and_plays(name, kind, tmp_path):
    model, episodes = tiny_preset(name, kind)
    model.compile(tf_dt.make_optimizer(warmup_steps=0, learning_rate=1e-2), jit_compile=True)
    before = [weight.numpy() for weight in model.trainable_weights]
    windows = episodes.windows(
        model.window_spec, 8, tf_dt.CropRotate() if model.reads_images else None
    )
    assert all(field.shape.is_fully_defined() for field in tf.nest.flatten(windows.element_spec))
    logs = model.fit(windows, steps_per_epoch=2, validation_data=windows.take(2), verbose=0).history
    assert np.isfinite([*logs.values()]).all() and "val_loss" in logs
    moved = [
        (old != new.numpy()).any() for old, new in zip(before, model.trainable_weights, strict=True)
    ]
    assert np.mean(moved) > 0.8

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.optimizer.iterations == 2
    window = next(batches(episodes, model.window_spec, 3))
    tree_map(np.testing.assert_array_equal, loaded(window), model(window))
    tree_map(np.testing.assert_array_equal, loaded.get_weights(), model.get_weights())

    live = tf_dt.make_policy(model)
    tf_dt.export(live, tmp_path / "policy")
    policies, episode = (live, tf_dt.load_policy(tmp_path / "policy")), next(iter(episodes))
    states = [policy.initial_state(1, seed=3) for policy in policies]
    for t in range(5):
        seen = tree_map(lambda rows, t=t: rows[t : t + 1], episode.observation)
        states = [
            policy.act(state, seen, episode.reward[[t - 1]], [t == 0])
            for policy, state in zip(policies, states, strict=True)
        ]
        np.testing.assert_array_equal(states[0]["action"], states[1]["action"])

    # What the policy decided from is what the model that trained gives on the same window.
    outputs = model(window_of(states[0]))
    key = next(key for key in ("action_logits", "action_values", "action") if key in outputs)
    decided = states[0]["action" if key == "action" else "action_logits"]
    np.testing.assert_allclose(decided, outputs[key][:, -1], atol=1e-4)
