"""Assembles an `Episode` from observations, actions and rewards, however they were stored."""

import dataclasses
import functools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tf_dt.data.formats.failures import missing_key
from tf_dt.data.source import EncodedFrames, Episode, Finding, decode_image
from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical, flatten, is_numeric, is_text
from tf_dt.spaces import Part, Path, as_text
from tf_dt.specs import (
    ACTION_MASK,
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

_BESIDE = re.compile(
    r"action_masks?|(natural_)?(language_)?instructions?|(natural_)?language_embedding|mission"
)
_KEY = operator.attrgetter("key")
_space = functools.lru_cache(maxsize=16)(ActionSpec.of)


def make_episode(observation: Any, action: Any, reward: Any, terminal: Any, task: Task) -> Episode:
    """An episode from `[steps, ...]` arrays or nests of them. Observations may have a row more.

    Choices in the action are indices from 0, and so are labelled categories in the observation.
    """
    action, space = _action(action)
    if space and (not task.action or any(part.labels for part in space.parts)):
        task = dataclasses.replace(task, action=space)
    episode = Episode(
        canonical(observation),
        action,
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


def beside(keys: Iterable[str]) -> dict[str, str]:
    """Of the keys of a step, those that belong in its observation, by their names there."""
    return {ACTION_MASK if "mask" in key else key: key for key in keys if _BESIDE.fullmatch(key)}


def with_parts(observation: Any, parts: Mapping[str, Any]) -> Any:
    """An observation with further parts. One array becomes the part `observation`."""
    if not parts:
        return observation
    own = observation if isinstance(observation, Mapping) else {"observation": observation}
    return dict(sorted((canonical(parts) | dict(own)).items()))


def note_jpeg(episode: Episode) -> Episode:
    """Records in the episode's task whether any of its frames are stored as JPEG."""
    jpeg = any(
        isinstance(part, EncodedFrames) and part.encoded[0].startswith(JPEG_SIGNATURE)
        for part in observation_items(episode.observation).values()
        if len(part)
    )
    return dataclasses.replace(episode, task=dataclasses.replace(episode.task, jpeg=jpeg))


def encoded_frames(encoded: Sequence[bytes]) -> EncodedFrames | np.ndarray:
    """Images with the shape that the first one really has. Those of over 8 bits are decoded now."""
    if not len(encoded):
        return EncodedFrames(encoded, ())
    if (first := decode_image(encoded[0])).dtype == np.uint8:
        return EncodedFrames(encoded, first.shape)
    return np.stack([decode_image(frame) for frame in encoded])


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


def _action(action: Any) -> tuple[np.ndarray, ActionSpec | None]:
    """`[steps]` int64 or `[steps, size]` float32, and its parts unless it is a plain action.

    A dict's parts are joined in key order.
    """
    arrays = {path: np.asarray(x) for path, x in _leaves(action, ())}
    parts = []
    for path, array in arrays.items():
        if is_numeric(array):
            parts.append(
                Part(path, "number" if array.dtype.kind == "f" else "integer", array.shape[1:])
            )
        elif is_text(array):  # `load_episodes` joins the labels of all blocks.
            labels, arrays[path] = np.unique(as_text(array).ravel(), return_inverse=True)
            parts.append(dataclasses.replace(Part.labelled("", labels.tolist()), path=path))
        else:
            raise InputError(f"{Part(path, 'number').name('action')} is neither numbers nor text.")
    if not parts:
        raise InputError("the actions are empty.")
    space = _space(*parts)
    joined = np.hstack(
        [arrays[x.path].reshape(len(arrays[x.path]), x.size) for x in sorted(parts, key=_KEY)]
    )
    is_plain = not (parts[0].path or parts[0].labels) and (
        space.discrete or parts[0].kind == "number"
    )
    rows = (
        per_step("actions", joined, np.int64)
        if space.discrete
        else joined.astype(np.float32, copy=False)
    )
    return rows, None if is_plain else space


def _leaves(nested: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(nested, Mapping):
        for key, child in nested.items():
            yield from _leaves(child, (*path, *str(key).split("/")))
    elif isinstance(nested, tuple):
        for place, child in enumerate(nested):
            yield from _leaves(child, (*path, place))
    else:
        yield path, nested
