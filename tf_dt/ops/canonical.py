"""The one form of an observation, so that a model sees the same from a file and an environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_dt.errors import InputError
from tf_dt.spaces import as_text
from tf_dt.specs import SMALLEST_FRAME_SIDE, ArraySpec, map_observation, observation_items

_MOST_CHANNELS = 4


def canonical(observation: Any) -> Any:
    """Rows of observations as an array or a flat dict of them.

    Images become uint8 `[rows, height, width, channels]`, and text `[rows]` of `str`. All else is
    float32, or float64 where the type holds more than float32 does. Those wait for
    `DataSpec.offsets` before they are cast.
    """
    parts = map_observation(
        lambda part: part if hasattr(part, "encoded") else np.asarray(part), flatten(observation)
    )
    if isinstance(parts, dict):
        parts = {key: parts[key] for key in sorted(parts) if is_readable(parts[key])}
    arrays = observation_items(parts).values()
    if not arrays or not all(map(is_readable, arrays)):
        raise InputError("the observations hold no arrays of numbers, no images and no text.")
    return map_observation(_canonical_part, parts)


def flatten(nest: Any) -> Any:
    """Nested dicts and tuples as one dict with `/`-joined keys. Anything else is returned as is."""
    if isinstance(nest, tuple) and not all(isinstance(item, str) for item in nest):
        nest = dict(enumerate(nest))
    if not isinstance(nest, Mapping):
        return nest
    flat = {}
    for key, value in nest.items():
        if isinstance(value, np.ndarray):  # The usual case, and much quicker to tell.
            flat[str(key)] = value
        elif isinstance(inner := flatten(value), dict):
            flat.update({f"{key}/{name}": leaf for name, leaf in inner.items()})
        else:
            flat[str(key)] = inner
    return flat


def is_numeric(part: Any) -> bool:
    return part.dtype.kind in "biuf"


def is_text(part: Any) -> bool:
    """One string for each row."""
    if part.dtype.kind not in "USO" or tuple(part.shape[1:]) not in ((), (1,)) or not part.shape:
        return False
    return part.dtype.kind != "O" or all(isinstance(x, str | bytes) for x in part[:1].flat)


def is_readable(part: Any) -> bool:
    return is_numeric(part) or is_text(part)


def _canonical_part(part: Any) -> Any:
    if not isinstance(part, np.ndarray):  # Frames that are still encoded.
        return part
    if not is_numeric(part):
        return as_text(part).reshape(len(part))
    if part.dtype == np.uint8:
        if part.ndim == 3 and min(part.shape[1:]) >= SMALLEST_FRAME_SIDE:
            part = part[..., None]
        elif part.ndim == 4 and part.shape[1] <= _MOST_CHANNELS < min(part.shape[2:]):
            part = np.moveaxis(part, 1, -1)
    if part.dtype == np.uint8 and ArraySpec.of(part.shape[1:], part.dtype).is_image:
        return np.ascontiguousarray(part)
    exact = np.can_cast(part.dtype, np.float32)
    return np.ascontiguousarray(part, np.float32 if exact else np.float64)
