"""The window sampler: decoded steps in flat arrays, each stored once, gathered by index."""

from collections import deque
from typing import NamedTuple

import numpy as np
from optree import tree_leaves, tree_map

from tf_dt.data.packed import PackedFrames
from tf_dt.data.source import Episode
from tf_dt.specs import DataSpec, Window, WindowSpec, blank_window, observation_items


class Span(NamedTuple):
    """The windows of an episode whose last step is `first`, `first + 1`, … `stop - 1`."""

    episode: Episode
    first: int
    stop: int
    weight: float = 1.0

    @classmethod
    def whole(cls, episode: Episode, spec: WindowSpec, weight: float = 1.0) -> "Span":
        """Windows hang over both ends, so every step comes equally often at every position."""
        return cls(episode, 0, len(episode) + spec.steps - 1, weight)


_PLACEMENT = np.dtype(
    [(name, int) for name in ("start", "origin", "steps", "rows", "first", "stop")]
    + [("weight", float)]
)


def step_bytes(data: DataSpec) -> int:
    return sum(field.nbytes for field in tree_leaves(blank_window(data, 1, 1)))


def episode_rows(episode: Episode, spec: WindowSpec) -> tuple[Window, int]:
    """Each field of a window over a whole episode, and how many of its rows are valid.

    For a spec with a future, they end in a closing row, if there is anything to say of what
    followed the last action: its observation, or that the episode ended for good.
    """
    observed = min(map(len, observation_items(episode.observation).values())) > len(episode)
    count = len(episode) + bool(spec.future and (observed or episode.terminal))
    reward = episode.reward.clip(-1, 1) if spec.clip_rewards else episode.reward
    discount = np.ones(len(episode))
    discount[-1] = not episode.terminal
    return {
        "observation": episode.observation,
        "action": episode.action,
        "reward": reward,
        "discount": discount,
        "return_to_go": np.cumsum(reward[::-1], dtype=np.float64)[::-1],
        "timestep": np.arange(count),
        "task": np.zeros(count),
        "valid": np.ones(count, bool),
    }, count


def copy_rows(target: Window, start: int, fields: Window, rows: slice) -> None:
    """Writes those `rows` at `start`, with zeros where a field has no closing row."""

    def each(flat: np.ndarray, field: np.ndarray) -> None:
        given = field[rows]
        flat[start : start + len(given)] = given
        flat[start + len(given) : start + rows.stop - rows.start] = 0

    tree_map(each, target, fields)


class StepPool:
    """Holds `capacity` rows. Once they are full, a new span takes the place of the oldest.

    If `packed`, it keeps frames compressed.
    """

    def __init__(
        self, data: DataSpec, spec: WindowSpec, capacity: int, packed: bool = False
    ) -> None:
        def rows_of(blank: np.ndarray) -> np.ndarray | PackedFrames:
            if packed and blank.dtype == np.uint8:
                return PackedFrames(1 + capacity, blank.shape[2:])
            return np.zeros((1 + capacity, *blank.shape[2:]), blank.dtype)

        self._spec, self._capacity = spec, capacity
        # Row 0 stays blank, and all padding points at it.
        self._steps = tree_map(rows_of, blank_window(data, 1, 1))
        self._end = 1
        self._placements: deque[tuple[int, int, int, int, int, int, float]] = deque()
        self._index: tuple[np.ndarray, np.ndarray] | None = None
        self._offsets = np.arange(1 - spec.history - spec.steps, 1 + spec.future)

    def add(self, span: Span) -> None:
        fields, count = episode_rows(span.episode, self._spec)
        stop = min(count, span.stop + self._spec.future)
        first = span.first
        if stop - max(0, first + self._offsets[0]) > self._capacity:
            first = stop - self._capacity - self._offsets[0]  # Only the episode's end fits.
        rows = slice(max(0, first + self._offsets[0]), stop)
        start = self._make_room(rows.stop - rows.start)
        copy_rows(self._steps, start, fields, rows)
        self._placements.append(
            (start, start - rows.start, len(span.episode), count, first, span.stop, span.weight)
        )
        self._index = None

    def sample(self, batch_size: int, random: np.random.Generator) -> Window:
        if self._index is None:
            table = np.array(list(self._placements), _PLACEMENT)
            self._index = table, np.cumsum((table["stop"] - table["first"]) * table["weight"])
        table, mass = self._index
        spans = table[np.searchsorted(mass, random.random(batch_size) * mass[-1])]
        steps = random.integers(spans["first"], spans["stop"])[:, None] + self._offsets
        # A closing row has no action, so it appears only in a window's future.
        ends = np.where(self._offsets > 0, spans["rows"][:, None], spans["steps"][:, None])
        rows = np.where((steps >= 0) & (steps < ends), spans["origin"][:, None] + steps, 0)
        return tree_map(lambda flat: flat.take(rows, axis=0), self._steps)

    def _make_room(self, size: int) -> int:
        """Forgets the spans in the way of `size` more rows, and returns where those start."""
        if self._end + size > 1 + self._capacity:
            self._forget(self._end, 1 + self._capacity)
            self._end = 1
        start, self._end = self._end, self._end + size
        self._forget(start, self._end)
        return start

    def _forget(self, start: int, stop: int) -> None:
        while self._placements and start <= self._placements[0][0] < stop:
            self._placements.popleft()
