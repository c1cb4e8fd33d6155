"""Judges policies from logs alone. What does not depend on the policy is worked out once."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from pydantic import Field

from tf_dt.data.episodes import Episodes
from tf_dt.envs.of_data import time_limit_of
from tf_dt.errors import InputError
from tf_dt.evaluation.estimates import dynamics, features
from tf_dt.evaluation.estimates.actions import action_errors, unsupported_share
from tf_dt.evaluation.estimates.doubts import doubts_of, notes_on, verdict_on
from tf_dt.evaluation.estimates.fitted_q import FittedQ
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.memory import memory_features
from tf_dt.evaluation.estimates.replay import check_fit, episode_settings, replay, task_settings
from tf_dt.evaluation.estimates.results import Estimates, Method, PolicyEstimate, Trace, Value
from tf_dt.evaluation.estimates.targets import countdown
from tf_dt.runtime.progress import progress
from tf_dt.settings import Settings

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

DEFAULT_STEPS, DYNAMICS_STEPS = 100_000, 300_000
ERROR_SHARE = 8
"""Where only action errors need a replay, it takes one in this many of a policy's steps."""

FEWEST_ROLLOUTS, MOST_ROLLOUTS = 16, 256


class EstimateSettings(Settings, frozen=True):
    """See `tf_dt.estimate`."""

    horizon: int | None = Field(default=None, ge=1, le=10**6)
    steps: int = Field(default=DEFAULT_STEPS, ge=100, le=10**6)
    method: Literal["auto"] | Method = "auto"
    seed: int = Field(default=0, ge=0, lt=2**30)


class Candidate(NamedTuple):
    """A policy to judge.

    Attributes:
        checked_on: The episodes for its action errors, if not those of the estimate.
        held_out: Whether it never trained on the episodes for its action errors, if that is known.
    """

    name: str
    policy: "Policy"
    target_return: float | None = None
    checked_on: Episodes | None = None
    held_out: bool | None = None


class Estimator:
    def __init__(self, episodes: Episodes, settings: EstimateSettings) -> None:
        self.episodes, self.settings, self.seed = episodes, settings, settings.seed
        limit = max(time_limit_of(task) or 0 for task in episodes.tasks)
        self.horizon = settings.horizon or max(limit, episodes.longest)
        self.has_rewards = episodes.has_rewards
        if not self.has_rewards and settings.method != "auto":
            raise InputError("The data has no rewards, so no method can estimate a return.")

    def run(self, candidates: Sequence[Candidate]) -> Estimates:
        for name, policy, target, *_ in candidates:  # Before anything is fitted.
            try:
                check_fit(policy, self.episodes.spec)
                task_settings(policy, self.episodes.spec, target)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        judged = list(map(self._judge, progress("Estimating", "policy", candidates, leave=False)))
        policies, traces = [x for x, _ in judged], [x for _, x in judged]
        notes = notes_on(self.episodes, self.horizon, self.has_rewards)
        logs = float(self.returns.mean()) if self.has_rewards else None
        count = len((self.dynamics.logs if self.dynamics else self.logs).lengths)
        return Estimates(logs, count, self.horizon, self.method, notes, policies, traces)

    @cached_property
    def dynamics(self) -> dynamics.Dynamics | None:
        """Those fitted to the logs, if they are good enough to roll out in."""
        if self.settings.method == "fitted_q" or not self.has_rewards:
            return None
        too_long = FEWEST_ROLLOUTS * self.horizon > 2 * self.settings.steps
        if too_long and self.settings.method == "auto":
            return None
        obstacle = (
            "the horizon is one step" if self.horizon == 1 else dynamics.obstacle(self.episodes)
        )
        if not obstacle:
            fitted = dynamics.Dynamics(self._draw(self.episodes, DYNAMICS_STEPS), self.seed)
            if fitted.unexplained <= dynamics.MOST_UNEXPLAINED:
                return fitted
            obstacle = (
                f"they leave {min(fitted.unexplained, 1):.0%} of a step's outcome unexplained"
            )
        if self.settings.method == "dynamics":
            raise InputError(f"No dynamics fit these logs: {obstacle}. Leave out the method.")
        return None

    @property
    def method(self) -> Method | None:
        return "dynamics" if self.dynamics else "fitted_q" if self.has_rewards else None

    @cached_property
    def logs(self) -> Logs:
        """Those that each policy is replayed along."""
        share = 1 if self.method == "fitted_q" else ERROR_SHARE
        return self._draw(self.episodes, self.settings.steps // share)

    @cached_property
    def returns(self) -> np.ndarray:
        """Of the logged episodes, within the horizon."""
        if self.horizon >= self.episodes.longest:
            return self.episodes.returns()
        return np.array([x.reward[: self.horizon].sum(dtype=float) for x in self.episodes])

    @cached_property
    def _actions(self) -> features.ActionFeatures:
        return features.ActionFeatures(self.logs)

    @cached_property
    def _states(self) -> np.ndarray:
        states = features.state_features(self.logs)
        if self.method != "fitted_q":
            return states
        memory = memory_features(self.logs, states, self._actions(self.logs.action), self.seed)
        return np.concatenate([states, memory], axis=1)

    def _draw(self, episodes: Episodes, steps: int) -> Logs:
        return Logs.draw(episodes, steps, self.horizon, self.seed)

    def _judge(self, candidate: Candidate) -> tuple[PolicyEstimate, Trace]:
        name, policy, target, checked_on, held_out = candidate
        logs, seed, value = self.logs, self.seed, None
        settings = episode_settings(policy, logs, target)
        played = countdown(policy.card, logs, settings, seed, vary=self.method == "fitted_q")
        replayed = replay(policy, logs, played.settings, seed)
        logged, own = self._actions(logs.action), self._actions(replayed.action)
        if self.dynamics:
            count = np.clip(self.settings.steps // self.horizon, FEWEST_ROLLOUTS, MOST_ROLLOUTS)
            first = {key: rows[0] for key, rows in settings.items()}
            value = self.dynamics.value(policy, first, self.horizon, int(count), seed)
        elif self.has_rewards:
            states = np.concatenate([self._states, played.features], axis=1)
            value = FittedQ(logs, states, logged, own, self.horizon).value(played.exact, seed)
        exact_rows = np.flatnonzero(played.exact[logs.episode])
        unsupported = unsupported_share(self._states, logged, own, exact_rows, seed)

        if checked_on is None:
            errors, trace = action_errors(logs, replayed, played.exact, held_out)
        else:
            other = self._draw(checked_on, self.settings.steps // ERROR_SHARE)
            again = replay(policy, other, episode_settings(policy, other, target), seed)
            errors, trace = action_errors(other, again, np.ones(len(other.lengths), bool), held_out)

        asked = np.unique(settings.get("target_return", []))
        target = float(asked[0]) if len(asked) == 1 else None
        mean, interval = value[:2] if value else (None, None)
        doubts, verdict = self._assess(value, unsupported)
        found = name, target, mean, interval, verdict, doubts, unsupported, errors
        return PolicyEstimate(*found), trace

    def _assess(
        self, value: Value | None, unsupported: float
    ) -> tuple[list[str], Literal["better", "worse", "unclear"]]:
        if value is None:
            return [], "unclear"
        used = self.dynamics.logs if self.dynamics else self.logs
        doubts = doubts_of(value, unsupported, used, self.returns)
        return doubts, "unclear" if doubts else verdict_on(
            value, self.returns, self.episodes, self.horizon
        )
