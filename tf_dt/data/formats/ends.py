"""Where the episodes in flat arrays end, from every key that can say so."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly
from tf_dt.data.source import Finding


def _with_plurals(names: str) -> tuple[str, ...]:
    return tuple(name + ending for name in names.split() for ending in ("", "s"))


FLAGS = {
    "terminated": _with_plurals("terminal terminated termination is_terminal is_terminated"),
    "truncated": _with_plurals(
        "timeout time_out truncated truncation is_truncated TimeLimit.truncated "
        "info/TimeLimit.truncated infos/TimeLimit.truncated"
    ),
    "done": (*_with_plurals("done is_done"), "dones_float"),
}
"""Keys with a flag for each step. `done` marks an end of either kind."""

HINTS = {
    "last": _with_plurals(
        "episode_terminal episode_end episode_done end_of_episode is_last traj_end trajectory_end"
    ),
    "first": _with_plurals("episode_start is_first first traj_start trajectory_start"),
    "length": _with_plurals("episode_length ep_length traj_length trajectory_length path_length"),
    "id": tuple(
        noun + suffix
        for noun in ("episode", "ep", "eps", "traj", "trajectory")
        for suffix in ("", "s", "_id", "_ids", "_index", "_idx", "_number", "_num")
    ),
    "counter": _with_plurals("t step timestep time_step step_id step_index step_idx frame_index"),
    "continues": _with_plurals("mask discount not_done"),
    "environment": _with_plurals("env_id env_index env_idx"),
}
"""Keys that count only if their values fit the meaning, and are otherwise listed as unused."""

_LONG_ENOUGH_FOR_RUNS = 5  # Among shorter episodes, as in Blackjack, many truly have one step.


@dataclass(frozen=True)
class Ends:
    """Each episode's row after its last, and whether it terminated."""

    stops: np.ndarray
    terminal: np.ndarray
    findings: list[Finding]

    @property
    def starts(self) -> np.ndarray:
        return np.append(0, self.stops)[:-1]


class Marks:
    """What the keys of one table say about its ends, each as a flag for every row.

    Attributes:
        terminal: The episode terminated on this row, if it ends here.
        flagged: A key of `FLAGS` is set.
        bounds: The last rows of episodes according to ids, starts and the like, if any are given.
        used: The keys that were understood.
        findings: Where that took a guess.
    """

    def __init__(self, arrays: Mapping[str, Any], rows: int) -> None:
        self._rows, self.used = rows, {key for keys in FLAGS.values() for key in keys} & {*arrays}
        terminated, self.truncated, done = (self._any_of(arrays, keys) for keys in FLAGS.values())
        self.flagged = _either(rows, terminated, self.truncated, done)
        self.bounds: np.ndarray | None = None
        self.findings = list[Finding]()
        for role in ("last", "first", "length", "id", "counter"):
            for key in filter(arrays.__contains__, HINTS[role]):
                if (found := _last_rows(role, np.asarray(arrays[key]), rows)) is not None:
                    if role == "counter":  # It could also count the hours of a day.
                        alone = found & ~_either(rows, self.flagged, self.bounds)
                        reason = f"episodes that end only because `{key}` starts again"
                        self.findings.append(Finding(reason, int(alone.sum()), False))
                    self.bounds = _either(rows, self.bounds, found)
                    self.used.add(key)
        if terminated is None:
            terminated = self._discontinued(arrays)
        self.done = None if terminated is None else done
        if terminated is None:
            terminated = _either(rows, done) & ~_either(rows, self.truncated)
        self.terminal = terminated
        self.flagged |= terminated

    def _any_of(self, arrays: Mapping[str, Any], keys: tuple[str, ...]) -> np.ndarray | None:
        flags = [assembly.per_step(key, arrays[key], bool) for key in keys if key in arrays]
        return _either(self._rows, *flags) if flags else None

    def _discontinued(self, arrays: Mapping[str, Any]) -> np.ndarray | None:
        """The zeros of a bootstrapping mask, if they all lie on ends that other keys mark."""
        ends = _either(self._rows, self.flagged, self.bounds)
        ends[-1:] = True
        for key in filter(arrays.__contains__, HINTS["continues"]):
            values = np.asarray(arrays[key])
            if values.size == self._rows and values.dtype.kind in "biuf":
                zeros = values.ravel() == 0
                if not (zeros & ~ends).any():
                    self.used.add(key)
                    return zeros
        return None


def find_ends(marks: Marks, limit: int | None, resets: Callable[[np.ndarray], bool]) -> Ends:
    """Ends an episode at every mark, but once for a flag that stays set.

    Args:
        limit: The task's time limit, for data that does not mark time-outs.
        resets: Whether the data proves that the environment was reset after the given rows.
    """
    last, findings = _choose_ends(marks, resets)
    limits.EPISODES.check(int(np.count_nonzero(last)))
    edges = np.unique(np.concatenate([[0], np.flatnonzero(last) + 1, [len(last)]]))
    if marks.truncated is not None or marks.bounds is not None:
        limit = None
    if limit:
        long = np.flatnonzero(np.diff(edges) > limit)
        cuts = [np.arange(edges[i], edges[i + 1], limit) for i in long]
        edges = np.unique(np.concatenate([edges, *cuts]))
    stops, at_limit = edges[1:], np.diff(edges) == (limit or -1)
    terminal, marked = marks.terminal[stops - 1], last[stops - 1]
    timed_out = _either(len(last), marks.truncated)[stops - 1]
    always_both = timed_out.sum() > 1 and terminal[timed_out].all()
    findings.append(suspected_time_outs(terminal & (at_limit | (timed_out & always_both))))
    counts = {
        f"episodes cut at {limit} steps, as time-outs are not marked": at_limit & ~marked,
        assembly.UNFLAGGED_END.reason: ~marked & ~at_limit,
    }
    findings += [Finding(why, int(which.sum()), False) for why, which in counts.items()]
    return Ends(stops, terminal, marks.findings + findings)


def suspected_time_outs(episodes: np.ndarray) -> Finding:
    reason = "episodes marked terminal at the time limit: time-outs?"
    return Finding(reason, int(episodes.sum()), False)


def _choose_ends(
    marks: Marks, resets: Callable[[np.ndarray], bool]
) -> tuple[np.ndarray, list[Finding]]:
    """The last rows of episodes, and what is doubtful about them."""
    flagged, bounds = marks.flagged, marks.bounds
    every_mark = _either(len(flagged), flagged, bounds)
    repeated = np.append(flagged[:-1] & flagged[1:], False)[: len(flagged)]
    if bounds is not None and "episode_terminals" in marks.used:
        return bounds, []  # d3rlpy sets `terminals` inside episodes by design.
    if bounds is not None and bounds[:-1].any():
        if not (repeated & ~bounds).any():
            reason = "end flags inside an episode of the data's own numbering, taken as ends"
            return every_mark, [Finding(reason, int((flagged & ~bounds)[:-1].sum()), False)]
        last = bounds
    elif not repeated.any() or not _mostly_long(flagged) or resets(np.flatnonzero(repeated)):
        return every_mark, []
    elif not _stays_set(marks, repeated):
        reason = "one-step episodes right after an end flag: does the flag stay set?"
        return every_mark, [Finding(reason, int(repeated.sum()), False)]
    else:
        last = _either(len(flagged), bounds, _ends_of_runs(marks, flagged & ~repeated))
    reason = "end flags that stay set inside an episode, not taken as ends"
    return last, [Finding(reason, int((flagged & ~last).sum()), False)]


def _stays_set(marks: Marks, repeated: np.ndarray) -> bool:
    """Whether one-step episodes would outnumber the long ones that terminate."""
    runs = np.count_nonzero(marks.terminal & ~repeated)
    least = max(2, runs / 2) if _is_periodic(marks.truncated) else max(3, runs)
    return np.count_nonzero(repeated) >= least


def _ends_of_runs(marks: Marks, last_of_each_run: np.ndarray) -> np.ndarray | None:
    """A terminal flag that only means "at the goal" may come and go within an episode."""
    if marks.done is not None and marks.done.any() and not (marks.done[1:] & marks.done[:-1]).any():
        return _either(len(marks.done), marks.done, marks.truncated)
    return marks.truncated if _is_periodic(marks.truncated) else last_of_each_run


def _mostly_long(flagged: np.ndarray) -> bool:
    """Whether most rows without a flag lie in episodes that would not often have one step."""
    lengths = np.diff(np.flatnonzero(flagged), prepend=-1, append=len(flagged) - 1)
    lengths = lengths[lengths > 1]
    return bool(2 * lengths[lengths >= _LONG_ENOUGH_FOR_RUNS].sum() > lengths.sum())


def _is_periodic(flags: np.ndarray | None) -> bool:
    """Time-outs keep one period only if nothing else resets the environment."""
    gaps = np.diff(np.flatnonzero(flags), prepend=-1) if flags is not None else np.zeros(0)
    return len(gaps) > 1 and gaps.min() > 1 and np.ptp(gaps) <= 1


def _either(rows: int, *flags: np.ndarray | None) -> np.ndarray:
    result = np.zeros(rows, bool)
    for each in flags:
        if each is not None:
            result |= each
    return result


def _last_rows(role: str, values: np.ndarray, rows: int) -> np.ndarray | None:
    """The last rows of episodes by a key of `HINTS`. None if its values do not fit that role."""
    if values.ndim == 0 or values.size != len(values) or not values.size:
        return None
    values, per_step = values.ravel(), len(values) == rows
    is_text = isinstance(values[0], str | bytes)
    if not is_text and (values.dtype.kind not in "biuf" or np.any(values % 1.0)):
        return None
    if role == "id":
        changes = np.append(values[1:] != values[:-1], True)
        # What changes on every row counts something else.
        return changes if per_step and not changes.all() else None
    if is_text:
        return None
    values = values.astype(np.int64)
    if role == "counter":
        resets = values[1:] != values[:-1] + 1
        fits = per_step and resets.any() and np.all(values[1:][resets] == values.min())
        return np.append(resets, False) if fits and not resets.all() else None
    if per_step and role != "length" and np.isin(values, (0, 1)).all():
        return values.astype(bool) if role == "last" else np.append(values[1:] == 1, True)
    stops = {
        "length": np.cumsum(values),
        "first": np.append(values[1:], rows) if values[0] == 0 else np.zeros(1, int),
        "last": values + (values[-1] == rows - 1),
    }[role]
    if stops[-1] != rows or np.any(np.diff(stops, prepend=0) <= 0):
        return None
    return np.bincount(stops - 1, minlength=rows) > 0
