import math

import numpy as np
import pytest
import scipy.special
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import tiny_preset
from tf_dt.models import step_input


def changed_outputs(model, window, key):
    before, after = model(window), model(window | {key: 1 - window[key] % 2 * 1})
    return {name for name in before if not np.allclose(before[name], after[name], atol=1e-7)}


def test_each_udrl_head_sees_only_what_comes_before_its_slot():
    model, episodes = tiny_preset("udrl_small", "atari")
    window = next(batches(episodes, model.window_spec, 8))
    assert changed_outputs(model, window, "return_to_go") == {"action_logits", "reward_logits"}
    assert changed_outputs(model, window, "action") == {"reward_logits"}
    assert changed_outputs(model, window, "reward") == set()


def test_udrl_plays_for_the_return_that_it_draws():
    model, episodes = tiny_preset("udrl_small", "atari")
    frame = next(iter(episodes)).observation[:1]
    policy = tf_dt.make_policy(model, kappa=1000, return_temperature=0)
    for target, expected in [(np.nan, 100), (7, 7)]:
        state = policy.initial_state(1) | {"target_return": np.float32([target])}
        assert policy.act(state, frame, [0.0], [True])["window/return_to_go"][0, -1] == expected


@pytest.mark.parametrize(("preset", "kind"), [("bc", "discrete"), ("multi_game_bc_10m", "atari")])
def test_bc_has_no_return(preset, kind):
    model, episodes = tiny_preset(preset, kind)
    window = next(batches(episodes, model.window_spec, 2))
    del window["return_to_go"]
    assert "return" not in model.layout.slots and "return_logits" not in model(window)
    assert np.isfinite(model.compute_loss(window, y_pred=model(window)))


def test_cpc_picks_the_next_step_among_all_next_steps():
    model, episodes = tiny_preset("cpc", "discrete")
    model.bilinear.set_weights([np.random.default_rng(0).normal(0, 3, (8, 8))])
    window = next(batches(episodes, model.window_spec, 40))
    outputs, paired = model(window), window["valid"].all(axis=1)
    assert 0 < paired.sum() < 40
    features = outputs["features"].numpy()[paired]
    scores = features[:, 0] @ model.bilinear.kernel.numpy() @ features[:, 1].T
    terms = model.terms(window, outputs)
    mask = terms["contrast_loss"].mask
    expected = scipy.special.logsumexp(scores, axis=1) - np.diag(scores)
    np.testing.assert_allclose(terms["contrast_loss"].values[mask], expected, rtol=1e-4)
    np.testing.assert_allclose(terms["contrast_chance"].values[mask], 1 / paired.sum())


@pytest.mark.parametrize("slot", ["observation", "action"])
def test_acl_sees_both_ways_but_not_what_is_hidden(slot):
    model, episodes = tiny_preset("acl", "continuous")
    window = next(batches(episodes, model.window_spec, 200))
    hidden, key = model.masked(window)[slot].numpy(), {"observation": "query"}.get(slot)
    assert math.isclose(hidden[window["valid"]].mean(), 0.3, abs_tol=0.12)

    def moved(where):
        after = model(window | {slot: window[slot] + 3 * where[..., None]})
        name = key or "hidden_action"
        return np.abs(after[name] - model(window)[name]).max(axis=-1)

    assert moved(hidden).max() == 0
    last = ~hidden & window["valid"] & (np.arange(4) == 3)
    assert moved(last)[last[:, 3] & window["valid"][:, 0], 0].min() > 0


def test_the_same_window_is_masked_anew_in_each_row_and_at_each_update():
    model, episodes = tiny_preset("bert", "discrete")
    batch = next(batches(episodes, model.window_spec, 16))
    window = {key: x[batch["valid"].all(axis=1)][:1].repeat(100, 0) for key, x in batch.items()}
    masks = [
        np.hstack(list(model.masked(step_input.for_training(model, window, step)).values()))
        for step in (0, 1)
    ]
    assert len(np.unique(np.concatenate(masks), axis=0)) > 150  # Of 200


def test_the_probe_does_not_shape_the_features():
    model, episodes = tiny_preset("cpc", "discrete")
    window = next(batches(episodes, model.window_spec, 4))
    with tf.GradientTape(persistent=True) as tape:
        terms = model.terms(window, model(window))
    weight = model.encoder.trainable_weights[0]
    assert tape.gradient(terms["action_loss"].values, weight) is None
    assert np.any(tape.gradient(terms["contrast_loss"].values, weight))
