"""How a model reads each part of a data set's observation: as declared, or as its values show."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tf_dt.data.indexing.index import Index
from tf_dt.data.indexing.statistics import Moments
from tf_dt.errors import InputError
from tf_dt.spaces import Part
from tf_dt.specs import (
    ACTION_MASK,
    SMALLEST_FRAME_SIDE,
    ActionSpec,
    ArraySpec,
    ObservationSpec,
    StoredFrames,
    Task,
    from_observation_items,
    observation_items,
)

MOST_CATEGORIES = 1 << 20
"""Of one part, over all its entries."""

MOST_GUESSED_STATES, MOST_GUESSED_SYMBOLS, MOST_GUESSED_ONE_HOTS = 4096, 32, 1 << 16
MOST_WORDS, LONGEST_TEXT, SPARE_WORDS = 20_000, 128, 4

_WHOLE = "observation", "observation/observation"


def observation_space(index: Index, tasks: Sequence[Task]) -> ObservationSpec:
    declared = declared_observations(tasks)
    stored = observation_items(index.observation).items()
    return from_observation_items(
        {key: _read(key, x, declared.get(key), index) for key, x in stored}
    )


def declared_observations(tasks: Sequence[Task]) -> dict[str, Part]:
    """By the names of `observation_items`."""
    declared: dict[str, Part] = {}
    for task in tasks:
        for part in task.spaces:
            if (other := declared.setdefault(name := part.name("observation"), part)) != part:
                raise InputError(
                    f"In {task.name}, {name} is {part}, but in other data it is {other}. Declare "
                    "one space for all of it, with `spaces` or `--space`."
                )
    return declared


def is_masked(index: Index, action: ActionSpec) -> bool:
    mask = index.moments.get(f"observation/{ACTION_MASK}")
    if mask is None or not action.choices:
        return False
    assert isinstance(index.observation, dict)
    shape, options = index.observation[ACTION_MASK].shape, sum(action.choices)
    if shape != (options,) or mask.fraction.any() or mask.low.min() < 0 or mask.high.max() > 1:
        raise InputError(
            f"{ACTION_MASK} should have a 0 or a 1 for each of {options} options of {action}, but "
            f"has {list(shape)} values from {mask.low.min():g} to {mask.high.max():g}."
        )
    return True


def _read(name: str, stored: ArraySpec, declared: Part | None, index: Index) -> ArraySpec:
    if stored.dtype == "string":
        counts = index.words[name]
        commonest = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_WORDS]
        length = min(index.longest_text[name] + SPARE_WORDS, LONGEST_TEXT)
        return ArraySpec((length,), "float32", words=tuple(sorted(commonest)))
    seen = index.moments.get(name)
    match declared and declared.kind:
        case "choice":
            assert declared and seen
            return _categories(name, stored, declared, seen)
        case "image":
            return _frames(stored, seen, declared=name) or stored
        case "number":
            return stored
    return _guessed_categories(name, stored, index) or _frames(stored, seen) or stored


def _categories(name: str, stored: ArraySpec, part: Part, seen: Moments) -> ArraySpec:
    if not part.counts:
        low, high = int(seen.low.min()), int(seen.high.max())
        part = dataclasses.replace(part, counts=(high - low + 1,), starts=(low,))
    part = dataclasses.replace(part, shape=stored.shape)
    if (total := int(part.each(part.counts).sum()) + max(map(abs, part.starts))) > MOST_CATEGORIES:
        raise InputError(
            f"{name} numbers its categories up to {total:,}, and the limit is {MOST_CATEGORIES:,}. "
            "Declare the list of the values that it takes, or declare it `continuous`."
        )
    return ArraySpec(stored.shape, "float32", part)


def _guessed_categories(name: str, stored: ArraySpec, index: Index) -> ArraySpec | None:
    """One whole number that is all of the state, or a grid of a few symbols."""
    size, seen = math.prod(stored.shape), index.moments.get(name)
    if name in index.highest_cell:
        low, high, fewest = 0, index.highest_cell[name], 2
    elif seen and not seen.fraction.any() and np.abs(seen.high).max() < MOST_CATEGORIES:
        low, high, fewest = int(seen.low.min()), int(seen.high.max()), 3
    else:
        return None
    is_state, is_grid = size == 1 and name in _WHOLE, sum(side > 1 for side in stored.shape) > 1
    most = MOST_GUESSED_STATES if is_state else MOST_GUESSED_SYMBOLS if is_grid else 0
    count = high - low + 1
    if not fewest <= count <= most or size * count > MOST_GUESSED_ONE_HOTS:
        return None
    return ArraySpec(stored.shape, "float32", Part.choice("", count, low, stored.shape), True)


def _frames(stored: ArraySpec, seen: Moments | None, declared: str = "") -> ArraySpec | None:
    """None unless it holds frames in another form than a model's."""
    shape, axes = stored.shape, _frame_axes(stored.shape)
    if declared and not axes:
        raise InputError(f"{declared} is {stored}, but an image has from 2 to 4 axes.")
    if not axes or (stored.is_image and axes == (0, 1, 2)):
        return None
    height, width = shape[axes[0]], shape[axes[1]]
    levels = _levels(seen) if seen else (0.0, 255.0)
    # A matrix that is not square may well be a window of features.
    plausible = min(height, width) >= SMALLEST_FRAME_SIDE and (len(shape) > 2 or height == width)
    if not (declared or (plausible and levels) or (len(shape) == 4 and stored.is_image)):
        return None
    if not levels:
        assert seen
        levels = float(seen.low.min()), float(seen.high.max())
    frames = StoredFrames(shape, stored.dtype, axes, *levels)
    return ArraySpec((height, width, math.prod(shape) // (height * width)), "uint8", frames=frames)


def _frame_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The height, the width and then the others, of a frame or of a stack of them."""
    if len(shape) in (2, 3, 4):
        first, height, width = (0, *shape)[-3:]
        channels_first = first < min(height, width) and (
            first < SMALLEST_FRAME_SIDE or height == width
        )
        start = len(shape) - (2 if channels_first else 3)
        if len(shape) == 4 and shape[2] < min(shape[:2]) and shape[3] < min(shape[:2]):
            start = 0
        return (start, start + 1, *(x for x in range(len(shape)) if x not in (start, start + 1)))
    return ()


def _levels(seen: Moments) -> tuple[float, float] | None:
    """The usual range of pixels that holds these values."""
    low, high = seen.low.min(), seen.high.max()
    usual = [(0.0, 1.0), (-1.0, 1.0)] + [(0.0, 255.0)] * (not np.any(seen.fraction))
    return next((ends for ends in usual if ends[0] <= low and high <= ends[1]), None)
