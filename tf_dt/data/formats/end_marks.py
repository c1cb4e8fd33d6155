"""The keys that can mark the ends of episodes in flat arrays, and what each one says."""

from collections.abc import Mapping
from typing import Any

import numpy as np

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
        self.flagged = either(rows, terminated, self.truncated, done)
        self.bounds: np.ndarray | None = None
        self.findings = list[Finding]()
        for role in ("last", "first", "length", "id", "counter"):
            for key in filter(arrays.__contains__, HINTS[role]):
                if (found := _last_rows(role, np.asarray(arrays[key]), rows)) is not None:
                    if role == "counter":  # It could also count the hours of a day.
                        alone = found & ~either(rows, self.flagged, self.bounds)
                        reason = f"episodes that end only because `{key}` starts again"
                        self.findings.append(Finding(reason, int(alone.sum()), False))
                    self.bounds = either(rows, self.bounds, found)
                    self.used.add(key)
        if terminated is None:
            terminated = self._discontinued(arrays)
        self.done = None if terminated is None else done
        if terminated is None:
            terminated = either(rows, done) & ~either(rows, self.truncated)
        self.terminal = terminated
        self.flagged |= terminated

    def _any_of(self, arrays: Mapping[str, Any], keys: tuple[str, ...]) -> np.ndarray | None:
        flags = [assembly.per_step(key, arrays[key], bool) for key in keys if key in arrays]
        return either(self._rows, *flags) if flags else None

    def _discontinued(self, arrays: Mapping[str, Any]) -> np.ndarray | None:
        """The zeros of a bootstrapping mask, if they all lie on ends that other keys mark."""
        ends = either(self._rows, self.flagged, self.bounds)
        ends[-1:] = True
        for key in filter(arrays.__contains__, HINTS["continues"]):
            values = np.asarray(arrays[key])
            if values.size == self._rows and values.dtype.kind in "biuf":
                zeros = values.ravel() == 0
                if not (zeros & ~ends).any():
                    self.used.add(key)
                    return zeros
        return None


def either(rows: int, *flags: np.ndarray | None) -> np.ndarray:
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
    if not is_text and (values.dtype.kind not in "biuf" or not _are_whole(values)):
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


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(
        np.all(np.isfinite(values) & (values == values.round()))
    )
