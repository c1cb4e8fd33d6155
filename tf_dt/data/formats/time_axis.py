"""Tells `[time, environment, ...]` arrays from `[episode, time, ...]` ones."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tf_dt.data.formats import columns, end_marks
from tf_dt.data.source import Finding
from tf_dt.errors import InputError
from tf_dt.ops.canonical import is_numeric

TIME_AXIS = "time_axis"
"""The key of a number that settles it."""

VALID = ("valid", "valids", "filled", "attention_mask", "mask", "masks")
"""Keys of an array that is 0 on padding."""

_LAYOUTS = ("[time, environment]", "[episode, time]")
_COMPARED = 64  # Rows along each axis, and features.
_MUCH_SMOOTHER = 4


def find_time_axis(
    arrays: Mapping[str, np.ndarray],
    grid: tuple[int, int],
    observed: Sequence[str],
    upcoming: Sequence[str],
    lengths: np.ndarray | None,
) -> tuple[int, list[Finding]]:
    """0 or 1, with a finding if nothing proves it.

    Args:
        grid: The sizes of the first two axes.
        observed, upcoming: The keys of the observations and of the next observations.
        lengths: Those of the episodes, if they are given.
    """
    if TIME_AXIS in arrays:
        if arrays[TIME_AXIS].tolist() not in (0, 1):
            raise InputError(f"'{TIME_AXIS}' should be 0 or 1.")
        return int(arrays[TIME_AXIS]), []
    for holds in _proofs(arrays, grid, observed, upcoming, lengths):
        if holds[0] != holds[1]:
            return int(holds[1]), []
    flags = [arrays[key] for key in columns.FLAG_KEYS.intersection(arrays)]
    steps = _step_sizes(_corner(arrays, observed))
    longer, smoother = int(grid[1] > grid[0]), int(steps[1] < steps[0])
    # Episodes of one policy can be closer to each other than a step is to the next.
    if max(steps) > _MUCH_SMOOTHER * min(steps) and (smoother == longer or smoother == 1):
        axis, reason = smoother, "observations change least along that time axis"
    elif not flags and not max(steps) > _MUCH_SMOOTHER * min(steps):
        axis, reason = 1, "no key marks the ends of episodes"
    else:
        raise InputError(
            f"the arrays start with {list(grid)}, which may be {' or '.join(_LAYOUTS)}. Add "
            f"`{TIME_AXIS}`, which is 0 for the first and 1 for the second."
        )
    kind = f"files read as {_LAYOUTS[axis]}, since {reason} (add `{TIME_AXIS}` to settle it)"
    return axis, [Finding(kind, 1, dropped=False)]


def _proofs(
    arrays: Mapping[str, np.ndarray],
    grid: tuple[int, int],
    observed: Sequence[str],
    upcoming: Sequence[str],
    lengths: np.ndarray | None,
) -> Iterator[Sequence[bool]]:
    """Whether each axis has a property that only time should have, the surest first."""
    yield grid[1] == 1 or ("pos" in arrays and "full" in arrays), False
    yield [arrays[observed[0]].shape[axis : axis + 1] == (grid[axis] + 1,) for axis in (0, 1)]
    for key in sorted(columns.FLAG_KEYS.intersection(arrays)):
        yield [arrays[key].shape == (size,) for size in grid[::-1]]
    if lengths is not None:
        yield [lengths.shape == (size,) for size in grid[::-1]]
    if upcoming and min(grid) > 1:
        now, after = _corner(arrays, observed), _corner(arrays, upcoming)
        if now.shape == after.shape:
            pairs = (now[1:], after[:-1]), (now[:, 1:], after[:, :-1])
            yield [bool(np.isclose(*pair).all(axis=2).mean() > 0.5) for pair in pairs]
    for keys, edge in (
        (end_marks.HINTS["first"], 0),
        ((*columns.FLAG_KEYS, *end_marks.HINTS["last"]), -1),
    ):
        marks = [arrays[key] for key in keys if key in arrays]
        if marks := [mark.reshape(grid) > 0 for mark in marks if mark.size == grid[0] * grid[1]]:
            flagged = np.any(marks, axis=0)
            yield [bool(flagged.take(edge, axis).all()) for axis in (0, 1)]
    for key in VALID:
        if key in arrays and arrays[key].shape == grid:  # Padding comes last.
            mask = (arrays[key] > 0).astype(np.int8)
            yield [bool((np.diff(mask, axis=axis) <= 0).all()) for axis in (0, 1)]


def _corner(arrays: Mapping[str, np.ndarray], keys: Sequence[str]) -> np.ndarray:
    """A sample of these arrays, as `[rows, rows, features]`."""
    parts = [arrays[key][:_COMPARED, :_COMPARED] for key in keys if is_numeric(arrays[key])]
    parts = [part.reshape(*part.shape[:2], -1) for part in parts]
    thinned = [part[:, :, :: part.shape[2] // _COMPARED + 1] for part in parts]
    return np.nan_to_num(np.concatenate(thinned, axis=2).astype(np.float64), posinf=0, neginf=0)


def _step_sizes(corner: np.ndarray) -> list[float]:
    """The mean square of the difference between neighbours along each axis, feature by feature."""
    scaled = corner / np.maximum(corner.std(axis=(0, 1)), 1e-12)
    changes = (np.diff(scaled, axis=axis) for axis in (0, 1))
    return [float(np.mean(change**2)) if change.size else np.inf for change in changes]
