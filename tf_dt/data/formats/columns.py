"""Finds the arrays of a table of steps under their usual names, and lists the keys left over."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly, end_marks
from tf_dt.data.formats.failures import missing_key
from tf_dt.errors import unknown
from tf_dt.ops.canonical import flatten, is_readable
from tf_dt.specs import map_observation

_SPELLINGS = {
    "observations": ("observation", "obs", "states"),
    "actions": ("action", "acts"),
    "rewards": ("reward", "rews"),
    "next_observations": ("next_observation", "next_obs", "new_obs", "next_states"),
}
BESIDE = "observation/"
FLAG_KEYS = frozenset(key for keys in end_marks.FLAGS.values() for key in keys)
HINT_KEYS = frozenset(key for keys in end_marks.HINTS.values() for key in keys)


@dataclass(frozen=True)
class Table:
    """Arrays with one row a step, which are only sliced and so may stay in an HDF5 file.

    Attributes:
        observations, actions, next_observations: Each an array or a flat dict of them.
        rewards: None for demonstrations that have none.
        marks: The arrays that may say where episodes end, by key.
        extras: The further arrays that were asked for, and under `BESIDE` the instructions and
            masks that belong in the observation.
        unread: The keys that are none of the above, or a mark.
    """

    observations: Any
    actions: Any
    rewards: Any = None
    next_observations: Any = None
    marks: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unread: frozenset[str] = frozenset()

    def __len__(self) -> int:
        counted = self.actions if self.rewards is None else self.rewards
        shape = getattr(next(iter(flatten({"": counted}).values())), "shape", ())
        return int(shape[0]) if shape else 0

    def arrays(self) -> dict[str, Any]:
        """All that must have a row for each step, by name."""
        columns = {name: getattr(self, name) for name in _SPELLINGS}
        flags = {key: self.marks[key] for key in self.marks if key in FLAG_KEYS}
        given = {name: column for name, column in columns.items() if column is not None}
        return flatten(given | flags | dict(self.extras))

    def in_order(self, order: np.ndarray) -> "Table":
        """The table with its rows rearranged, in memory."""

        def rearranged(array: Any) -> Any:
            per_step = array is not None and array.shape[:1] == order.shape
            return np.asarray(array)[order] if per_step else array

        names = (*_SPELLINGS, "marks", "extras")
        changes = {name: map_observation(rearranged, getattr(self, name)) for name in names}
        return dataclasses.replace(self, **changes)


def find_keys(keys: Iterable[str], extras: Sequence[str]) -> dict[str, Any]:
    """For each of a table's columns, its key or a dict of its parts' keys."""
    keys, found = list(keys), dict[str, Any]()
    for name, spellings in _SPELLINGS.items():
        for spelling in (name, *spellings):
            prefix = f"{spelling}/"
            parts = {key.removeprefix(prefix): key for key in keys if key.startswith(prefix)}
            if parts or spelling in keys:
                found[name] = parts or spelling
                break
        if name not in found and name in ("observations", "actions"):
            raise missing_key(name, keys)
    for name in extras:
        if name not in keys:
            raise unknown("field", name, keys)
    return found


def keys_of(columns: Mapping[str, Any]) -> set[str]:
    """All keys in what `find_keys` returned."""
    return set(flatten(columns).values())


def read_table(arrays: Mapping[str, Any], extras: Sequence[str]) -> Table:
    """`arrays` is flat, with nested keys joined by `/`. Arrays that are not needed stay unread."""
    found = find_keys(arrays, extras)
    columns = {
        name: map_observation(lambda key: as_array(arrays[key]), keys)
        for name, keys in found.items()
    }
    marks = {key: as_array(arrays[key]) for key in arrays if key in FLAG_KEYS}
    for key in HINT_KEYS.intersection(arrays):
        with contextlib.suppress(ValueError):  # Python objects, or rows of unequal length.
            hint = as_array(arrays[key])
            if 0 < len(hint.shape or ()) <= 2 and hint.shape[1:] in ((), (1,)):
                marks[key] = hint
    text = {
        found[name][part]
        for name, column in columns.items()
        if isinstance(column, dict)
        for part, array in column.items()
        if not is_readable(array)
    }
    further = {name: as_array(arrays[name]) for name in extras}
    rows = len(Table(**columns))
    beside = {
        name: (key, array)
        for name, key in assembly.beside(key for key in arrays if key not in extras).items()
        if (array := as_array(arrays[key])).shape[:1] == (rows,) and is_readable(array)
    }
    further |= {BESIDE + name: array for name, (_, array) in beside.items()}
    read = {*keys_of(found), *extras, *(key for key, _ in beside.values())}
    unread = frozenset({*arrays} - read | text)
    return _checked(Table(**columns, marks=marks, extras=further, unread=unread))


def as_array(values: Any) -> Any:
    """Only an array in a file stays as it is."""
    return values if hasattr(values, "read_direct") else np.asarray(values)


def _checked(table: Table) -> Table:
    steps = len(table)
    limits.FILE_STEPS.check(steps)
    marks = {  # One flag for a whole file is that of its last step.
        key: mark if mark.shape else (np.arange(steps) == steps - 1) & bool(mark[()])
        for key, mark in table.marks.items()
    }
    table = dataclasses.replace(table, marks=marks)
    shapes = {name: array.shape or (0,) for name, array in table.arrays().items()}
    if {shape[0] for shape in shapes.values()} != {steps}:
        raise assembly.unequal_lengths({name: shape[0] for name, shape in shapes.items()})
    for shape in [*shapes.values(), *(mark.shape for mark in marks.values())]:
        limits.check_shape(shape)
    if marks and all(shape[1:2] == (1,) for shape in shapes.values()):
        return _without_environment_axis(table)
    return table


def _without_environment_axis(table: Table) -> Table:
    """Stable-Baselines3 stores `[steps, environments, ...]`, even for one environment."""

    def squeezed(array: Any) -> Any:
        # One uint8 plane is a frame with its channel first, which `canonical` knows.
        has_axis = array is not None and array.ndim > 2
        if not has_axis or (array.ndim, array.dtype) == (4, "u1"):
            return array
        return Converted(array, lambda rows: rows[:, 0])

    names = "observations", "next_observations", "extras"
    changes = {name: map_observation(squeezed, getattr(table, name)) for name in names}
    return dataclasses.replace(table, **changes)


class Converted:
    """An array whose rows pass through `convert`, and are read only when sliced."""

    def __init__(self, array: Any, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self._array, self._convert = array, convert
        self.dtype, self.shape = self[:0].dtype, (len(array), *self[:0].shape[1:])

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._convert(self._array[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:]
