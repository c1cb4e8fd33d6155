"""Random episodes of a data set, end to end in memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from optree import tree_map

from tf_dt.data.episodes import Episodes
from tf_dt.specs import DataSpec, map_observation, observation_items

MOST_BYTES = 2**29
FEWEST_DRAWN = 8
"""Long episodes are cut so that a sample holds at least this many."""


@dataclass(frozen=True, eq=False)
class Logs:
    """`observation`, `action` and `reward` have a row for each step, the others for each episode.

    Attributes:
        terminal: False also for an episode that the sample has cut short.
        task: Its place in `spec.tasks`.
    """

    spec: DataSpec
    observation: Any
    action: np.ndarray
    reward: np.ndarray
    lengths: np.ndarray
    terminal: np.ndarray
    task: np.ndarray

    @classmethod
    def draw(cls, episodes: Episodes, steps: int, horizon: int, seed: int) -> Self:
        """About `steps` steps, none of them later in its episode than `horizon`."""
        parts = [x.given for x in observation_items(episodes.spec.observation).values()]
        step_bytes = sum(math.prod(x.shape) * (1 if x.is_image else 4) for x in parts)
        steps = min(steps, MOST_BYTES // max(1, step_bytes))
        longest = min(horizon, max(2, steps // min(FEWEST_DRAWN, len(episodes))))
        order = np.random.default_rng(seed).permutation(len(episodes))
        totals = np.cumsum(np.minimum(episodes.table["steps"][order], longest))
        drawn = episodes.rows(np.sort(order[: np.searchsorted(totals, steps) + 1]))

        rows, lengths = [], np.minimum(drawn.table["steps"], longest)
        for episode, length in zip(drawn, lengths.tolist(), strict=True):
            whole = episode.observation, episode.action, episode.reward
            rows.append([map_observation(lambda x, n=length: np.array(x[:n]), x) for x in whole])
        observation, action, reward = tree_map(lambda *pieces: np.concatenate(pieces), *rows)
        terminal = drawn.table["terminal"] & (lengths == drawn.table["steps"])
        tasks = np.searchsorted(np.unique(episodes.table["task"]), drawn.table["task"])
        return cls(episodes.spec, observation, action, reward, lengths, terminal, tasks)

    def __len__(self) -> int:
        return len(self.reward)

    @cached_property
    def firsts(self) -> np.ndarray:
        """The row of each episode's first step."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def episode(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def timestep(self) -> np.ndarray:
        return np.arange(len(self)) - self.firsts[self.episode]

    @cached_property
    def steps_left(self) -> np.ndarray:
        """The logged steps of each step's episode from that step on."""
        return self.lengths[self.episode] - self.timestep

    @cached_property
    def terminates(self) -> np.ndarray:
        return (self.steps_left == 1) & self.terminal[self.episode]

    @cached_property
    def has_outcome(self) -> np.ndarray:
        """Whether the logs show what followed a step: another step, or termination.

        At a time limit they show only the terminations, which would then look too likely.
        """
        longest = self.lengths.max()
        is_limit = np.any((self.lengths == longest) & ~self.terminal)
        shown = self.terminates & ~(is_limit & (self.timestep == longest - 1))
        return (self.steps_left > 1) | shown

    def sums_before(self, values: np.ndarray) -> np.ndarray:
        """At each step, the sum of the rows of `values` at its episode's earlier steps."""
        before = np.cumsum(values, axis=0, dtype=float) - values
        return before - before[self.firsts][self.episode]

    def observed(self, rows: np.ndarray) -> Any:
        """These steps' observations, as a policy takes them."""
        return self.spec.decode_observation(map_observation(lambda x: x[rows], self.observation))
