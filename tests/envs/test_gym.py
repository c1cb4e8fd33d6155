import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tf_dt
from tests.builders import TINY
from tf_dt import InputError
from tf_dt.envs.base import RolloutSettings
from tf_dt.envs.registry import make_environments


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(
        arm=spaces.Dict(angle=spaces.Box(0, 9, (2,))),
        cells=spaces.Box(0, 255, (5, 5, 3), np.uint8),
        goal=spaces.Text(9),
        pair=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 255, (40, 40), np.uint8)]),
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action.sum()), False, False, {}


@pytest.mark.slow
def test_nested_observations_go_from_recording_to_play():
    recorded = list(tf_dt.record(lambda *_: np.full(2, 5.0), Nested, 2, max_steps=3))
    assert set(recorded[0].observation) == {"arm/angle", "cells", "goal", "pair/0", "pair/1"}
    assert recorded[0].observation["pair/1"].shape == (4, 40, 40, 1)
    assert recorded[0].reward.tolist() == [2, 2, 2], (
        "actions are clipped to the environment's bounds"
    )
    for keys in (None, ["arm/angle"]):
        model = tf_dt.from_preset(
            "dt", tf_dt.load_episodes(recorded, observation_keys=keys), **TINY
        )
        assert tf_dt.evaluate(tf_dt.make_policy(model), Nested, 2, max_steps=3).games[
            "Nested"
        ].lengths == [3, 3]


def test_delayed_reward_pays_all_at_a_time_out_and_starts_afresh():
    environment = tf_dt.DelayedReward(gymnasium.make("CartPole-v1", max_episode_steps=3))
    for _ in range(2):
        environment.reset(seed=0)
        assert [environment.step(0)[1] for _ in range(3)] == [0, 0, 3]


def still(*_):
    return np.zeros(1)


@pytest.mark.parametrize("way", ["Pendulum-v1", lambda: gymnasium.make("Pendulum-v1")])
@pytest.mark.parametrize(("max_steps", "length"), [(1000, 200), (7, 7), (None, 200)])
def test_max_steps_only_truncates(way, max_steps, length):
    (episode,) = tf_dt.record(still, way, 1, max_steps=max_steps)
    assert (len(episode), episode.terminal) == (length, False)


def test_a_delayed_reward_is_paid_when_max_steps_truncates():
    delayed = tf_dt.DelayedReward(gymnasium.make("CartPole-v1"))
    (episode,) = tf_dt.record(lambda *_: 0, delayed, 1, max_steps=3)
    assert episode.reward.tolist() == [0, 0, 3] and episode.task.delayed_rewards


def test_an_endless_environment_stops_and_says_so(monkeypatch):
    monkeypatch.setattr("tf_dt.envs.gym.STEPS_WITHOUT_A_LIMIT", 20)
    with pytest.warns(UserWarning, match="no time limit, so an episode was truncated after 20"):
        assert len(next(tf_dt.record(lambda *_: 0, "CliffWalking-v1", 1))) == 20
    assert len(next(tf_dt.record(lambda *_: 0, "CliffWalking-v1", 1, max_steps=30))) == 30
    assert len(next(tf_dt.record(still, "Pendulum-v1", 1))) == 200


def test_a_function_is_never_asked_to_act_after_the_end():
    route = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    lake = lambda: gymnasium.make("FrozenLake-v1", is_slippery=False)  # noqa: E731
    episodes = tf_dt.record(lambda state, _: route[int(state)], lake, 17)
    assert [episode.reward.sum() for episode in episodes] == [1] * 17


@pytest.mark.parametrize(
    ("environment", "action", "message"),
    [
        ("Pendulum-v1", [np.nan], "the action is NaN"),
        ("Pendulum-v1", [0, 0], r"1 continuous actions, but received shape \(2,\)"),
        ("CartPole-v1", -1, "actions 0 to 1, but received -1"),
        ("CartPole-v1", 0.5, "actions 0 to 1, but received 0.5"),
        ("CartPole-v1", None, "must be a number"),
        (
            gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: np.nan),
            0,
            "the reward is NaN",
        ),
        (lambda: gymnasium.make_vec("CartPole-v1"), 0, "not vectorised"),
    ],
)
def test_a_bad_step_is_refused(environment, action, message):
    with pytest.raises(InputError, match=message):
        next(tf_dt.record(lambda *_: action, environment, 1))


def test_whole_numbers_are_continuous_actions_where_the_environment_says_so():
    (episode,) = tf_dt.record(lambda *_: 1, "Pendulum-v1", 1, max_steps=2)
    assert (episode.action.dtype, episode.action.shape) == (np.float32, (2, 1))


@pytest.mark.parametrize(
    ("make", "scale"),
    [
        (lambda: "Hopper-v5", "d4rl"),
        (lambda: gymnasium.wrappers.ClipAction(gymnasium.make("Hopper-v5")), "d4rl"),
        (lambda: gymnasium.make("Hopper-v5", healthy_reward=0.0), None),
        (lambda: gymnasium.make("Hopper-v5", max_episode_steps=5000), None),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("Hopper-v5"), 0, 1), None),
        (lambda: type("Hopper", (Nested,), {})(), None),
        (lambda: "MinAtar/Breakout-v1", None),
        (lambda: gymnasium.make("ALE/Breakout-v5"), "human"),
        (lambda: gymnasium.make("ALE/Breakout-v5", difficulty=1), None),
    ],
)
def test_published_scores_hold_only_for_their_own_task(make, scale, monkeypatch):
    mini = gymnasium.envs.registration.EnvSpec("MinAtar/Breakout-v1", Nested)
    monkeypatch.setitem(gymnasium.registry, mini.id, mini)
    reference = make_environments(make(), 1, RolloutSettings()).reference
    assert (reference and reference.scale) == scale
