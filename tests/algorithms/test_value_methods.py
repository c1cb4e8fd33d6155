import dataclasses
import math

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import random_episodes, tiny_preset
from tf_dt import InputError, WindowSpec
from tf_dt.algorithms.actor_critic.model import squashed_draw
from tf_dt.data.source import Episode
from tf_dt.models.presets import preset_for
from tf_dt.ops.views import transition
from tf_dt.specs import Task


def three_steps(terminal, final_observation, **task):
    """Observation `t` is `10 + t`, and the rewards are 1, 2 and 4."""
    observation = np.arange(10, 13 + final_observation, dtype=np.float32)[:, None]
    rewards = np.float32([1, 2, 4])
    return tf_dt.load_episodes(
        [Episode(observation, np.array([0, 2, 1]), rewards, terminal, Task("toy", **task))]
    )


def each_window(episodes, spec):
    window = next(batches(episodes, spec, 100))
    steps, rows = np.unique(window["timestep"][:, spec.history], return_index=True)
    assert steps.tolist() == [0, 1, 2]  # Never the closing row.
    return {key: field[rows] for key, field in window.items()}


@pytest.mark.parametrize(
    ("terminal", "final", "rewards", "discounts", "following", "known"),
    [
        # Two steps at a discount of ½: 1 + 2/2, 2 + 4/2, and 4 alone. Nothing follows a terminal.
        (True, False, [2, 4, 4], [0.25, 0, 0], [[11, 12], [12, 0], [12, 0]], [1, 1, 1]),
        (True, True, [2, 4, 4], [0.25, 0, 0], [[11, 12], [12, 13], [12, 13]], [1, 1, 1]),
        # A time-out bootstraps from its final observation,
        (False, True, [2, 4, 4], [0.25, 0.25, 0.5], [[11, 12], [12, 13], [12, 13]], [1, 1, 1]),
        # or else from the last that it has, whose own step then has no target.
        (False, False, [2, 2, 0], [0.25, 0.5, 1], [[11, 12], [11, 12], [11, 12]], [1, 1, 0]),
    ],
)
def test_n_step_transitions(terminal, final, rewards, discounts, following, known):
    window = each_window(three_steps(terminal, final), WindowSpec(1, history=1, future=2))
    found = transition(window, history=1, discount=0.5)
    np.testing.assert_array_equal(found.reward, rewards)
    np.testing.assert_array_equal(found.discount, discounts)
    np.testing.assert_array_equal(found.next_observation[..., 0], following)
    np.testing.assert_array_equal(found.known, known)


def with_values(preset, episodes, online, target, **settings):
    """A scalar Q-network whose values are the same in every state."""
    model = tf_dt.from_preset(preset, episodes, atoms=1, n_steps=1, discount=0.5, **settings)
    for network, values in [(model.online, online), (model.target, target)]:
        network.head.set_weights([np.zeros(network.head.kernel.shape), np.float32(values)])
    return model


@pytest.mark.parametrize(
    ("preset", "legal", "errors"),
    [
        # The actions 0, 2, 1 are worth 1, 3, 5, and the rewards are 1, 2, 4. The last is terminal.
        ("dqn", (), [1 + 8 / 2 - 1, 2 + 8 / 2 - 3, 4 - 5]),
        ("double_dqn", (), [1 + 2 / 2 - 1, 2 + 2 / 2 - 3, 4 - 5]),
        ("dqn", (0, 1), [1 + 4 / 2 - 1, 2 + 4 / 2 - 3, 4 - 5]),
    ],
)
def test_td_errors(preset, legal, errors):
    episodes = three_steps(True, False, legal_actions=legal)
    model = with_values(preset, episodes, online=[1, 5, 3], target=[4, 2, 8])
    window = each_window(episodes, model.window_spec)
    huber = [abs(e) - 0.5 if abs(e) > 1 else e**2 / 2 for e in errors]
    np.testing.assert_allclose(model.terms(window, model(window))["td_loss"].values, huber)


def test_each_tasks_target_takes_the_best_of_its_own_actions():
    def episode(task, actions):
        rewards = np.zeros(len(actions), np.float32)
        return Episode(rewards[:, None], np.array(actions), rewards, False, task)

    tasks = Task("legal", legal_actions=(0, 1)), Task("logged")
    episodes = tf_dt.load_episodes([episode(tasks[0], [0, 1]), episode(tasks[1], [2, 0])])
    model = with_values("dqn", episodes, online=[0, 0, 0], target=[0.2, 0.6, 1.0])
    for name, best in [("legal", 0.6), ("logged", 1.0)]:
        window = next(batches(episodes.only(name), model.window_spec, 16))
        values, known, _ = model.terms(window, model(window))["td_loss"]
        np.testing.assert_allclose(values[known], (0.5 * best) ** 2 / 2, rtol=1e-5)


def test_micro_batches_draw_the_noise_of_the_whole_batch():
    moved = []
    for accumulation in (1, 2):
        keras.utils.set_random_seed(0)
        model, episodes = tiny_preset("cql", "continuous")
        model.compile("sgd", accumulation=accumulation, run_eagerly=True)
        model.train_on_batch(next(batches(episodes, model.window_spec, 8)))
        moved.append(np.concatenate([x.ravel() for x in model.get_weights()]))
    np.testing.assert_allclose(*moved, atol=1e-6)


def test_cql_adds_its_penalty_even_where_there_is_no_target():
    episodes = three_steps(False, False)
    model = with_values("cql", episodes, np.log([1, 2, 5]), [0, 0, 0], cql_alpha=4)
    window = each_window(episodes, model.window_spec)
    penalty = (math.log(8 / 1) + math.log(8 / 5) + math.log(8 / 2)) / 3
    td = (1 / 2 + (2 - math.log(5)) ** 2 / 2) / 2  # The third step was cut off.
    assert float(model.compute_loss(window, y_pred=model(window))) == pytest.approx(
        td + 4 * penalty
    )


@pytest.mark.parametrize("preset", ["dqn", "c51"])
def test_plain_fit_finds_the_true_values(preset):
    episodes = three_steps(True, False)
    keras.utils.set_random_seed(0)
    episodes = tf_dt.load_episodes([dataclasses.replace(e, action=e.action * 0) for e in episodes])
    model = tf_dt.from_preset(preset, episodes, width=32, hidden=(32,), n_steps=1, discount=0.5)
    model.compile(tf_dt.make_optimizer(1500, name="adamw", learning_rate=1e-2, final_rate=0))
    model.fit(episodes.windows(model.window_spec, 16), steps_per_epoch=1500, verbose=0)
    values = model(each_window(episodes, model.window_spec))["action_values"]
    np.testing.assert_allclose(values[:, 0, 0], [1 + 2 / 2 + 4 / 4, 2 + 4 / 2, 4], atol=0.05)


@pytest.mark.parametrize(("period", "rate"), [(3, 1.0), (1, 0.25)])
def test_the_target_follows_on_schedule(period, rate):
    model, episodes = tiny_preset("dqn", "discrete", target_period=period, target_rate=rate)
    model.compile("sgd")
    expected = model.online.head.bias.numpy()
    for step, window in zip(range(1, 8), batches(episodes, model.window_spec, 4), strict=False):
        model.train_on_batch(window)
        if step % period == 0:
            expected = expected + rate * (model.online.head.bias.numpy() - expected)
        np.testing.assert_allclose(model.target.head.bias, expected, atol=1e-7)


def test_each_actor_critic_loss_reaches_only_its_own_weights():
    model, episodes = tiny_preset("cql", "continuous")
    window = next(batches(episodes, model.window_spec, 16))
    with tf.GradientTape(persistent=True) as tape:
        terms = model.terms(window, model(window))
    parts = {
        "critics": model.online.trainable_weights,
        "actor": model.actor.trainable_weights + model.actor_head.trainable_weights,
        "temperature": [model.log_temperature],
    }
    reached = {
        name: {
            part for part, weights in parts.items()
            if any(gradient is not None for gradient in tape.gradient(terms[name].values, weights))
        }
        for name in terms if name.endswith("_loss")
    }  # fmt: skip
    assert reached == {
        "td_loss": {"critics"},
        "conservative_loss": {"critics"},
        "actor_loss": {"actor"},
        "cloning_loss": {"actor"},
        "temperature_loss": {"temperature"},
    }


def test_the_actor_takes_its_share_of_the_optimizers_step():
    model, episodes = tiny_preset("cql", "continuous", actor_rate=0.25)
    model.compile(keras.optimizers.Adam(0.01))  # Its first step is the learning rate, either way.
    weights = [model.actor_head.bias, model.log_temperature, model.online.heads[0].dense[0].bias]
    before = [weight.numpy() for weight in weights]
    model.train_on_batch(next(batches(episodes, model.window_spec, 16)))
    moves = [
        np.abs(weight.numpy() - old).max() for weight, old in zip(weights, before, strict=True)
    ]
    np.testing.assert_allclose(moves, [0.0025, 0.0025, 0.01], rtol=1e-3)


def test_the_continuous_losses_of_constant_critics():
    model, episodes = tiny_preset("cql", "continuous", action_samples=2000, discount=0.5, n_steps=1)
    for critics, values in [(model.online, [1, 3]), (model.target, [8, 6])]:
        for head, value in zip(critics.heads, values, strict=True):
            head.set_weights([np.zeros((8, 1)), np.float32([value])])
    model.actor_head.set_weights([np.zeros((8, 4)), np.float32([0, 0, 0.3, 0.3])])
    window = next(batches(episodes, model.window_spec, 8))
    terms = {name: term.values for name, term in model.terms(window, model(window)).items()}
    target = window["reward"][:, 0] + 0.5 * window["discount"][:, 0] * 6
    np.testing.assert_allclose(terms["td_loss"], (target - 1) ** 2 + (target - 3) ** 2)
    # The integral of a constant over [-1, 1]² is 4 times it, for each of the two critics.
    np.testing.assert_allclose(terms["conservative_loss"], 2 * math.log(4), atol=0.07)
    np.testing.assert_allclose(terms["actor_loss"], -1 - terms["entropy"], rtol=1e-6)


def test_the_squashed_gaussians_density():
    uniform = np.float32([[0.1, 0.8]])
    action, density = squashed_draw(np.float32(0.5), np.log(np.float32(2)), uniform)
    normal = scipy.stats.norm(0.5, 2)
    raw = normal.ppf(uniform)
    np.testing.assert_allclose(action, np.tanh(raw), rtol=1e-5)
    expected = np.log(normal.pdf(raw) / (1 - np.tanh(raw) ** 2)).sum()
    np.testing.assert_allclose(density, [expected], rtol=1e-5)


def test_the_support_covers_the_values_that_the_data_can_have():
    def support(episodes, online=False):
        return preset_for("c51", episodes, {}, online)["model"].get("support")

    assert support(three_steps(True, False)) == [0, 7]
    assert support(three_steps(False, True)) == [0, 400]  # 4 for ever, at a discount of 0.99
    assert support(three_steps(True, False), online=True) == [-400, 400]
    atari = tf_dt.load_episodes(random_episodes("atari"))
    assert tf_dt.from_preset("c51", atari).config.support == (-10, 10)


def test_epsilon_plays_every_legal_action_and_no_other():
    policy = tf_dt.make_policy(tiny_preset("dqn", "atari", epsilon=0)[0])
    state, frames = policy.initial_state(400), np.zeros((400, 84, 84, 1), np.uint8)
    state["epsilon"] = np.repeat(np.float32([0, 1]), 200)
    state = policy.act(state, frames, np.zeros(400), np.ones(400, bool))
    legal, action = np.array([0, 1, 3, 4]), state["action"].numpy()
    assert set(action[:200]) == {legal[state["action_logits"].numpy()[0, legal].argmax()]}
    assert set(action[200:]) == set(legal)
    with pytest.raises(InputError, match="takes no target"):
        tf_dt.evaluate(policy, target_return=3)


def test_a_q_network_refuses_continuous_actions():
    with pytest.raises(InputError, match=r"needs discrete actions.*`cql` preset"):
        tiny_preset("dqn", "continuous")


@pytest.mark.parametrize(
    ("preset", "millions"),
    [
        ("multi_game_cql_5m", 4.6),
        *(
            pytest.param(*case, marks=pytest.mark.release)
            for case in [
                ("multi_game_c51", 10.0),
                ("multi_game_cql_30m", 29.5),
                ("multi_game_cql_60m", 59.5),
                ("multi_game_cql_120m", 116.4),
            ]
        ),
    ],
)
def test_the_impala_networks_have_the_papers_sizes(preset, millions):
    model = tf_dt.from_preset(preset, tf_dt.load_episodes(random_episodes("atari")))
    assert model.online.count_params() / 1e6 == pytest.approx(millions, abs=0.06)


def test_an_action_that_the_logs_avoid_here_is_neither_played_nor_bootstrapped_from():
    episodes = three_steps(True, False)
    model = with_values("c51", episodes, [1, 5, 3], [4, 8, 6], action_threshold=0.3)
    for network in (model.online, model.target):
        network.behaviour.set_weights([np.zeros((256, 3)), np.log([0.6, 0.1, 0.3])])
    window = each_window(episodes, model.window_spec)
    errors = np.array([1 + 6 / 2 - 1, 2 + 6 / 2 - 3, 4 - 5])
    td_loss = model.terms(window, model(window))["td_loss"].values
    np.testing.assert_allclose(td_loss, np.abs(errors) - 0.5)

    policy = tf_dt.make_policy(model)
    state = policy.initial_state(2) | {"action_mask": np.array([[1, 1, 1], [0, 1, 0]], bool)}
    state = policy.act(state, np.zeros((2, 1), np.float32), np.zeros(2), np.ones(2, bool))
    assert state["action"].numpy().tolist() == [2, 1]


@pytest.mark.slow
def test_offline_c51_stays_with_narrow_logs():
    """Each of two states has its own logged action, so the other's value there is only a guess."""
    state = np.arange(200) % 2
    steps = {"observations": state[:, None] * 1.0, "actions": state, "rewards": state * 1.0}
    episodes = tf_dt.load_episodes(steps | {"terminals": np.ones(200, bool)})
    keras.utils.set_random_seed(0)
    model = tf_dt.from_preset("c51", episodes, width=16, hidden=(16,))
    model.compile(tf_dt.make_optimizer(300, name="adamw", learning_rate=1e-2))
    model.fit(episodes.windows(model.window_spec, 16), steps_per_epoch=300, verbose=0)
    outputs = model({"observation": np.float32([[[0]], [[1]]])})
    assert np.argmax(outputs["action_values"], -1).ravel().tolist() == [1, 1]
    assert np.argmax(outputs["action_logits"], -1).ravel().tolist() == [0, 1]


def test_the_target_takes_the_best_action_that_the_next_mask_allows():
    seen = {"x": np.zeros((3, 1)), "action_mask": np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0]])}
    episode = Episode(seen, np.array([0, 2, 1]), np.zeros(3, np.float32), True, Task("toy"))
    episodes = tf_dt.load_episodes([episode])
    model = with_values("dqn", episodes, online=[0, 0, 0], target=[0.2, 1.0, 0.6])
    window = next(batches(episodes, model.window_spec, 32))
    expected = (0.5 * np.array([0.6, 1.0, 0])[window["timestep"][:, 0]]) ** 2 / 2
    np.testing.assert_allclose(model.terms(window, model(window))["td_loss"].values, expected, 1e-5)
