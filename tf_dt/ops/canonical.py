"""The one form of an observation, so that a model sees the same from a file and an environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_dt.errors import InputError
from tf_dt.specs import ArraySpec, map_observation, observation_items

_MOST_CHANNELS = 4
_SMALLEST_FRAME_SIDE = 32  # Smaller uint8 matrices are boards and grids, not pictures.


def canonical(observation: Any) -> Any:
    """Rows of observations as an array or a flat dict of them, with text left out.

    Images become uint8 `[rows, height, width, channels]`, and all else float32, or float64 where
    the type holds more than float32 does. Those wait for `DataSpec.offsets` before they are cast.
    """
    parts = map_observation(
        lambda part: part if hasattr(part, "encoded") else np.asarray(part), flatten(observation)
    )
    if isinstance(parts, dict):
        parts = {key: parts[key] for key in sorted(parts) if is_numeric(parts[key])}
    arrays = observation_items(parts).values()
    if not arrays or not all(map(is_numeric, arrays)):
        raise InputError("the observations hold no arrays of numbers and no images.")
    return map_observation(_canonical_part, parts)


def flatten(nest: Any) -> Any:
    """Nested dicts and tuples as one dict with `/`-joined keys. Anything else is returned as is."""
    if isinstance(nest, tuple):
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


def _canonical_part(part: Any) -> Any:
    if not isinstance(part, np.ndarray):  # Frames that are still encoded.
        return part
    if part.dtype == np.uint8:
        if part.ndim == 3 and min(part.shape[1:]) >= _SMALLEST_FRAME_SIDE:
            part = part[..., None]
        elif part.ndim == 4 and part.shape[1] <= _MOST_CHANNELS < min(part.shape[2:]):
            part = np.moveaxis(part, 1, -1)
    if part.dtype == np.uint8 and ArraySpec.of(part.shape[1:], part.dtype).is_image:
        return np.ascontiguousarray(part)
    exact = np.can_cast(part.dtype, np.float32)
    return np.ascontiguousarray(part, np.float32 if exact else np.float64)
