"""Arrays of `[time, environment, ...]` or `[episode, time, ...]`, laid end to end as flat arrays.

A lane is the steps of one environment or episode.
"""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly, columns, end_marks
from tf_dt.data.formats.time_axis import TIME_AXIS, VALID, find_time_axis
from tf_dt.data.source import Finding
from tf_dt.errors import InputError
from tf_dt.ops.canonical import is_numeric

_LENGTHS = ("lengths", "length", *end_marks.HINTS["length"])
_RING = ("pos", "full")


def applies(arrays: Mapping[str, Any], extras: Sequence[str]) -> bool:
    return _grid(arrays, columns.find_keys(arrays, extras)) is not None


def end_to_end(
    arrays: Mapping[str, Any], extras: Sequence[str]
) -> tuple[Mapping[str, Any], list[Finding]]:
    """Flat arrays without padding, and what was noticed. Flat arrays are returned as they are."""
    found = columns.find_keys(arrays, extras)
    if (grid := _grid(arrays, found)) is None:
        return arrays, []
    loaded = _load(arrays, {*columns.keys_of(found), *extras})
    observed = sorted(columns.keys_of({"": found["observations"]}))
    upcoming = sorted(columns.keys_of({"": found.get("next_observations", {})}))
    lengths = next((loaded.pop(key) for key in _LENGTHS if key in loaded), None)
    axis, findings = find_time_axis(loaded, grid, observed, upcoming, lengths)
    loaded.pop(TIME_AXIS, None)
    times = _oldest_first(loaded, grid[axis])
    shape = grid[::-1] if axis == 0 else grid
    lanes = {}
    for key, array in loaded.items():
        lane = array.swapaxes(0, 1) if axis == 0 and array.ndim > 1 else array
        if key in observed and lane.shape[:2] == (shape[0], shape[1] + 1):
            if not upcoming:
                lanes["next_observations" + "".join(key.partition("/")[1:])] = lane[:, 1:][:, times]
            lane = lane[:, :-1]
        if lane.shape[:2] == shape:
            lanes[key] = lane[:, times]
        elif key in columns.FLAG_KEYS and lane.shape == shape[:1]:  # One flag for each episode.
            lanes[key] = lane[:, None].repeat(shape[1], axis=1)
        elif key in columns.FLAG_KEYS or key in columns.keys_of(found) or key in extras:
            raise InputError(
                f"'{key}' is {list(array.shape)}, but should start with {list(grid)}, as the "
                "other arrays do."
            )
    once = {key for key in columns.FLAG_KEYS & {*loaded} if loaded[key].ndim == 1}
    stepwise = {key: x for key, x in lanes.items() if key not in once}
    valid = _valid(stepwise, observed, columns.keys_of(found) - {*upcoming}, lengths)
    flat = {key: lanes[key][valid] for key in (*stepwise, *once)}
    lane_of_row = valid.nonzero()[0]
    last = np.diff(lane_of_row, append=-1) != 0
    flat |= {key: flat[key].astype(bool) & last for key in once}
    flat |= {"env_id": lane_of_row} if valid.any(axis=1).sum() > 1 else {}
    if not (columns.FLAG_KEYS.intersection(stepwise) or columns.HINT_KEYS.intersection(stepwise)):
        flat["is_last"] = last
    used = {*lanes, TIME_AXIS, *_RING, *_LENGTHS}
    padding = math.prod(grid) - int(valid.sum())
    findings.append(Finding("rows of padding", padding, dropped=True))
    return {key: np.zeros(0) for key in arrays if key not in used} | flat, findings


def _grid(arrays: Mapping[str, Any], found: Mapping[str, Any]) -> tuple[int, int] | None:
    """The sizes of the first two axes, if both count steps."""

    @functools.cache  # An archive loads an array to tell its shape.
    def shape_of(column: str) -> tuple[int, ...]:
        return np.shape(arrays[min(columns.keys_of({"": found[column]}))])

    if "rewards" in found:
        grid = shape_of("rewards")
    elif marks := sorted((columns.FLAG_KEYS | columns.HINT_KEYS).intersection(arrays)):
        grid = np.shape(arrays[next((x for x in marks if x in columns.FLAG_KEYS), marks[0])])
        if len(grid) == 1 and len(shape_of("actions")) > 2 and marks[0] in _LENGTHS:
            grid = shape_of("actions")[:2]
    else:
        grid = shape_of("actions")[:2] if len(shape_of("observations")) > 2 else ()
    if len(grid) < 2 or grid[2:] not in ((), (1,)) or shape_of("actions")[:2] != grid[:2]:
        return None
    extra = np.subtract([*shape_of("observations"), -1, -1][:2], grid[:2]).tolist()
    fits = extra in ([0, 0], [0, 1], [1, 0])
    if fits and grid[1] == 1 and not all(key in arrays for key in _RING):
        # One environment's rows are flat arrays already, unless its buffer was never filled.
        first = arrays[min(columns.keys_of({"": found["observations"]}))]
        fits = len(shape_of("observations")) > 2 and extra == [0, 0] and not np.any(first[-1:])
    return (grid[0], grid[1]) if fits else None


def _load(arrays: Mapping[str, Any], needed: set[str]) -> dict[str, np.ndarray]:
    loaded, size = {}, 0
    hints = {*columns.HINT_KEYS, *_LENGTHS, *VALID, *_RING, TIME_AXIS}
    hints |= {*assembly.beside(arrays).values()}
    for key in arrays:
        if key in needed or key in columns.FLAG_KEYS:
            array = columns.as_array(arrays[key])
            size += math.prod(array.shape) * array.dtype.itemsize
            limits.LOADED_BYTES.check(size)
            loaded[key] = np.asarray(array)
        elif key in hints:
            with contextlib.suppress(ValueError):  # Python objects.
                loaded[key] = np.asarray(arrays[key])
    return loaded


def _oldest_first(loaded: Mapping[str, np.ndarray], steps: int) -> slice | np.ndarray:
    """Stable-Baselines3's buffer is a ring, which is written at `pos` and may not be `full`."""
    if not all(key in loaded for key in _RING):
        return slice(None)
    position, full = (int(loaded[key]) for key in _RING)
    return np.roll(np.arange(steps), -position) if full else slice(position)


def _valid(
    lanes: dict[str, np.ndarray], observed: list[str], values: set[str], lengths: np.ndarray | None
) -> np.ndarray:
    """`[lanes, time]`, false on padding. A mask that says so is taken out of `lanes`."""
    shape = lanes[observed[0]].shape[:2]
    time, flagged = np.arange(shape[1]), np.zeros(shape, bool)
    for key in columns.FLAG_KEYS.intersection(lanes):
        flagged |= lanes[key].reshape(shape) > 0
    if lengths is not None:
        if lengths.shape != shape[:1] or lengths.min() < 0 or lengths.max() > shape[1]:
            raise InputError(f"the lengths should be {shape[0]} numbers of at most {shape[1]}.")
        return time < lengths[:, None]
    for key in filter(lanes.__contains__, VALID):
        if lanes[key].size == flagged.size:
            mask = lanes[key].reshape(shape) > 0
            # A mask for bootstrapping is also zero on the step that ends an episode.
            bootstraps = key.startswith("mask") and flagged.any() and not (flagged & mask).any()
            if not bootstraps and np.array_equal(mask, time < mask.sum(axis=1, keepdims=True)):
                del lanes[key]
                return mask

    def rows(keys: Any) -> list[np.ndarray]:
        return [lanes[key].reshape(*shape, -1) for key in keys if is_numeric(lanes[key])]

    blank = np.all([((x == 0) | (x != x)).all(axis=2) for x in rows(values)], axis=0)
    frozen = np.all([(x == np.roll(x, 1, axis=1)).all(axis=2) for x in rows(observed)], axis=0)
    ended = np.roll(flagged, 1, axis=1) & (time > 0)
    # State 0, action 0 and no reward can be a real step, unless it follows an end.
    telling = sum(x.shape[2] for x in rows(observed) if x.dtype.kind == "f" or x.shape[2] > 16) > 1
    unpaid = np.all([(x == 0).all(axis=2) for x in rows({"rewards", "reward"} & values)], axis=0)
    frozen = (frozen | np.roll(frozen, -1, axis=1)) & unpaid & (time > 0)
    padding = _to_the_end(blank) if telling else _after(ended, _to_the_end(blank))
    return ~(padding | _after(ended, _to_the_end(frozen)))


def _to_the_end(flags: np.ndarray) -> np.ndarray:
    return np.logical_and.accumulate(flags[:, ::-1], axis=1)[:, ::-1]


def _after(ended: np.ndarray, tail: np.ndarray) -> np.ndarray:
    return np.logical_or.accumulate(ended & tail, axis=1)
