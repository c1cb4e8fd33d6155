"""The window sampler: decoded steps in flat arrays, each stored once, gathered by index."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from optree import tree_leaves, tree_map

from tf_dt.data.source import Episode
from tf_dt.specs import DataSpec, Window, WindowSpec, blank_window


class Span(NamedTuple):
    """The windows of an episode whose last row is step `first`, `first + 1`, … `stop - 1`."""

    episode: Episode
    first: int
    stop: int
    weight: float = 1.0

    @classmethod
    def whole(cls, episode: Episode, spec: WindowSpec, weight: float = 1.0) -> "Span":
        """Windows hang over both ends, so every step comes equally often at every position."""
        return cls(episode, 0, len(episode) + spec.steps - 1, weight)

    def rows(self, spec: WindowSpec) -> slice:
        """The steps that those windows cover."""
        return slice(max(0, self.first - spec.length + 1), min(len(self.episode), self.stop))


_PLACEMENT = np.dtype(
    [("origin", int), ("steps", int), ("first", int), ("stop", int), ("weight", float)]
)


def step_bytes(data: DataSpec) -> int:
    return sum(field.nbytes for field in tree_leaves(blank_window(data, 1, 1)))


class StepPool:
    """Holds up to `capacity` steps. Add spans, then sample windows from them."""

    def __init__(self, data: DataSpec, spec: WindowSpec, capacity: int) -> None:
        self._spec = spec
        # Row 0 stays blank, and all padding points at it.
        self._steps = tree_map(lambda field: field[0], blank_window(data, 1, 1 + capacity))
        self._end = 1
        self._placements: list[tuple[int, int, int, int, float]] = []

    @property
    def room(self) -> int:
        return len(self._steps["valid"]) - self._end

    @property
    def window_count(self) -> int:
        return int((self._table["stop"] - self._table["first"]).sum())

    def add(self, span: Span) -> None:
        episode, rows = span.episode, span.rows(self._spec)
        reward = episode.reward.clip(-1, 1) if self._spec.clip_rewards else episode.reward
        discount = np.ones(len(episode))
        discount[-1] = not episode.terminal
        fields = {
            "observation": episode.observation,
            "action": episode.action,
            "reward": reward,
            "discount": discount,
            "return_to_go": np.cumsum(reward[::-1], dtype=np.float64)[::-1],
            "timestep": np.arange(len(episode)),
            "valid": np.ones(len(episode), bool),
        }
        place = slice(self._end, self._end + rows.stop - rows.start)
        tree_map(lambda flat, field: flat.__setitem__(place, field[rows]), self._steps, fields)
        origin = place.start - rows.start
        self._placements.append((origin, len(episode), span.first, span.stop, span.weight))
        self._end = place.stop

    def sample(self, batch_size: int, random: np.random.Generator) -> Window:
        mass = self._cumulative_mass
        spans = self._table[np.searchsorted(mass, random.random(batch_size) * mass[-1])]
        last = random.integers(spans["first"], spans["stop"])
        steps = last[:, None] + np.arange(1 - self._spec.length, 1)  # [batch, time]
        inside = (steps >= 0) & (steps < spans["steps"][:, None])
        rows = np.where(inside, spans["origin"][:, None] + steps, 0)
        return tree_map(lambda flat: flat.take(rows, axis=0), self._steps)

    @cached_property
    def _table(self) -> np.ndarray:
        return np.array(self._placements, _PLACEMENT)

    @cached_property
    def _cumulative_mass(self) -> np.ndarray:
        return np.cumsum((self._table["stop"] - self._table["first"]) * self._table["weight"])
