import math

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import tiny_preset


def make_constant(head, value):
    kernel, bias = head.get_weights()
    head.set_weights([0 * kernel, 0 * bias + np.float32(value)])


def with_constant_critics(preset, kind, **settings):
    """The critics say 1 and 3, and their targets 8 and 6."""
    model, episodes = tiny_preset(preset, kind, discount=0.5, reward_scale=1.0, **settings)
    for head, value in zip([*model.online.heads, *model.target.heads], [1, 3, 8, 6], strict=True):
        make_constant(head, value)
    make_constant(model.actor.head, 0)
    return model, next(batches(episodes, model.window_spec, 8))


def terms_of(model, window):
    return {name: term.values for name, term in model.terms(window, model(window)).items()}


def td_loss(window, next_value):
    target = window["reward"][:, 0] + 0.5 * window["discount"][:, 0] * next_value
    return (target - 1) ** 2 + (target - 3) ** 2


def scaled_actions(model, window):
    low, high = np.array([model.action_spec.low, model.action_spec.high])
    return 2 * (window["action"][:, 0] - low) / (high - low) - 1


@pytest.mark.parametrize(
    ("kind", "value", "expectile_loss", "weight"),
    [
        ("discrete", 5, 0.7, math.exp(3)),
        ("discrete", 4, 0.7 * 4, 100),
        ("continuous", 7, 0.3, math.exp(-3)),
    ],
)
def test_iqls_losses(kind, value, expectile_loss, weight):
    model, window = with_constant_critics("iql", kind)
    make_constant(model.state_value.head, value)
    surprise, terms = math.log(2), terms_of(model, window)
    if kind == "continuous":
        surprise = -scipy.stats.norm(0, math.exp(-1)).logpdf(scaled_actions(model, window)).sum(1)
    np.testing.assert_allclose(terms["td_loss"], td_loss(window, value), rtol=1e-5)
    np.testing.assert_allclose(terms["expectile_loss"], expectile_loss, rtol=1e-5)
    np.testing.assert_allclose(terms["actor_loss"], weight * surprise, rtol=1e-4, atol=1e-6)


def test_td3_bcs_losses():
    model, window = with_constant_critics("td3_bc", "continuous")
    terms = terms_of(model, window)
    np.testing.assert_allclose(terms["td_loss"], td_loss(window, 6), rtol=1e-5)
    np.testing.assert_allclose(terms["actor_loss"], -1)
    distance = np.square(scaled_actions(model, window)).mean(axis=1)
    np.testing.assert_allclose(terms["cloning_loss"], distance, rtol=1e-4)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("iql", {"td_loss": "online", "expectile_loss": "state_value", "actor_loss": "actor"}),
        ("td3_bc", {"td_loss": "online", "actor_loss": "actor", "cloning_loss": "actor"}),
    ],
)
def test_each_loss_reaches_only_its_own_network(preset, expected):
    model, episodes = tiny_preset(preset, "continuous")
    with tf.GradientTape(persistent=True) as tape:
        terms = terms_of(model, next(batches(episodes, model.window_spec, 16)))
    for name, network in expected.items():
        for other in set(expected.values()):
            gradients = tape.gradient(terms[name], getattr(model, other).trainable_weights)
            assert any(x is not None for x in gradients) == (other == network)


def test_td3_bcs_actor_and_targets_move_on_every_second_update():
    model, episodes = tiny_preset("td3_bc", "continuous", target_rate=0.5)
    model.compile("sgd", run_eagerly=True)
    heads = [
        model.online.heads[0],
        model.target.heads[0],
        model.actor.head,
        model.target_actor.head,
    ]
    for expected in ([True, False, False, False], [True] * 4):
        before = [head.get_weights()[1] for head in heads]
        model.train_on_batch(next(batches(episodes, model.window_spec, 8)))
        after = [head.get_weights()[1] for head in heads]
        assert [(old != new).any() for old, new in zip(before, after, strict=True)] == expected


def test_what_they_cannot_use_is_refused():
    with pytest.raises(tf_dt.InputError, match="needs continuous actions"):
        tiny_preset("td3_bc", "discrete")
    with pytest.raises(tf_dt.InputError, match="no conservative penalty"):
        tiny_preset("iql", "discrete", cql_alpha=1)


@pytest.mark.release
@pytest.mark.parametrize("preset", ["iql", "td3_bc"])
def test_it_finds_the_best_action_in_random_logs(preset):
    random = np.random.default_rng(0)
    seen, action = random.choice([-0.5, 0.5], (2000, 1)), random.uniform(-1, 1, (2000, 1))
    steps = {"observations": seen, "actions": action, "rewards": -np.abs(action - seen)[:, 0]}
    episodes = tf_dt.load_episodes(steps | {"terminals": np.ones(2000, bool)})
    keras.utils.set_random_seed(0)
    model = tf_dt.from_preset(preset, episodes, width=32, hidden=(32,), target_rate=0.1)
    model.compile(tf_dt.make_optimizer(2000, name="adamw", learning_rate=1e-2, final_rate=0))
    model.fit(episodes.windows(model.window_spec, 64), steps_per_epoch=2000, verbose=0)
    chosen = model({"observation": np.float32([[[-0.5]], [[0.5]]])})["action"]
    np.testing.assert_allclose(np.ravel(chosen), [-0.5, 0.5], atol=0.2)
