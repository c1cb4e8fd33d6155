"""Splits flat arrays, in which episodes lie end to end, into episodes.

An episode ends on a row with either flag. That row's action and reward are real, and a terminal
wins over a time-out. The arrays are only sliced, so they may stay in an HDF5 file.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_dt.data.formats import fields, locomotion
from tf_dt.data.formats.failures import missing_key
from tf_dt.data.source import Episode, Finding
from tf_dt.errors import InputError
from tf_dt.ops.canonical import flatten
from tf_dt.specs import Task, map_observation, observation_items

_SPELLINGS = {
    "observations": ("observation", "obs", "states"),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "terminals": ("terminal", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeout", "truncations", "truncated"),
    "next_observations": ("next_observation", "next_obs", "next_states"),
}
_ROWS_CHECKED_FOR_ORDER = 256


@dataclass(frozen=True)
class Table:
    """Arrays with one row a step. Observations and actions may be flat dicts of them."""

    observations: Any
    actions: Any
    rewards: Any
    terminals: Any = None
    timeouts: Any = None
    next_observations: Any = None

    def __post_init__(self) -> None:
        columns = {name: value for name, value in vars(self).items() if value is not None}
        rows = {name: len(array) for name, array in flatten(columns).items()}
        if len(set(rows.values())) > 1:
            raise fields.unequal_lengths(rows)

    def __len__(self) -> int:
        return len(self.rewards)

    def flags(self, name: str) -> np.ndarray:
        column = getattr(self, name)
        return np.zeros(len(self), bool) if column is None else fields.per_step(name, column, bool)


def find_columns(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `Table`, found under any usual spelling. Other arrays are not loaded."""
    columns = {}
    for name, spellings in _SPELLINGS.items():
        for spelling in (name, *spellings):
            prefix = f"{spelling}/"
            parts = {key[len(prefix) :]: arrays[key] for key in arrays if key.startswith(prefix)}
            if parts or spelling in arrays:
                columns[name] = map_observation(_array, flatten(parts or arrays[spelling]))
                break
    for name in ("observations", "actions", "rewards"):
        if name not in columns:
            raise missing_key(name, arrays)
    return columns


def read_arrays(
    arrays: Mapping[str, Any], name: str, rows: range | None = None
) -> Iterator[Episode | Finding]:
    """The episodes in arrays under D4RL's keys. `name` is that of the file or data set."""
    table = Table(**find_columns(arrays))
    if table.terminals is None and table.timeouts is None:
        raise missing_key("terminals", arrays)
    return split(table, locomotion.task_for(name, table.observations, table.actions), rows)


def split(table: Table, task: Task, rows: range | None = None) -> Iterator[Episode | Finding]:
    """The episodes that start within `rows`, which defaults to all."""
    rows = range(len(table)) if rows is None else rows
    # Only D4RL's tasks have a known time limit, and only files without time-outs need it.
    limit = locomotion.TIME_LIMIT if task.environment and table.timeouts is None else None
    spans = _spans(table, rows, limit)
    if table.next_observations is not None:
        _refuse_shuffled(table, rows.start)
    for start, stop, terminal, flagged in spans:
        observation, breaks = _observations(table, start, stop)
        action = fields.take_rows(table.actions, slice(start, stop))
        yield fields.make_episode(observation, action, table.rewards[start:stop], terminal, task)
        yield Finding("steps whose next observation is not the following one", breaks, False)
        if stop - start == limit and terminal:
            yield Finding("episodes marked terminal at the time limit: time-outs?", 1, False)
        elif stop - start == limit:
            yield Finding(f"episodes cut at {limit} steps, as time-outs are not marked", 1, False)
        elif not flagged:
            yield fields.UNFLAGGED_END


def _array(values: Any) -> Any:
    return values if hasattr(values, "shape") else np.asarray(values)


def _spans(table: Table, rows: range, limit: int | None) -> list[tuple[int, int, bool, bool]]:
    """Each episode's start and stop, and whether its last row is terminal or flagged at all."""
    terminal = table.flags("terminals")
    flagged = terminal | table.flags("timeouts")
    edges = np.union1d(np.flatnonzero(flagged) + 1, [0, len(table)])
    if limit:
        cuts = [
            np.arange(edges[i], edges[i + 1], limit) for i in np.flatnonzero(np.diff(edges) > limit)
        ]
        edges = np.unique(np.concatenate([edges, *cuts]))
    starts, stops = edges[:-1], edges[1:]
    mine = (rows.start <= starts) & (starts < rows.stop)
    return [
        (start, stop, terminal[stop - 1], flagged[stop - 1])
        for start, stop in zip(starts[mine].tolist(), stops[mine].tolist(), strict=True)
    ]


def _observations(table: Table, start: int, stop: int) -> tuple[Any, int]:
    """An episode's observations, with the final one if it is real, and its breaks in continuity."""
    if table.next_observations is None:
        return fields.take_rows(table.observations, slice(start, stop)), 0
    steps = stop - start
    seen = fields.take_rows(table.observations, slice(start, stop + 1))
    upcoming = fields.take_rows(table.next_observations, slice(start, stop))
    follows = _follows(seen, upcoming)
    # Some writers store the next episode's first observation after an episode's last step.
    extra = 0 if follows[steps - 1 :].any() else 1
    observation = map_observation(
        lambda part, after: np.concatenate([part[:steps], after[steps - extra :]]), seen, upcoming
    )
    return observation, int(np.count_nonzero(~follows[: steps - 1]))


def _follows(seen: Any, upcoming: Any) -> np.ndarray:
    """For each row of `seen` but the first: is it what `upcoming` announced a row earlier?"""

    def agree(part: np.ndarray, after: np.ndarray) -> np.ndarray:
        now, announced = part[1:], after[: len(part) - 1]
        if part.dtype.kind == "f":
            same = np.isclose(now, announced, atol=1e-6, equal_nan=True)
        else:
            same = now == announced
        return np.all(same, axis=tuple(range(1, same.ndim)))

    by_part = observation_items(map_observation(agree, seen, upcoming))
    return np.all(list(by_part.values()), axis=0)


def _refuse_shuffled(table: Table, start: int) -> None:
    rows = slice(start, start + _ROWS_CHECKED_FOR_ORDER)
    follows = _follows(
        fields.take_rows(table.observations, rows), fields.take_rows(table.next_observations, rows)
    )
    ends = (table.flags("terminals") | table.flags("timeouts"))[start : start + len(follows)]
    breaks, pairs = np.count_nonzero(~follows & ~ends), np.count_nonzero(~ends)
    if breaks > max(pairs / 2, 2):
        raise InputError(
            f"the rows look like shuffled transitions: {breaks} of {pairs} next observations are "
            "not the following row's observation. Use the episodic form of the data, with its "
            "steps in the order that they were recorded."
        )
