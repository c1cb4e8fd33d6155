"""Fitted Q evaluation (Le et al. 2019) of the undiscounted return within a horizon.

Sweeps alternate two steps. Gradient descent fits an MLP to the present targets. Then its last layer
takes many Bellman backups by least squares, each of which costs only a small matrix product, so
that value travels far in few sweeps. Q is told the steps that are left.
"""

import math
from typing import NamedTuple

import numpy as np

from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.networks import (
    BATCH,
    UPDATES,
    Ensemble,
    episode_shares,
    interval_of,
    squared_error,
)
from tf_dt.evaluation.estimates.results import Value

MEMBERS, WIDTH = 4, 64
SWEEPS, AVERAGED_SWEEPS = 16, 2
ROWS_IN_A_SWEEP = 16_384
MOST_BACKUPS = 500
RATE, RIDGE = 5e-3, 1e-4


class Transitions(NamedTuple):
    """Q's inputs at some logged steps, and at the policy's action one step later."""

    rows: np.ndarray
    left: np.ndarray
    inputs: np.ndarray
    next_inputs: np.ndarray
    continues: np.ndarray


class FittedQ:
    """Each array has a row for each step of `logs`.

    Args:
        states: All that the future and the policy depend on, but for the time.
        logged, chosen: The features of the logged action and of the policy's.
    """

    def __init__(
        self, logs: Logs, states: np.ndarray, logged: np.ndarray, chosen: np.ndarray, horizon: int
    ) -> None:
        self.logs, self.horizon = logs, horizon
        self.states, self.logged, self.chosen = states, logged, chosen
        self._reward_before = np.append(0, np.cumsum(logs.reward, dtype=float))
        # A reward that only ever ends an episode can be earned only once.
        self._reward_ranges = [
            np.array([rewards.min(initial=0), rewards.max(initial=0)])
            for rewards in (logs.reward[logs.steps_left > 1], logs.reward)
        ]

    def value(self, starts: np.ndarray, seed: int) -> Value:
        """The mean value at the first steps of the episodes that `starts` marks."""
        logs, random = self.logs, np.random.default_rng(seed)
        firsts = logs.firsts[starts]
        at_start = self._inputs(firsts, np.full(len(firsts), self.horizon), self.chosen)
        network = Ensemble(MEMBERS, [at_start.shape[1], WIDTH, WIDTH, 1], True, random)
        shares = episode_shares(MEMBERS, len(logs.lengths), random)
        sweeps = min(SWEEPS, AVERAGED_SWEEPS + math.ceil(200 * len(logs) / (UPDATES * BATCH)))
        backups = min(MOST_BACKUPS, math.ceil(2 * self.horizon / sweeps) + 1)

        batch, values, runaways = self._transitions(ROWS_IN_A_SWEEP, random), [], []
        ends = batch.rows + np.minimum(batch.left, logs.steps_left[batch.rows])
        targets = (self._reward_before[ends] - self._reward_before[batch.rows])[None]
        targets = targets.repeat(MEMBERS, axis=0)  # The logs' own returns are the first guess.
        weights = shares[:, logs.episode[batch.rows]]
        for sweep in range(sweeps):
            centre, spread = targets.mean(), targets.std() or 1.0
            scaled = (targets[..., None] - centre) / spread
            rate = RATE * min(1.0, 2 * (1 - sweep / sweeps))
            network.train(batch.inputs, scaled, weights, rate, squared_error)
            head = network.head[..., 0] * spread
            head[:, -1] += centre

            counts = sweep >= sweeps - AVERAGED_SWEEPS
            batch = self._transitions(len(logs) if counts else ROWS_IN_A_SWEEP, random)
            weights = shares[:, logs.episode[batch.rows]]
            head, targets, ran_away = self._back_up(network, head, batch, weights, backups)
            if counts:
                found = np.einsum("mrf,mf->mr", network.features(at_start), head)
                found = found.clip(*self._bounds(np.array(self.horizon)))
                values.append(np.average(found, axis=1, weights=shares[:, starts] + 1e-6))
                runaways.append(ran_away)

        members = np.mean(values, axis=0)
        doubts = ["Its Bellman backups diverged."] if np.mean(runaways) >= 0.5 else []
        if (reach := sweeps * backups) < self.horizon:
            doubts.append(f"Its backups carry value only {reach:,} steps. Set a shorter `horizon`.")
        lowest, highest = self._bounds(np.array(self.horizon))
        low, high = np.clip(interval_of(members), lowest, highest).tolist()
        return Value(float(members.mean()), (low, high), doubts)

    def _transitions(self, count: int, random: np.random.Generator) -> Transitions:
        """Half of them are moved later in time, where few logged episodes lasted that long."""
        logs = self.logs
        rows = random.permutation(len(logs))[:count]
        latest = self.horizon - int(np.median(logs.lengths))
        delays = random.integers(latest + 1, size=len(rows)) * (random.random(len(rows)) < 0.5)
        left = self.horizon - logs.timestep[rows]
        left = np.where(delays < left, left - delays, left)
        known = logs.has_outcome[rows] | (left == 1)
        rows, left = rows[known], left[known]
        continues = (logs.steps_left[rows] > 1) & (left > 1)
        following = self._inputs(rows + continues, left - continues, self.chosen)
        return Transitions(rows, left, self._inputs(rows, left, self.logged), following, continues)

    def _inputs(self, rows: np.ndarray, left: np.ndarray, actions: np.ndarray) -> np.ndarray:
        time = np.stack([4 * left / self.horizon - 2, 2 / left], axis=1)
        return np.concatenate([self.states[rows], time, actions[rows]], axis=1, dtype=np.float32)

    def _bounds(self, left: np.ndarray) -> np.ndarray:
        """The lowest and highest sums of logged rewards that fit in `left` steps."""
        within, closing = self._reward_ranges
        return np.moveaxis((left[..., None] - 1) * within + closing, -1, 0)

    def _back_up(
        self,
        network: Ensemble,
        head: np.ndarray,
        batch: Transitions,
        weights: np.ndarray,
        backups: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The head after these backups, the next targets, and which members ran out of bounds."""
        now, later = network.features(batch.inputs), network.features(batch.next_inputs)
        later *= batch.continues[:, None]
        reward = self.logs.reward[batch.rows].astype(np.float32)
        weighted = np.swapaxes(now * (weights / weights.sum(1, keepdims=True))[..., None], 1, 2)
        # The ridge only damps each backup, and so leaves their fixed point where it is.
        inverse = np.linalg.inv(weighted @ now + RIDGE * np.eye(now.shape[-1]))
        now -= later
        gain, loss = inverse @ (weighted @ reward[:, None]), inverse @ (weighted @ now)

        # Off-policy backups can diverge. A member stops before it leaves the possible values.
        low, high = self._bounds(np.array(self.horizon))
        probe, head, stopped = later[:, :BATCH], head[..., None], np.zeros(MEMBERS, bool)
        for backup in range(backups):
            stepped = head + gain - loss @ head
            outside = np.abs(probe @ stepped - (low + high) / 2).mean(axis=(1, 2)) > high - low
            stopped |= outside & (backup > 0)
            head = np.where(stopped[:, None, None], head, stepped)
        following = (later @ np.float32(head))[..., 0].clip(*self._bounds(batch.left - 1))
        return head[..., 0], reward + batch.continues * following, stopped
