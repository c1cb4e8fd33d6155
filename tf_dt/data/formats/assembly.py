"""Assembles an `Episode` from observations, actions and rewards, however they were stored."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_dt.data.formats.failures import missing_key
from tf_dt.data.source import EncodedFrames, Episode, Finding, decode_image
from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical, flatten, is_numeric
from tf_dt.specs import (
    ActionSpec,
    ArraySpec,
    DataSpec,
    Task,
    map_observation,
    observation_items,
    standard_fields,
)

JPEG_SIGNATURE = b"\xff\xd8\xff"

STANDARD_FIELDS = frozenset(standard_fields(DataSpec(ArraySpec((), ""), ActionSpec(1, True))))

UNFLAGGED_END = Finding("episodes with no end flag, kept as truncated", 1, dropped=False)


def make_episode(observation: Any, action: Any, reward: Any, terminal: Any, task: Task) -> Episode:
    """An episode from `[steps, ...]` arrays or nests of them. Observations may have a row more."""
    episode = Episode(
        canonical(observation),
        _action(action),
        per_step("rewards", reward),
        bool(terminal),
        task,
    )
    steps = len(episode)
    rows = {name: len(part) for name, part in observation_items(episode.observation).items()}
    if len(episode.reward) != steps or set(rows.values()) not in ({steps}, {steps + 1}):
        raise unequal_lengths(rows | {"action": steps, "reward": len(episode.reward)})
    return episode


def checked(episode: Episode) -> Episode:
    """An episode that a user made, in the shapes that a reader gives."""
    parts = episode.observation, episode.action, episode.reward, episode.terminal, episode.task
    extras = canonical_extras(episode.extras, len(episode))
    return dataclasses.replace(make_episode(*parts), extras=extras)


def canonical_extras(extras: Mapping[str, Any], steps: int) -> dict[str, np.ndarray]:
    """Further arrays as float32, int32 or bool, without the row of a closing step."""
    arrays = {}
    for name, values in extras.items():
        array = np.asarray(values)
        if name in STANDARD_FIELDS:
            raise InputError(f"'{name}' is a field of every window, so no other may take its name.")
        if not is_numeric(array) or array.ndim == 0 or len(array) not in (steps, steps + 1):
            raise InputError(
                f"the field '{name}' is {array.dtype}{list(array.shape)}, but should be numbers "
                f"for each of {steps} steps."
            )
        dtype = {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int32")
        arrays[name] = array[:steps].astype(dtype, copy=False)
        if dtype == "int32" and np.any(arrays[name] != array[:steps]):
            raise InputError(f"the field '{name}' has integers beyond 32 bits. Make them smaller.")
    return arrays


def note_jpeg(episode: Episode) -> Episode:
    """Records in the episode's task whether any of its frames are stored as JPEG."""
    jpeg = any(
        isinstance(part, EncodedFrames) and part.encoded[0].startswith(JPEG_SIGNATURE)
        for part in observation_items(episode.observation).values()
        if len(part)
    )
    return dataclasses.replace(episode, task=dataclasses.replace(episode.task, jpeg=jpeg))


def encoded_frames(encoded: Sequence[bytes]) -> EncodedFrames:
    """PNG or JPEG frames, with the shape that the first one really has."""
    return EncodedFrames(encoded, decode_image(encoded[0]).shape if len(encoded) else ())


def take_rows(nest: Any, rows: slice) -> Any:
    return map_observation(lambda part: part[rows], flatten(nest))


def require(fields: Mapping[str, Any], *keys: str) -> list[Any]:
    for key in keys:
        if key not in fields:
            raise missing_key(key, fields)
    return [fields[key] for key in keys]


def per_step(name: str, values: Any, dtype: Any = np.float32) -> np.ndarray:
    """`[steps]` values, from `[steps]` or `[steps, 1]`."""
    array = np.asarray(values)
    if array.ndim == 0 or array.size != len(array) or not is_numeric(array):
        raise InputError(
            f"{name} are {array.dtype}{list(array.shape)}, but should be one number a step."
        )
    if dtype is bool and array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"{name} hold NaN, but should be 0 or 1 on each step.")
    return array.reshape(len(array)).astype(dtype, copy=False)


def unequal_lengths(rows: Mapping[str, int]) -> InputError:
    lengths = ", ".join(f"{name} has {count}" for name, count in rows.items())
    return InputError(f"arrays have unequal lengths: {lengths}. Each needs one row a step.")


def _action(action: Any) -> np.ndarray:
    """`[steps]` int64, or `[steps, size]` float32. A dict's parts are joined in key order."""
    parts = flatten({"action": action})
    arrays = [array for key in sorted(parts) if is_numeric(array := np.asarray(parts[key]))]
    if not arrays:
        raise InputError("the actions are not numbers.")
    joined = np.hstack([array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays])
    if joined.dtype.kind == "f":
        return joined.astype(np.float32, copy=False)
    if joined.shape[1] != 1:
        raise InputError(
            f"each action is {joined.shape[1]} integers. Number their combinations to get one "
            "discrete action, or store them as floats if they are continuous."
        )
    return per_step("actions", joined, np.int64)
