"""Splits flat arrays, in which episodes lie end to end, into blocks of episodes.

The row on which an episode ends has a real action and reward.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.blocks import BLOCK_BYTES
from tf_dt.data.formats import assembly, columns, end_marks, ends, lanes, locomotion, order
from tf_dt.data.formats.columns import Table
from tf_dt.data.formats.failures import missing_key
from tf_dt.data.source import Block, Finding, Item, Unused
from tf_dt.ops.canonical import canonical
from tf_dt.specs import ACTION_MASK, Task, map_observation, observation_items


@dataclass(frozen=True)
class Layout:
    """How a table divides into episodes. It holds no array of the table itself.

    Attributes:
        rearranged: The order in which to read the rows, if they are interleaved.
        identified: Each row's episode is known, so none can be interleaved with another.
    """

    task: Task
    ends: ends.Ends
    unused: Unused
    rearranged: np.ndarray | None
    identified: bool = False


def read_arrays(arrays: Mapping[str, Any], name: str, extras: Sequence[str]) -> Iterator[Item]:
    """The episodes in a flat dict of arrays. `name` is that of the file."""
    arrays, findings = lanes.end_to_end(arrays, extras)
    table = columns.read_table(arrays, extras)
    yield from findings
    yield from split(table, lay_out(table, name), range(len(table)))


def task_of(table: Table, name: str) -> Task:
    task = locomotion.task_of_file(name, table.observations, table.actions)
    return replace(task, unrewarded=table.rewards is None)


def lay_out(table: Table, name: str) -> Layout:
    task, rows = task_of(table, name), len(table)
    if (rearranged := order.regrouping(table.marks, rows)) is not None:
        limits.LOADED_BYTES.check(rows * _row_bytes(table))
        table = table.in_order(rearranged)
    marks = end_marks.Marks(table.marks, rows)
    if not marks.used:
        raise missing_key("terminals", {*table.arrays(), *table.unread})
    limit = locomotion.TIME_LIMIT if task.environment else None
    found = ends.find_ends(marks, limit, functools.partial(_resets, table))
    if len(changes := order.environment_ends(table.marks, rows)):
        stops = np.union1d(found.stops, np.flatnonzero(changes) + 1)
        found = replace(found, stops=stops, terminal=marks.terminal[stops - 1])
        marks.used.update(end_marks.HINTS["environment"])
    else:
        found.findings.append(order.resumed_episodes(table.marks, marks.flagged))
    longest = int((found.stops - found.starts).max(initial=0))
    limits.EPISODE_STEPS.check(longest)
    limits.EPISODE_BYTES.check(longest * _row_bytes(table))
    unused = Unused(tuple(sorted(table.unread - marks.used)))
    return Layout(task, found, unused, rearranged)


def split(table: Table, layout: Layout, rows: range) -> Iterator[Item]:
    """The episodes that start within `rows`. The first rows also bring the table's findings."""
    if layout.rearranged is not None:
        table = table.in_order(layout.rearranged)
        yield Finding("files with interleaved rows, regrouped by their ids", 1, False)
    if rows.start == 0:
        yield layout.unused
        yield from layout.ends.findings
    stops = layout.ends.stops
    first, last = (np.searchsorted(stops, row) + 1 if row else 0 for row in (rows.start, rows.stop))
    last = min(last, len(stops))
    while first < last:
        start = int(stops[first - 1]) if first else 0
        fitting = np.searchsorted(stops, start + BLOCK_BYTES // _row_bytes(table), side="right")
        after = min(max(fitting, first + 1), last)
        lengths = np.diff(stops[first:after], prepend=start)
        terminal = layout.ends.terminal[first:after]
        block, breaks = read_block(table, start, lengths, terminal, layout.task)
        yield from (block, breaks)
        if start == 0 and not layout.identified:
            yield order.interleaving(block.steps.observation, lengths)
        first = after


def read_block(
    table: Table,
    start: int,
    lengths: np.ndarray,
    terminal: np.ndarray,
    task: Task,
    separate: bool = False,
) -> tuple[Block, Finding]:
    """The episodes from row `start` on, and their breaks in continuity.

    Args:
        separate: They were stored apart, so a next observation is never another episode's.
    """
    lasts = np.cumsum(lengths) - 1
    count = int(lasts[-1]) + 1
    rows = slice(start, start + count)
    seen = assembly.take_rows(table.observations, slice(start, rows.stop + 1))
    steps = assembly.make_episode(
        assembly.take_rows(seen, slice(count)),
        assembly.take_rows(table.actions, rows),
        np.zeros(count) if table.rewards is None else table.rewards[rows],
        False,
        task,
    )
    extras = {name: array[rows] for name, array in table.extras.items()}
    beside = {
        name.removeprefix(columns.BESIDE): extras.pop(name)
        for name in table.extras
        if name.startswith(columns.BESIDE)
    }
    steps = replace(
        steps, observation=assembly.with_parts(steps.observation, beside), extras=extras
    )
    has_final, final, continuous = np.zeros(len(lengths), bool), None, np.ones(0, bool)
    if table.next_observations is not None:
        upcoming = assembly.take_rows(table.next_observations, rows)
        follows = np.append(order.follows(seen, upcoming), False)[:count]
        # Some writers store the next episode's first observation after an episode's last step.
        has_final, continuous = separate | ~follows[lasts], np.delete(follows, lasts)
        for name, part in observation_items(seen).items():
            after = observation_items(upcoming)[name][lasts]
            if part.dtype.kind in "biu" and after.dtype.kind == "f":  # It cannot hold a NaN.
                has_final &= np.isfinite(after).reshape(len(lasts), -1).all(axis=1)
        final = map_observation(
            lambda part, after: after[lasts[has_final]].astype(part.dtype.type), seen, upcoming
        )
        # An instruction still holds after the last step. Which actions are legal there is unknown.
        after = {name: part[lasts[has_final]] for name, part in beside.items()}
        after |= {name: np.ones_like(after[name]) for name in after.keys() & {ACTION_MASK}}
        final = assembly.with_parts(canonical(final), after)
    records = np.zeros(len(lengths), np.int64)
    return Block(steps, lengths, terminal, records, has_final, final), order.count_breaks(
        continuous
    )


def _resets(table: Table, rows: np.ndarray) -> bool:
    """Whether the next observation mostly differs from the following row after these rows."""
    if table.next_observations is None:
        return False
    start = int(rows[0])
    window = slice(start, start + max(2, min(4096, BLOCK_BYTES // _row_bytes(table))))
    follows = order.follows(
        assembly.take_rows(table.observations, window),
        assembly.take_rows(table.next_observations, window),
    )
    return bool(follows[rows[rows - start < len(follows)] - start].mean() < 0.5)


def _row_bytes(table: Table) -> int:
    arrays = table.arrays().values()
    return sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
