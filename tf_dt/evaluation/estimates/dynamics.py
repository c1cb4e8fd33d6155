"""Rollouts in dynamics that are fitted to the logs, for tasks whose state moves predictably.

There, one step's effect is far easier to learn than its worth hundreds of steps later, and the
policy acts on its own history and counts down its own target.
"""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
import tensorflow as tf

from tf_dt.data.episodes import Episodes
from tf_dt.envs.base import Environments
from tf_dt.evaluation.estimates.features import ActionFeatures, Scale
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.networks import (
    BATCH,
    UPDATES,
    Ensemble,
    episode_shares,
    interval_of,
)
from tf_dt.evaluation.estimates.results import Value
from tf_dt.evaluation.rollout import rollout
from tf_dt.runtime.progress import progress
from tf_dt.specs import State, Tensor, from_observation_items, observation_items

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

MEMBERS, WIDTHS = 4, (96, 96, 96)
ROUNDS, RATE = 140, 1.2e-2
BRANCHED_SHARE = 0.15
"""One network trains until this share of the rounds is left, and then the members branch off."""

TRIAL_ROUNDS, HOPELESS = 8, 0.4
"""The fit is given up if that much is unexplained after this many rounds."""

MOST_FEATURES, FEWEST_STEPS, FEWEST_EPISODES = 128, 2000, 4
MOST_UNEXPLAINED = 0.1
"""The share of the variance of state changes and rewards that a usable model may miss."""

MARGIN = 0.2
"""A rollout has left the data when a feature exceeds its logged range by this share of it."""

MOST_ESCAPES = 0.25


def obstacle(episodes: Episodes) -> str | None:
    """Why no dynamics can be fitted to these episodes, if that is known before trying."""
    parts = observation_items(episodes.spec.observation)
    is_vector = all(part.is_numbers for part in parts.values()) and not episodes.spec.masked
    if not is_vector or sum(math.prod(x.shape) for x in parts.values()) > MOST_FEATURES:
        return f"the observation is not just a vector of up to {MOST_FEATURES} numbers"
    moments = [episodes.index.moments[name] for name in parts]
    is_whole = np.concatenate([x.fraction[~x.constant] == 0 for x in moments])
    if 2 * is_whole.sum() >= len(is_whole):
        return "the observation is mostly whole numbers"
    if len(episodes.tasks) > 1:
        return "the data has several tasks"
    if episodes.steps - len(episodes) < FEWEST_STEPS or len(episodes) < FEWEST_EPISODES:
        return "the data is too small"
    return None


class Dynamics:
    """Predicts the change of state, the reward, the reward on termination, and termination.

    Attributes:
        unexplained: The share of variance that it misses on held-out episodes, for the state's
            features on average or for the reward, whichever is larger.
    """

    def __init__(self, logs: Logs, seed: int) -> None:
        self.logs, self.states, random = logs, _flat(logs.observation), np.random.default_rng(seed)
        self._scale, self._actions = Scale.of(self.states), ActionFeatures(logs)
        self.low, self.high = self.states.min(axis=0), self.states.max(axis=0)
        moves, ends = logs.steps_left > 1, logs.terminates & logs.has_outcome
        self.terminates = bool(ends.any())
        closing = logs.reward[ends] if self.terminates else np.zeros(1)
        change = np.roll(self.states, -1, axis=0) - self.states
        outcomes = np.column_stack([change, logs.reward])
        self._outcome, self._closing = Scale.of(outcomes[moves]), Scale.of(closing)
        self._reward_ranges = [(x.min(), x.max()) for x in (logs.reward[moves], closing)]
        targets = np.column_stack([self._outcome(outcomes), self._closing(logs.reward), ends])

        inputs, count = self._inputs(self.states, logs.action), len(logs.lengths)
        held_out = (random.permutation(count) < math.ceil(count / 20))[logs.episode]
        rows = np.flatnonzero(logs.has_outcome & ~held_out)
        self._network = Ensemble(1, [inputs.shape[1], *WIDTHS, targets.shape[1]], False, random)
        seen, shares = (inputs[rows], targets[None, rows]), np.ones((1, len(rows)))
        rounds = min(ROUNDS, max(2 * TRIAL_ROUNDS, 50 * len(rows) // (UPDATES * BATCH)))
        for done in progress("Fitting the dynamics", "round", range(rounds), leave=False):
            if done == TRIAL_ROUNDS and self._check(held_out) > HOPELESS:
                break
            if done == int((1 - BRANCHED_SHARE) * rounds):
                self._network.branch(MEMBERS)
                shares = episode_shares(MEMBERS, count, random)[:, logs.episode[rows]]
            self._network.train(*seen, shares, RATE * (1 - done / rounds), _loss)
        self.unexplained = self._check(held_out)

    def _check(self, held_out: np.ndarray) -> float:
        """Keeps the errors on these steps as the noise of rollouts, and returns `unexplained`."""
        logs, rows = self.logs, np.flatnonzero(held_out)
        outputs = self._network(self._inputs(self.states[rows], logs.action[rows])).mean(axis=0)
        moves = logs.steps_left[rows] > 1
        if not moves.any():
            return math.inf
        change = self.states[rows[moves] + 1] - self.states[rows[moves]]
        outcomes = np.column_stack([change, logs.reward[rows[moves]]])
        self._errors = self._outcome(outcomes) - outputs[moves, :-2]
        reward = self._reward(outputs, logs.terminates[rows] & logs.has_outcome[rows])
        of_reward = np.mean((reward - logs.reward[rows]) ** 2) / (logs.reward.var() or 1.0)
        return float(max(np.mean(self._errors[:, :-1] ** 2), of_reward))

    def _reward(self, outputs: np.ndarray, ended: np.ndarray) -> np.ndarray:
        rewards = self._outcome.undo(outputs[:, :-2])[:, -1], self._closing.undo(outputs[:, -2])
        usual, closing = (x.clip(*y) for x, y in zip(rewards, self._reward_ranges, strict=True))
        return np.where(ended, closing, usual)

    def step(
        self, states: np.ndarray, action: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, rewards and terminations. The members take the rows in turn."""
        rows = np.arange(len(states))
        outputs = self._network(self._inputs(states, action))[rows % MEMBERS, rows]
        outputs[:, :-2] += self._errors[random.integers(len(self._errors), size=len(rows))]
        ended = (random.random(len(rows)) < scipy.special.expit(outputs[:, -1])) & self.terminates
        change = self._outcome.undo(outputs[:, :-2])[:, :-1]
        return states + change, self._reward(outputs, ended), ended

    def value(
        self, policy: "Policy", settings: State, horizon: int, episodes: int, seed: int
    ) -> Value:
        """The mean return of about `episodes` rollouts from the logs' first states."""
        count = MEMBERS * math.ceil(episodes / MEMBERS)
        copies, returns = _Copies(self, count, horizon, seed), np.zeros(count)
        steps = rollout(policy, copies, range(seed, seed + count), settings)
        for step in progress("Rolling out in fitted dynamics", "step", steps, leave=False):
            returns += np.where(step.episode >= 0, step.reward, 0)
        doubts = []
        if (share := copies.escaped.mean()) > MOST_ESCAPES:
            doubts.append(f"{share:.0%} of its rollouts reach states beyond any in the logs.")
        return Value(
            float(returns.mean()), interval_of(returns.reshape(-1, MEMBERS).mean(0)), doubts
        )

    def _inputs(self, states: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.concatenate([self._scale(states), self._actions(action)], axis=1)


class _Copies(Environments):
    """Each copy runs one episode. Where logged episodes can fail, leaving the data ends it."""

    def __init__(self, dynamics: Dynamics, count: int, horizon: int, seed: int) -> None:
        logs, self._random = dynamics.logs, np.random.default_rng(seed)
        self.count, self.observation = count, logs.spec.observation
        self.task = dataclasses.replace(logs.spec.tasks[0], action=logs.spec.action)
        self._dynamics, self._left = dynamics, horizon
        self._states = dynamics.states[np.resize(self._random.permutation(logs.firsts), count)]
        self.escaped, self._running = np.zeros(count, bool), np.ones(count, bool)

    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> Any:
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        dynamics, self._left = self._dynamics, self._left - 1
        reached, reward, ended = dynamics.step(self._states, action, self._random)
        margin = MARGIN * (dynamics.high - dynamics.low)
        self._states = reached.clip(dynamics.low - margin, dynamics.high + margin)
        outside = np.any(self._states != reached, axis=1) & ~ended
        self.escaped |= outside & self._running
        ended |= outside & dynamics.terminates
        self._running &= ~ended
        return self._observe(), reward, ended, np.full(self.count, self._left == 0)

    def _observe(self) -> Any:
        parts, start = {}, 0
        for name, logged in observation_items(self._dynamics.logs.observation).items():
            columns = self._states[:, start : (start := start + logged[0].size)]
            parts[name] = columns.reshape(-1, *logged.shape[1:]).astype(logged.dtype)
        return from_observation_items(parts)


def _flat(observation: Any) -> np.ndarray:
    parts = observation_items(observation).values()
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Rare jolts, as of contacts, count by their size and not by its square."""
    ended = targets[..., -1]
    errors = tf.sqrt(tf.square(outputs - targets) + 0.01)
    moving = (1 - ended) * tf.reduce_sum(errors[..., :-2], axis=-1)
    logit = outputs[..., -1]
    return moving + ended * errors[..., -2] + tf.nn.softplus(logit) - ended * logit
