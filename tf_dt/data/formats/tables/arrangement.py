"""Puts a table's rows in order, episode by episode, and marks where those end."""

from dataclasses import dataclass

import numpy as np

from tf_dt.data.formats.tables import values
from tf_dt.data.formats.tables.cells import Cells, missing
from tf_dt.data.formats.tables.roles import Roles
from tf_dt.data.source import Finding
from tf_dt.errors import InputError

_FLAGS = {"terminal": "terminals", "timeout": "timeouts", "done": "dones"}
_REGULAR = 0.9  # With this share of equal steps in time, a longer one is a gap.


@dataclass(frozen=True)
class Arrangement:
    """Arrays with an entry for each step, in order.

    Attributes:
        rows: The step's place among the cells.
        closing: That of the row with the observation after it, if it ends an episode; else -1.
        marks: What says where episodes end, under the keys of flat arrays.
        task: The place of its task among `tasks`.
        identified: A column says which episode each row is of.
    """

    rows: np.ndarray
    closing: np.ndarray
    marks: dict[str, np.ndarray]
    task: np.ndarray
    tasks: list[str]
    identified: bool


def arrange(cells: Cells, roles: Roles, findings: list[Finding]) -> Arrangement:
    idle = np.all([missing(cells.columns[name]) for name in roles["action"]], axis=0)
    flags = {
        role: np.any([values.flags(cells, name, ~idle) for name in roles[role]], axis=0)
        for role in (*_FLAGS, "first", "last")
        if roles[role]
    }
    for name in (name for role in flags for name in roles[role]):
        empty = missing(cells.columns[name]).all()
        findings.append(
            Finding(f"empty cells of '{name}', read as false", len(cells) * bool(empty), False)
        )
    flagged = np.any([idle & False, *(x for role, x in flags.items() if role != "first")], axis=0)
    identified, files = bool(roles["episode"]), cells.file_of(np.arange(len(cells)))
    if not (identified or flags or roles["time"] or roles["lane"] or len(cells.files) > 1):
        raise InputError(
            "no column says where episodes end. Name one with `--column episode=NAME`, `terminal="
            "NAME` or `timeout=NAME`, or `time=NAME` if the table is a single episode."
        )
    names = [*roles["lane"], *roles["episode"]]
    group = _combined(
        [files * (not identified), *(values.ids(cells, x, findings)[0] for x in names)]
    )
    task, tasks = np.zeros(len(cells), np.int32), [""]
    if roles["task"]:
        task, found = values.ids(cells, roles["task"][0], findings)
        tasks = list(map(str, found.to_pylist()))
    times = [values.times(cells, name) for name in roles["time"]]
    time = times[0] if len(times) == 1 else _combined(times) if times else None
    if identified and time is not None and len(tasks) > 1:
        _refuse_changing_tasks(cells, roles, group, time, task)
    group = _combined([task, group])
    rows = np.argsort(group, kind="stable")
    if time is not None:
        rows, restarts = _in_time(cells, roles, rows, group, time, flagged, files, findings)
    else:
        restarts = _resumptions(rows, group, files, flagged, identified, findings)
    last = np.append((np.diff(group[rows]) != 0) | restarts, True)
    flags = {role: flag[rows] for role, flag in flags.items()}
    bounds = flags.pop("last", last & False) | np.append(
        flags.pop("first", last & False)[1:], False
    )
    if not identified and len(cells.files) > 1:
        cut = np.diff(files[rows], append=-1) != 0
        reason = "episodes without an end flag that end with their file"
        findings.append(
            Finding(reason, int((cut & ~flagged[rows]).sum()) * bool(flagged.any()), False)
        )

    closes = _closing_rows(cells, roles, rows, idle[rows], last | bounds | flagged[rows])
    closing = np.where(np.roll(closes, -1), np.roll(rows, -1), -1)
    findings.append(Finding("closing steps, which have no action", int(closes.sum()), dropped=True))
    marks = {_FLAGS[role]: flag for role, flag in flags.items()}
    if identified or not marks or bounds.any():
        marks["is_last"] = bounds | last | closes
    if not identified and last[:-1].any():  # Unlike an id, this does not overrule flags.
        marks["env_id"] = np.cumsum(last) - last
    if closes.any():
        for key in marks.keys() - {"env_id"}:
            marks[key] = marks[key] | np.roll(marks[key] & closes, -1)
        marks = {key: mark[~closes] for key, mark in marks.items()}
        rows, closing = rows[~closes], closing[~closes]
    return Arrangement(rows, closing, marks, task[rows], tasks, identified)


def _combined(keys: list[np.ndarray]) -> np.ndarray:
    """One key that sorts as these do, the first mattering most."""
    varying = [key for key in keys if key.min() != key.max()] or keys[:1]
    combined = varying[0]
    for key in varying[1:]:
        ranks = [np.unique(x, return_inverse=True)[1] for x in (combined, key)]
        combined = ranks[0] * (ranks[1].max() + 1) + ranks[1]
    return combined


def _in_time(
    cells: Cells,
    roles: Roles,
    rows: np.ndarray,
    group: np.ndarray,
    time: np.ndarray,
    flagged: np.ndarray,
    files: np.ndarray,
    findings: list[Finding],
) -> tuple[np.ndarray, np.ndarray]:
    """The rows by time if no two share one, and else where a time that starts again ends one."""
    together = np.diff(group[rows]) == 0
    stalls = together & (time[rows][1:] <= time[rows][:-1])
    if stalls.any():
        by_time, before, after = np.lexsort((time, group)), rows[:-1], rows[1:]
        shared = together & (time[by_time][1:] == time[by_time][:-1])
        moves = files[after] != files[before]
        if shared.any():
            starts = np.flatnonzero(np.append(True, ~together))
            at_start = time[after] == time[by_time][starts][np.cumsum(~together)]
            falls = time[after] < time[before]
            restarts = np.where(falls, at_start | flagged[before], at_start & flagged[before])
            if (stalls & ~restarts & ~(moves & at_start)).any():
                raise _same_time(cells, roles, *by_time[shared.argmax() :][:2])
        elif not _are_clocks_of_their_own(rows, by_time, stalls, together, flagged, roles):
            rows, stalls = by_time, shared
            if "time" not in roles.given and time.dtype.kind == "f":  # T may be a temperature.
                reason = f"rows sorted by `{roles['time'][0]}`, taken for their time by its name"
                findings.append(Finding(reason, len(rows), dropped=False))
        reason = f"episodes that end only because `{roles['time'][-1]}` starts again"
        findings.append(Finding(reason, int((stalls & ~flagged[before] & ~moves).sum()), False))
    steps = np.diff(time[rows])[together & ~stalls & ~flagged[rows[:-1]]]
    if len(steps) and len(roles["time"]) == 1 and np.mean(steps == steps.min()) >= _REGULAR:
        reason = f"gaps in `{roles['time'][0]}` inside episodes: are rows missing?"
        findings.append(Finding(reason, int((steps >= 2 * steps.min()).sum()), dropped=False))
    return rows, stalls


def _are_clocks_of_their_own(
    rows: np.ndarray,
    by_time: np.ndarray,
    stalls: np.ndarray,
    together: np.ndarray,
    flagged: np.ndarray,
    roles: Roles,
) -> bool:
    """Whether times that never coincide, as measured ones do not, still start anew at `stalls`."""
    if flagged[rows[:-1]][stalls].all():
        return bool((flagged[by_time[:-1]] & together).any())
    shuffles = np.count_nonzero(np.diff(np.argsort(rows)[by_time]) != 1)
    falls = np.count_nonzero(stalls)
    return bool(not roles["episode"] and falls <= len(rows) / 4 and shuffles > 3 * falls)


def _same_time(cells: Cells, roles: Roles, first: int, second: int) -> InputError:
    names = [*roles["episode"], *roles["time"]]
    shared = " and ".join(f"{x} {cells.columns[x][first].as_py()!r}" for x in names)
    more = "a further column, as in" if roles["episode"] else "the column that tells them apart:"
    example = ",".join([*roles["episode"], "NAME"])
    return InputError(
        f"{cells.place(first)} and {cells.place(second)} both have {shared}. If they are of "
        f"different episodes, name {more} `--column episode={example}`. If they are successive "
        "steps, keep the rows' own order with `--column time=`. Otherwise remove one."
    )


def _resumptions(
    rows: np.ndarray,
    group: np.ndarray,
    files: np.ndarray,
    flagged: np.ndarray,
    identified: bool,
    findings: list[Finding],
) -> np.ndarray:
    """Without times, where an id that returns is that of a new episode."""
    together = np.diff(group[rows]) == 0
    if not identified:
        return together & False
    returns, moves = together & (np.diff(rows) != 1), together & (np.diff(files[rows]) != 0)
    if flagged.any() or returns.sum() > together.sum() / 4:
        return (returns | moves) & flagged[rows[:-1]] & (returns.sum() <= together.sum() / 4)
    for reason, found in {
        "episodes whose id returns later, kept apart (a `time` column would join them)": returns,
        "episodes whose id goes on in the next file, joined": moves & ~returns,
    }.items():
        findings.append(Finding(reason, int(found.sum()), dropped=False))
    return returns


def _refuse_changing_tasks(
    cells: Cells, roles: Roles, group: np.ndarray, time: np.ndarray, task: np.ndarray
) -> None:
    """Tasks may each count their episodes from 0, but then their times coincide too."""
    rows = np.lexsort((time, group))
    together = np.diff(group[rows]) == 0
    if not (together & (np.diff(time[rows]) == 0)).any():
        changes = np.zeros(len(rows), bool)
        changes[rows[1:]] = together & (np.diff(task[rows]) != 0)
        cells.refuse(
            roles["task"][0],
            changes,
            "the task changes to {} inside an episode. If this column does not name the task, "
            "pass `--column task=`; if it ends the episode, add it to the episode's columns.",
        )


def _closing_rows(
    cells: Cells, roles: Roles, rows: np.ndarray, idle: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """Rows at an episode's end with an observation, but without an action or a reward."""
    if not idle.any():
        return idle
    first = np.roll(last, 1)
    after_a_step = np.append(False, ~idle[:-1])
    closes = idle & last & after_a_step
    for name in roles["reward"]:
        paid = values.numbers(cells, name, needed=False)[rows]
        closes &= ~(np.abs(paid.reshape(len(rows), -1)) > 0).any(axis=1)
    if idle[first].all() and not idle[~first].any() and first.sum() > 1:
        raise cells.fault(
            roles["action"][0],
            int(rows[0]),
            "the value is missing on the first row of every episode. A row should hold an "
            "observation, the action that was then taken and the reward that followed, so move "
            "the actions and rewards up by one row.",
        )
    return closes
