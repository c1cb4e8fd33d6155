"""Estimates of scripted policies, on logs small enough that the right values are known."""

import numpy as np
import pytest

import tf_dt
from tf_dt.data.source import Episode
from tf_dt.evaluation.estimates.estimator import Candidate, EstimateSettings, Estimator
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.replay import episode_settings, replay
from tf_dt.policies.card import PolicyCard
from tf_dt.specs import Task


class Scripted:
    """Acts by `rule(observation, state)`. The state has what remains of the target as `left`."""

    def __init__(self, episodes, rule, reads_returns=False):
        self.card = PolicyCard(episodes.spec, {}, False, False, False, {}, reads_returns)
        self.rule = rule

    def initial_state(self, count, seed=0):
        zeros = dict.fromkeys(["target_return", "left", "first"], np.zeros(count))
        action = np.zeros((count, *self.card.data.action.shape))
        state = zeros | {"seed": np.zeros(count, np.int32), "task": np.zeros(count, np.int32)}
        return state | {
            "action": action,
            "action_mask": np.ones((count, self.card.data.action.size)),
        }

    def act(self, state, observation, reward, is_first):
        state = state | {
            "left": np.where(is_first, state["target_return"], state["left"] - reward),
            "first": np.where(is_first, observation[:, 0], state["first"]),
            "is_first": is_first,
        }
        chosen = self.rule(observation, state)
        return state | (chosen if isinstance(chosen, dict) else {"action": chosen})


def always(episodes, action):
    return Scripted(episodes, lambda seen, _: np.full(len(seen), action))


def estimates(episodes, *policies, targets=(None,), **settings):
    candidates = [Candidate(f"p{n}", x, t) for n, x in enumerate(policies) for t in targets]
    return Estimator(episodes, EstimateSettings(**settings)).run(candidates)


def coin_flips(reward, count=200, length=5, terminal=True, choices=2):
    """Random choices. An observation is the step, and `reward` a function of the actions."""
    random, seen = np.random.default_rng(0), np.arange(length, dtype=np.float32)[:, None] / 2
    actions = random.integers(choices, size=(count, length))
    return tf_dt.load_episodes(
        [Episode(seen, x, np.float32(reward(x, random)), terminal, Task("toy")) for x in actions]
    )


def test_a_replay_shows_each_episode_its_own_logged_history():
    random = np.random.default_rng(0)
    episodes = tf_dt.load_episodes(
        [
            Episode(random.random((n, 1)), random.random((n, 1)), random.random(n), True, Task("a"))
            for n in (3, 1, 4, 2, 2, 5, 1)
        ]
    )
    policy = Scripted(
        episodes,
        lambda seen, x: seen + 10 * x["action"] * ~x["is_first"][:, None] + x["left"][:, None],
        reads_returns=True,
    )
    logs = Logs.draw(episodes, 100, 5, 0)
    expected = [
        x.observation[:, 0] + 10 * np.append(0, x.action[:-1]) + 7 - x.reward.cumsum() + x.reward
        for x in episodes
    ]
    found = replay(policy, logs, episode_settings(policy, logs, 7.0), 0).action
    np.testing.assert_allclose(found[:, 0], np.concatenate(expected), rtol=1e-5)


def test_luck_is_not_taken_for_skill():
    episodes = coin_flips(lambda x, random: np.where(x, random.choice([3, -3], len(x)), 1))
    found = estimates(episodes, always(episodes, 0), always(episodes, 1))
    sure, gambler = found.policies
    assert (found.method, found.horizon) == ("fitted_q", 5)
    assert found.logs == pytest.approx(episodes.returns().mean())
    assert sure.mean == pytest.approx(5, abs=0.2)
    assert gambler.interval[0] < 0 < gambler.interval[1] < sure.interval[0]
    assert (sure.verdict, sure.trusted, sure.unsupported, found.best) == ("better", True, 0, sure)


@pytest.mark.slow
def test_a_target_is_counted_down_by_the_policys_own_rewards():
    episodes = coin_flips(lambda x, _: x, count=400)
    policy = Scripted(episodes, lambda _, state: np.int32(state["left"] > 0.5), reads_returns=True)
    found = estimates(episodes, policy, targets=[1, 4])
    assert [x.mean for x in found.policies] == pytest.approx([1, 4], abs=0.35)
    assert [x.verdict for x in found.policies] == ["worse", "better"]


@pytest.mark.parametrize(
    ("terminal", "horizon", "expected", "logs"),
    [(False, 12, 12, 2.5), (True, 12, 5, 2.5), (False, 2, 2, 1)],
)
def test_value_runs_on_past_a_time_out_to_the_horizon(terminal, horizon, expected, logs):
    random, seen = np.random.default_rng(0), np.float32(np.arange(5) * terminal)[:, None]
    episodes = tf_dt.load_episodes(
        [
            Episode(seen, x, np.float32(x), terminal, Task("a"))
            for x in random.integers(2, size=(40, 5))
        ]
    )
    found = estimates(episodes, always(episodes, 1), horizon=horizon)
    assert found.policies[0].mean == pytest.approx(expected, rel=0.1)
    assert found.logs == pytest.approx(logs, abs=0.3)
    assert ("cut short" in str(found)) == (expected == 12)


def test_a_horizon_beyond_the_backups_reach_is_not_trusted():
    episodes = coin_flips(lambda x, _: x, count=20)
    (policy,) = estimates(episodes, always(episodes, 1), horizon=2000).policies
    assert "Its backups carry value only 1,500 steps. Set a shorter `horizon`." in policy.doubts


def test_rollouts_that_would_far_exceed_the_steps_are_not_begun():
    episodes = drifting(lambda _, random: random.uniform(-1, 1, 1), 300)
    assert Estimator(episodes, EstimateSettings(horizon=20_000)).method == "fitted_q"


def test_an_action_that_the_logs_never_took_is_not_trusted():
    episodes = coin_flips(lambda x, _: x, count=30)
    found = estimates(episodes, always(episodes, 2))
    (policy,) = found.policies
    assert (policy.unsupported, policy.trusted, policy.verdict) == (1, False, "unclear")
    assert "Do not trust the estimate for p0. At 100% of the logged steps" in str(found)


def test_data_without_rewards_gets_each_dimensions_error_and_a_chunks():
    ramp = np.float32(np.arange(6)[:, None] * [1, 2])
    episodes = tf_dt.load_episodes([Episode(ramp, ramp, np.zeros(6), False, Task("a"))] * 2)

    def rule(seen, _):
        chunk = seen[:, None] + np.arange(3)[:, None] * [1, 2] + [0.5, 0]
        return {"action": chunk[:, 0], "action_chunk": chunk}

    found = estimates(episodes, Scripted(episodes, rule))
    (policy,), deviation = found.policies, np.arange(6).std()
    assert (found.logs, found.method, policy.mean, policy.interval) == (None,) * 4
    assert [tuple(vars(x).values()) for x in policy.action_errors.dimensions] == [
        ("action[0]", 0.5, 1),
        ("action[1]", 0, 2),
    ]
    ahead = [(x.error * deviation, x.repeating * deviation) for x in policy.action_errors.ahead]
    np.testing.assert_allclose(ahead, [(0.25, 1), (0.25, 2), (0.25, 3)], rtol=1e-5)
    assert "no rewards" in str(found) and "step 3 of a chunk" in str(found)
    assert found.plot().startswith(b"\x89PNG")


def test_data_of_another_kind_is_refused_by_the_policys_name():
    episodes = coin_flips(lambda x, _: x, count=3)
    wide = [Episode(np.zeros((2, 3)), np.arange(2), np.ones(2), True, Task("a"))]
    with pytest.raises(tf_dt.InputError, match=r"p0: The data has observations float32\[3\]"):
        estimates(tf_dt.load_episodes(wide), always(episodes, 0))


@pytest.mark.release
def test_a_reward_for_remembering_is_credited():
    random, made = np.random.default_rng(0), []
    for cue, action in zip(
        random.integers(2, size=600), random.integers(2, size=(600, 4)), strict=True
    ):
        seen = np.float32([[cue, 0], [0, 0.5], [0, 0.7], [0, 1]])
        made.append(
            Episode(seen, action, np.float32([0, 0, 0, action[-1] == cue]), True, Task("a"))
        )
    episodes = tf_dt.load_episodes(made)
    remembers = Scripted(episodes, lambda _, state: np.int32(state["first"]))
    found = estimates(episodes, remembers, always(episodes, 0))
    assert [x.mean for x in found.policies] == pytest.approx([1, 0.5], abs=0.1)


def drifting(rule, count, noise=0.0, seed=0):
    """A point that an action pushes. It earns 1 - x² a step, and falls off beyond 1."""
    random, made = np.random.default_rng(seed), []
    for _ in range(count):
        seen, actions = [random.uniform(-0.6, 0.6, 1)], []
        while len(actions) < 30 and abs(seen[-1]) < 1:
            actions.append(rule(seen[-1], random))
            seen.append(1.1 * seen[-1] + 0.2 * actions[-1] + random.normal(0, noise))
        seen, fell = np.float32(seen), bool(abs(seen[-1]) >= 1)
        made.append(Episode(seen, np.float32(actions), 1 - seen[:-1, 0] ** 2, fell, Task("a")))
    return tf_dt.load_episodes(made)


@pytest.mark.release
def test_predictable_dynamics_are_rolled_out_in():
    episodes = drifting(lambda _, random: random.uniform(-1, 1, 1), 300)
    gains = [-1.0, 0.0, 0.8]
    found = estimates(episodes, *(Scripted(episodes, lambda x, _, k=k: k * x) for k in gains))
    real = [drifting(lambda x, _, k=k: k * x, 300, seed=1).returns().mean() for k in gains]
    assert found.method == "dynamics"
    assert [x.mean for x in found.policies] == pytest.approx(real, rel=0.15)
    assert [x.verdict for x in found.policies[::2]] == ["better", "worse"]


@pytest.mark.slow
def test_dynamics_that_are_mostly_noise_are_refused():
    episodes = drifting(lambda _, random: random.uniform(-1, 1, 1), 400, noise=0.25)
    with pytest.raises(tf_dt.InputError, match="of a step's outcome unexplained"):
        estimates(episodes, always(episodes, 0), method="dynamics")
