"""What the numbers of an action or an observation stand for. All can be stored as JSON.

Episodes, windows and models hold an action as numbers: an index from 0 for each choice. Only
readers, policies and environments deal in its own form, with labels, dicts and tuples.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from tf_dt.errors import InputError

Path = tuple[str | int, ...]
"""The keys of dicts and the places in tuples that lead to one array of a nest."""

_MOST_LISTED = 8


@dataclass(frozen=True)
class Part:
    """One array of an action or an observation. Its path is empty if it is the whole of it.

    Attributes:
        kind: `integer` is for whole numbers that were not declared, and that the data decides on.
        counts, starts: The number of choices and the first, for each entry or once for all.
            Without counts, they are taken from the data.
        labels: The text or number that each choice stands for.
        low, high: The bounds of each number, if they are known.
    """

    path: Path
    kind: Literal["choice", "number", "integer", "image", "text"]
    shape: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = (0,)
    labels: tuple[str | int | float, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def labelled(cls, key: str, labels: Sequence[Any], shape: tuple[int, ...] = ()) -> "Part":
        """A choice among `labels`, which episodes hold as an index into them."""
        plain = tuple(np.asarray(labels).tolist())
        return cls((key,) * bool(key), "choice", shape, (len(plain),), labels=plain)

    @classmethod
    def choice(
        cls, key: str, count: int | None = None, start: int = 0, shape: tuple[int, ...] = ()
    ) -> "Part":
        return cls((key,) * bool(key), "choice", shape, (count,) if count else (), (start,))

    @classmethod
    def number(cls, key: str, shape: tuple[int, ...] = ()) -> "Part":
        return cls((key,) * bool(key), "number", shape)

    @property
    def key(self) -> str:
        return "/".join(map(str, self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_text_labels(self) -> bool:
        return any(isinstance(label, str) for label in self.labels[:1])

    def name(self, root: str) -> str:
        """As in `action` or `action/gear`."""
        return f"{root}/{self.key}" if self.path else root

    def each(self, values: Sequence[float]) -> np.ndarray:
        """`counts`, `starts` or a bound, with a value for each entry."""
        return np.broadcast_to(values, self.size)

    def encode(self, values: Any, name: str) -> np.ndarray:
        """`[rows, size]` indices or numbers. A value that is no choice is refused."""
        array = np.asarray(values)
        if array.ndim == 0 or array.size != len(array) * self.size:
            raise InputError(f"{name} should be {self}, but has the shape {list(array.shape[1:])}.")
        array = array.reshape(len(array), self.size)
        if self.labels and (self.has_text_labels or array.dtype.kind in "biuf"):
            return self._places(as_text(array) if self.has_text_labels else array, name)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} should be {self}, but is {array.ravel()[:1].tolist()}.")
        if self.kind == "number":
            return array.astype(np.float32)
        index = array - self.each(self.starts)
        wrong = (index % 1 != 0) | (index < 0) | (index >= self.each(self.counts or (np.inf,)))
        if wrong.any():
            raise InputError(f"{name} should be {self}, but is {array[wrong][0]}.")
        return index.astype(np.int64)

    def decode(self, columns: np.ndarray) -> np.ndarray:
        """Undoes `encode`."""
        if self.labels:
            columns = np.array(self.labels)[columns.astype(np.int64)]
        elif self.kind != "number":
            columns = (columns + self.each(self.starts)).astype(np.int32)
        return columns.reshape(len(columns), *self.shape)

    def _places(self, array: np.ndarray, name: str) -> np.ndarray:
        labels = np.array(self.labels)
        if array.dtype == np.float32:
            labels = labels.astype(np.float32)
        order = np.argsort(labels)
        places = order[np.searchsorted(labels[order], array).clip(max=len(order) - 1)]
        for value in array[labels[places] != array][:1].tolist():
            raise InputError(f"{name} should be {self}, but is {value!r}.")
        return places

    def __str__(self) -> str:
        shape = f"{list(self.shape)} × " * bool(self.shape)
        if self.labels:
            return f"{shape}one of {listed(self.labels)}"
        if self.kind != "choice":
            return f"{shape}{self.kind}"
        if not self.counts:
            return f"{shape}a whole number from {self.starts[0]}"
        ranges = zip(self.each(self.starts), self.each(self.counts), strict=True)
        texts = [f"{start} to {start + count - 1}" for start, count in ranges]
        return shape + texts[0] if len(set(texts)) == 1 else f"[{', '.join(texts)}]"


@dataclass(frozen=True)
class ActionSpec:
    """One of `size` choices if discrete; otherwise `size` numbers, each from `low` to `high`.

    Attributes:
        parts: What those stand for, unless that is one choice from 0 or one vector. Their columns
            lie side by side. If the action is `structured`, some columns are indices of choices.
    """

    size: int
    discrete: bool
    names: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    parts: tuple[Part, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, *parts: Part) -> "ActionSpec":
        """The parts are put in the order of their keys, in which readers join a dict's arrays."""
        parts = tuple(sorted(parts, key=lambda part: part.key))
        first, size = parts[0], sum(part.size for part in parts)
        if size == 1 and first.kind != "number":
            plain = first.counts and first == Part.choice("", first.counts[0])
            return cls(sum(first.counts), True, parts=() if plain else parts)
        low, high = (tuple(x.tolist()) for x in np.hstack([_bounds(part) for part in parts]))
        plain = not first.path and first.kind == "number" and len(first.shape) < 2
        return cls(size, False, low=low, high=high, parts=() if plain else parts)

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.discrete else (self.size,)

    @property
    def dtype(self) -> str:
        return "int32" if self.discrete else "float32"

    @property
    def structured(self) -> bool:
        """It has several choices, or both choices and numbers."""
        return not self.discrete and any(part.kind != "number" for part in self.parts)

    @property
    def column_counts(self) -> tuple[int, ...]:
        """For each column, the number of its choices, or 0 if it is continuous."""
        counts = [part.each(part.counts or (0,)) for part in self.leaves]
        return tuple(np.concatenate(counts).tolist())

    @property
    def choices(self) -> tuple[int, ...]:
        """The number of options in each choice."""
        return tuple(filter(None, self.column_counts))

    @property
    def numbers(self) -> int:
        """How many columns are continuous."""
        return self.column_counts.count(0)

    @property
    def features(self) -> int:
        """The size of an action with each choice one-hot."""
        return sum(self.choices) + self.numbers

    @property
    def is_complete(self) -> bool:
        """Nothing of it is left to be taken from the data."""
        counted = all(part.counts or part.kind == "number" for part in self.parts)
        return counted and bool(np.isfinite(self.low + self.high).all())

    @property
    def leaves(self) -> tuple[Part, ...]:
        """`parts`, or the one part of a plain action."""
        if self.parts or self.discrete:
            return self.parts or (Part.choice("", self.size),)
        return (replace(Part.number("", self.shape), low=self.low, high=self.high),)

    def columns(self) -> Iterator[tuple[Part, slice]]:
        start = 0
        for part in self.leaves:
            yield part, slice(start, start := start + part.size)

    def encode(self, action: Any) -> np.ndarray:
        """Rows of actions in their own form, as episodes hold them. Impossible ones are refused.

        For a dict or a tuple, one array with the parts side by side does as well.
        """
        side_by_side = not isinstance(action, Mapping | tuple) and bool(self.leaves[0].path)
        if side_by_side:
            action = Part.number("", (sum(x.size for x in self.leaves),)).encode(action, "action")
        columns = [
            part.encode(
                action[:, where] if side_by_side else pick(action, part.path),
                part.name("action"),
            )
            for part, where in self.columns()
        ]
        return np.hstack(columns).astype(self.dtype).reshape(-1, *self.shape)

    def decode(self, action: Any) -> Any:
        """Undoes `encode`: an array, or a dict or tuple of them, each with a row for an action."""
        if not self.parts:
            return action
        rows = np.reshape(action, (len(action), math.prod(self.shape)))
        return nest({part.path: part.decode(rows[:, where]) for part, where in self.columns()})

    def __str__(self) -> str:
        if not self.parts:
            return f"{self.size} {'discrete' if self.discrete else 'continuous'} actions"
        if not self.parts[0].path:
            return f"actions of {self.parts[0]}"
        return "actions of {" + ", ".join(f"{part.key}: {part}" for part in self.parts) + "}"


def nest(leaves: Mapping[Path, Any]) -> Any:
    """The dicts and tuples that these paths describe."""
    if () in leaves:
        return leaves[()]
    children = {
        step: nest({path[1:]: x for path, x in leaves.items() if path[0] == step})
        for step in sorted({path[0] for path in leaves})
    }
    return tuple(children.values()) if isinstance(next(iter(children)), int) else children


def pick(nested: Any, path: Path) -> Any:
    """One array of a nest. Files hold a tuple as a dict with the keys `0`, `1`, …."""
    try:
        for step in path:
            if isinstance(nested, Mapping):
                nested = {str(key): child for key, child in nested.items()}[str(step)]
            else:
                nested = nested[step]
    except (KeyError, IndexError, TypeError):
        raise InputError(
            f"Expected a dict or tuple with '{'/'.join(map(str, path))}' in it."
        ) from None
    return nested


def as_text(values: Any) -> np.ndarray:
    """An array of `str`, from one of text or of UTF-8 bytes."""
    array = np.asarray(values)
    if array.dtype.kind == "U":
        return array
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.flat]
    return np.array(texts, str).reshape(array.shape)


def listed(values: Sequence[Any]) -> str:
    return ", ".join(map(repr, values[:_MOST_LISTED])) + ", …" * (len(values) > _MOST_LISTED)


def _bounds(part: Part) -> np.ndarray:
    if part.kind == "number":
        return np.array([part.each(part.low or (-np.inf,)), part.each(part.high or (np.inf,))])
    return np.array([np.zeros(part.size), part.each(part.counts or (np.inf,)) - 1])
