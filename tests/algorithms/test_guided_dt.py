import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import tiny_preset
from tf_dt.algorithms.guided_dt.improvement import preferences
from tf_dt.algorithms.guided_dt.targets import HELD_OUT, lambda_returns
from tf_dt.data.source import Episode
from tf_dt.specs import ActionSpec, Task

SMALL = {"width": 16, "hidden": (32,), "critic_hidden": (32,), "target_rate": 0.1}


def trained(episodes, steps, **settings):
    keras.utils.set_random_seed(0)
    episodes = tf_dt.load_episodes(episodes)
    model = tf_dt.from_preset("guided_dt", episodes, **SMALL | settings)
    config = tf_dt.preset_config(
        "guided_dt", episodes, training={"steps": steps}, optimizer={"learning_rate": 5e-3}
    )
    model.compile(config.make_optimizer(), steps_per_execution=50)
    model.fit(episodes.windows(model.window_spec, 64), steps_per_epoch=steps, verbose=0)
    return model


def random_logs(environment, actions, episodes):
    return list(tf_dt.record(lambda _, random: random.integers(actions), environment, episodes, 1))


def score(model, environment):
    (game,) = tf_dt.evaluate(tf_dt.make_policy(model), environment, episodes=100).games.values()
    return game.mean


def walks(length, reward_of, count=60):
    """Episodes of about `length` steps, half of which terminate."""
    random = np.random.default_rng(0)

    def one(number):
        steps = length - int(random.integers(length // 3))
        seen = np.float32(random.normal(size=(steps, 2)) + random.normal(size=2))
        action, terminal = np.float32(random.uniform(-1, 1, (steps, 1))), number % 2 == 0
        return Episode(
            seen, action, np.float32(reward_of(seen, action, terminal)), terminal, Task("a")
        )

    return [one(number) for number in range(count)]


def dense(seen, action, terminal):
    return 1 + seen[:, 0] - 0.5 * action[:, 0] ** 2


def at_the_end(value, steps):
    return value * (np.arange(steps) == steps - 1)


def delayed(seen, action, terminal):
    return at_the_end(dense(seen, action, terminal).sum(), len(seen))


def goal(seen, action, terminal):
    return at_the_end(float(terminal), len(seen))


@pytest.mark.parametrize("steps", [2, 5, 17])
def test_lambda_returns_are_those_of_the_recursion(steps):
    r_t, discount_t, v_t, trace_t = np.random.default_rng(0).random((4, 3, steps), np.float32)
    trace_t[:, -1], expected = 0, np.zeros((3, steps))
    for t in reversed(range(steps - 1)):
        later = (1 - trace_t[:, t + 1]) * v_t[:, t + 1] + trace_t[:, t + 1] * expected[:, t + 1]
        expected[:, t] = r_t[:, t] + discount_t[:, t] * later
    np.testing.assert_allclose(lambda_returns(r_t, discount_t, v_t, trace_t), expected, atol=1e-5)


@pytest.mark.parametrize("period", [1, 2, 8, 10])
def test_an_eighth_of_any_periodic_kind_of_episode_is_held_out(period):
    held_out = HELD_OUT.compute({"episode": tf.range(800 * period)}).numpy()
    np.testing.assert_allclose(held_out.reshape(-1, period).mean(0), 1 / 8, atol=0.02)


@pytest.mark.parametrize(
    ("length", "reward_of", "expected"),
    [
        (30, dense, (30, 0.99, False, False)),
        (30, delayed, (30, 0.9833, False, False)),
        (600, dense, (16, 0.995, False, True)),
        (600, delayed, (16, 0.995, True, True)),
        (600, goal, (16, 0.99, False, False)),
    ],
)
def test_the_data_alone_sets_it_up(length, reward_of, expected):
    config = tf_dt.preset_config("guided_dt", tf_dt.load_episodes(walks(length, reward_of))).model
    found = (
        config.context,
        config.discount,
        config.redistribute_rewards,
        config.prefer_good_episodes,
    )
    assert found == pytest.approx(expected, abs=1e-4)


def test_delayed_rewards_go_back_to_the_steps_that_earned_them():
    episodes = tf_dt.load_episodes(walks(90, delayed))
    model = tf_dt.from_preset("guided_dt", episodes, **SMALL)
    window = next(batches(episodes, model.window_spec, 64))
    rewards, known = model.rewards, window["valid"][:, 1:]
    shift = rewards.mean.numpy() * (1 - model.config.discount * window["discount"])
    found = rewards(window).numpy() * rewards.scale.numpy() + shift
    true = 1 + window["observation"][..., 0] - 0.5 * window["action"][..., 0] ** 2
    np.testing.assert_allclose(found[:, :-1][known], true[:, :-1][known], atol=0.02)


def test_returns_that_no_step_explains_stay_where_they_are():
    random = np.random.default_rng(1)
    episodes = tf_dt.load_episodes(
        walks(90, lambda seen, *_: at_the_end(random.normal(), len(seen)))
    )
    assert not tf_dt.preset_config("guided_dt", episodes).model.redistribute_rewards


def test_no_value_outweighs_a_lack_of_support_but_a_rare_action_can_win():
    logged = np.log(np.float32([[0.95, 0.05], [0.9995, 0.0005]]))
    advantages = np.float32([[0, 1], [0, 100]])
    found = preferences(ActionSpec(2, True), advantages, logged, pessimism=0.03)
    assert np.argmax(found, -1).tolist() == [1, 0]


def test_a_setting_for_the_other_kind_of_action_is_refused():
    with pytest.raises(tf_dt.InputError, match="guidance would do nothing"):
        tiny_preset("guided_dt", "discrete", guidance=2.0)
    with pytest.raises(tf_dt.InputError, match="pessimism would do nothing"):
        tiny_preset("guided_dt", "continuous", pessimism=2.0)


@pytest.mark.slow
def test_it_takes_the_sure_gain_though_the_best_logs_gambled():
    assert score(trained(random_logs("Gambling-v0", 2, 1500), 300), "Gambling-v0") == 5


@pytest.mark.slow
def test_it_remembers_a_cue_from_random_logs():
    model = trained(random_logs("Recall-v0", 4, 1000), 500)
    assert score(model, "Recall-v0") > 0.95 and model.critic_gate.share.numpy() > 0.8


@pytest.mark.release
def test_numbers_leave_the_logs_towards_the_reward_as_far_as_the_logs_vary():
    def shift(deviation):
        random = np.random.default_rng(0)
        action = np.float32(random.normal(0, deviation, (1000, 2, 1)).clip(-1, 1))
        blank = Episode(np.zeros((2, 1), np.float32), action[0], np.zeros(2), True, Task("a"))
        logs = [dataclasses.replace(blank, action=x, reward=x[:, 0]) for x in action]
        model = trained(logs, 600, action_range=((-1.0,), (1.0,)))
        window = next(batches(tf_dt.load_episodes(logs), model.window_spec, 1))
        return float(model(window)["action"][0, 0, 0])

    assert shift(0.25) == pytest.approx(1.8 * 0.25 / np.hypot(1, 1 / 2), abs=0.1)
    assert 0 < shift(0.07) < 0.03
