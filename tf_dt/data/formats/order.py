"""Checks that rows follow each other in time, and regroups those of parallel environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_dt.data.formats import end_marks
from tf_dt.data.source import Finding
from tf_dt.errors import InputError
from tf_dt.ops.canonical import is_numeric
from tf_dt.specs import map_observation, observation_items

_TOLERANCE = 1e-4  # Of a feature's own range, so that neither its unit nor its offset matters.
_MOST_ENVIRONMENTS = 128
_ROWS_COMPARED, _FEATURES_COMPARED, _FEWEST_PAIRS = 2048, 32, 30


def follows(seen: Any, upcoming: Any) -> np.ndarray:
    """For each row of `seen` but the first: is it what `upcoming` announced a row earlier?"""

    def agree(part: np.ndarray, after: np.ndarray) -> np.ndarray:
        if not is_numeric(part):  # Text is left out, and may change as it likes.
            return np.ones(len(part) - 1, bool)
        if part.shape[1:] != after.shape[1:]:
            shapes = f"{list(after.shape[1:])}, but the observations are {list(part.shape[1:])}"
            raise InputError(f"the next observations are {shapes}.")
        now, announced = part[1:], after[: len(part) - 1]
        same = now == announced
        if part.dtype.kind == after.dtype.kind == "f" and not same.all():
            finite = np.where(np.isfinite(part), part, np.nan)
            spread = np.nan_to_num(np.fmax.reduce(finite) - np.fmin.reduce(finite))
            rounding = 2 * max(np.finfo(part.dtype).eps, np.finfo(after.dtype).eps)
            same = np.isclose(now, announced, rounding, _TOLERANCE * spread, equal_nan=True)
        return np.all(same, axis=tuple(range(1, same.ndim)))

    if isinstance(seen, Mapping) and (not isinstance(upcoming, Mapping) or {*seen} - {*upcoming}):
        raise InputError("the next observations do not have the keys of the observations.")
    return np.all(list(observation_items(map_observation(agree, seen, upcoming)).values()), axis=0)


def count_breaks(continuous: np.ndarray) -> Finding:
    """`continuous` is what `follows` says of the pairs of rows inside episodes."""
    breaks = int(np.count_nonzero(~continuous))
    if breaks > max(len(continuous) / 2, 2):
        raise _shuffled(
            f"{breaks:,} of {len(continuous):,} next observations are not the following row's "
            "observation"
        )
    return Finding("steps whose next observation is not the following one", breaks, False)


def regrouping(marks: Mapping[str, Any], rows: int) -> np.ndarray | None:
    """The order that puts each episode's rows together, if ids show that they alternate."""
    ids = _numbered(marks, "environment", rows)
    if np.any(np.diff(ids) < 0):
        return np.argsort(ids, kind="stable")
    ids = _numbered(marks, "id", rows)
    if np.all(np.diff(ids) >= 0):
        return None
    flagged, order = end_marks.Marks(marks, rows).flagged, np.argsort(ids, kind="stable")
    if np.count_nonzero((np.diff(ids) != 0) & ~flagged[:-1]) <= rows / 4:
        return None
    early = np.count_nonzero(flagged[order][:-1] & (np.diff(ids[order]) == 0))
    if early > flagged.sum() / 2:
        raise _shuffled("the end flags are not on the last rows of their episode ids")
    return order


def environment_ends(marks: Mapping[str, Any], rows: int) -> np.ndarray:
    """Flags the rows after which those of another environment follow."""
    return np.diff(_numbered(marks, "environment", rows), append=-1) != 0


def resumed_episodes(marks: Mapping[str, Any], flagged: np.ndarray) -> Finding:
    """Ids that return after a long gap may be those of another run, so they are not joined."""
    ids = _numbered(marks, "id", len(flagged))
    lasts = np.flatnonzero(np.diff(ids, append=-1))
    lasts = lasts[np.argsort(ids[lasts], kind="stable")]
    resumed = (np.diff(ids[lasts]) == 0) & ~flagged[lasts[:-1]]
    reason = "episodes without an end flag whose id returns later: interleaved? (add `env_id`)"
    return Finding(reason, int(resumed.sum()), False)


def _numbered(marks: Mapping[str, Any], role: str, rows: int) -> np.ndarray:
    """For each row, the first row with its id of that role. Empty without such ids."""
    for key in filter(marks.__contains__, end_marks.HINTS[role]):
        values = np.asarray(marks[key]).ravel()
        if len(values) == rows > 1 and (is_numeric(values) or isinstance(values[0], str | bytes)):
            _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
            return first[inverse]
    return np.zeros(0, int)


def interleaving(observation: Any, lengths: np.ndarray) -> Finding:
    """Notices rows that are far from their neighbours, yet close to those a fixed number away."""
    parts = [
        part[:_ROWS_COMPARED].reshape(min(len(part), _ROWS_COMPARED), -1)
        for part in observation_items(observation).values()
        if is_numeric(part)
    ] or [np.zeros((1, 1))]
    rows = np.hstack([part[:, :: part.shape[1] // _FEATURES_COMPARED + 1] for part in parts])
    rows = np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0)
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    rows = (rows - rows[:1]) / np.ptp(rows, axis=0)
    episode = np.repeat(np.arange(len(lengths)), lengths)[: len(rows)]
    distances = []  # By lag, where that of unrelated rows is 2.
    if rows.size:
        rows /= rows.std(axis=0)
        for lag in range(1, _MOST_ENVIRONMENTS + 1):
            pairs = np.flatnonzero(episode[lag:] == episode[:-lag])
            if len(pairs) < _FEWEST_PAIRS:
                break
            distances.append(np.mean((rows[pairs + lag] - rows[pairs]) ** 2))
            if distances[0] < 0.2:
                break
    close = np.flatnonzero(np.less(distances, np.divide(distances[:1], 4)))
    period = close[0] + 1 if len(close) else 0
    # Periodic motion also returns to where it was, but by degrees.
    abrupt = period > 1 and max(distances[: period - 1]) < 4 * min(distances[: period - 1])
    return Finding(
        f"files whose rows seem interleaved from {period} environments, as each is much closer "
        f"to the row {period} later than to the next (add an `env_id` array)",
        int(abrupt),
        False,
    )


def _shuffled(evidence: str) -> InputError:
    return InputError(
        f"the rows look like shuffled transitions, or interleaved environments: {evidence}. Use "
        "the episodic form of the data, with its steps in the order that they were recorded. For "
        "interleaved environments, add an `env_id` array."
    )
