"""The features of the RLDS that we write, and an episode as a record of them."""

import dataclasses
import functools
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.formats import tfds_features, tfrecords
from tf_dt.data.formats.rlds_parser import HAS_FINAL_OBSERVATION, TASK, nested
from tf_dt.data.formats.tfds_features import Feature
from tf_dt.data.source import EncodedFrames, Episode, encode_png
from tf_dt.errors import InputError
from tf_dt.specs import ArraySpec, Task, observation_items

_PNG_CHANNELS = (1, 3, 4)
_VALUES_AT_ONCE = 1 << 16  # As Python numbers they take eight times the memory.
_FLAGS = {"discount": "float32", **dict.fromkeys(["is_first", "is_last", "is_terminal"], "bool")}
_STANDARD = {"observation", "action", "reward", *_FLAGS}


@dataclass(frozen=True)
class Layout:
    """The step features that all episodes of a data set share, apart from the flags."""

    features: tuple[Feature, ...]

    @classmethod
    def of(cls, episode: Episode) -> "Layout":
        for name in episode.extras:
            if name.partition("/")[0] in _STANDARD:
                raise InputError(f"An extra cannot be called '{name}', as RLDS has that field.")
        columns = _columns(episode)
        return _layout(
            tuple((name, x.shape[1:], _type_name(x.dtype)) for name, x in columns.items())
        )

    @functools.cached_property
    def has_float64(self) -> bool:
        return any(feature.dtype == "float64" for feature in self.features)

    def admit(self, episode: Episode) -> "Layout":
        """The layout that also holds `episode`, for which float32 may have to become float64."""
        other = Layout.of(episode)
        if other == self:
            return self
        mine, theirs = self._description(), other._description()
        for name in sorted(mine | theirs):
            if mine.get(name) != theirs.get(name):
                raise InputError(
                    f"An episode of {episode.task.name} has {theirs.get(name, f'no {name}')}, but "
                    f"the first has {mine.get(name, f'no {name}')}. Write them to separate folders."
                )
        pairs = zip(self.features, other.features, strict=True)
        return Layout(tuple(new if new.dtype == "float64" else old for old, new in pairs))

    def serialize(self, episode: Episode) -> bytes:
        """The record that TFDS would write, built from whole arrays instead of step by step."""
        example, columns, rows = tf.train.Example(), _columns(episode), len(episode) + 1
        size = 0
        for feature in self.features:
            stored = example.features.feature[f"steps/{feature.key}"]
            size += _fill(stored, feature, columns[feature.key], rows)
            if size + 8 * rows > tfrecords.MAX_RECORD_BYTES:
                raise InputError(
                    f"An episode of {episode.task.name} with {len(episode):,} steps takes more "
                    "than the 2 GB that a record of RLDS holds. Cut it into shorter episodes."
                )
        final = all(len(x) == rows for x in observation_items(episode.observation).values())
        rest = _flags_and_task(len(episode), episode.terminal, final, episode.task)
        return example.SerializeToString(deterministic=True) + rest  # Messages join end to end.

    def widen(self, record: bytes, before: "Layout") -> bytes:
        """A record that was written before some feature had to become float64."""
        example = tf.train.Example.FromString(record)
        for feature in set(self.features) - set(before.features):
            stored = example.features.feature[f"steps/{feature.key}"]
            column = np.reshape(stored.float_list.value, (-1, *feature.shape))
            _fill(stored, feature, column, len(column))
        return example.SerializeToString(deterministic=True)

    def declaration(self) -> dict[str, Any]:
        """The content of `features.json`."""
        step = {feature.key: feature for feature in self.features}
        parts = {"observation": nested("observation", step)}
        parts |= {key: x for key, x in step.items() if key.partition("/")[0] != "observation"}
        parts |= {name: Feature(name, (), dtype) for name, dtype in _FLAGS.items()}
        whole = {TASK: "string", HAS_FINAL_OBSERVATION: "bool"}
        return tfds_features.declare(parts, {key: Feature(key, (), x) for key, x in whole.items()})

    def _description(self) -> dict[str, str]:
        return {
            f.key: f"{f.key} {ArraySpec(f.shape, f.dtype.replace('float64', 'float32'))}"
            for f in self.features
        }


def _columns(episode: Episode) -> dict[str, Any]:
    extras = {name: np.asarray(episode.extras[name]) for name in sorted(episode.extras)}
    steps = {"action": episode.action, "reward": episode.reward}
    return observation_items(episode.observation) | steps | extras


@functools.lru_cache(maxsize=64)
def _type_name(dtype: np.dtype) -> str:
    return "string" if dtype.kind == "U" else dtype.name


@functools.lru_cache(maxsize=16)
def _layout(columns: tuple[tuple[str, tuple[int, ...], str], ...]) -> Layout:
    def encoding(shape: tuple[int, ...], dtype: str) -> str:
        if dtype == "uint8" and ArraySpec.of(shape, dtype).is_image:
            return "image" if len(shape) == 3 and shape[-1] in _PNG_CHANNELS else "zlib"
        return "bytes" if dtype == "float64" else "none"  # A list of floats holds only float32.

    return Layout(tuple(Feature(key, s, d, encoding(s, d)) for key, s, d in columns))


def _fill(stored: tf.train.Feature, feature: Feature, column: Any, rows: int) -> int:
    """Stores `column`, and zeros for a closing step that it lacks. Returns about the bytes used."""
    if feature.dtype == "string":
        texts = [text.encode(errors="replace") for text in column.tolist()]
        stored.bytes_list.value.extend(texts + [b""] * (rows - len(texts)))
        return sum(map(len, texts)) + 4 * rows
    if feature.encoding == "none":
        values = (stored.float_list if column.dtype.kind == "f" else stored.int64_list).value
        flat = column.ravel() if column.dtype.kind != "b" else column.ravel().view(np.uint8)
        for start in range(0, len(flat), _VALUES_AT_ONCE):
            values.extend(flat[start : start + _VALUES_AT_ONCE].tolist())
        values.extend([0] * ((rows - len(column)) * feature.values_per_row))
        return flat.nbytes

    def encode(row: np.ndarray) -> bytes:
        if feature.is_frame:
            return encode_png(row)
        raw = np.asarray(row, feature.dtype).tobytes()
        return zlib.compress(raw, level=1) if feature.encoding == "zlib" else raw

    strings = list(column.encoded if isinstance(column, EncodedFrames) else map(encode, column))
    if len(strings) < rows:
        strings.append(encode(np.zeros(feature.shape, feature.dtype)))
    stored.bytes_list.value.extend(strings)
    return sum(map(len, strings)) + 4 * rows


@functools.lru_cache(maxsize=64)
def _flags_and_task(steps: int, terminal: bool, final_observation: bool, task: Task) -> bytes:
    example, index = tf.train.Example(), np.arange(steps + 1)
    stored = example.features.feature
    for name, column in {
        "discount": index < steps - terminal,
        "is_first": index == 0,
        "is_last": index == steps,
        "is_terminal": (index == steps) & terminal,
    }.items():
        feature = Feature(name, (), _FLAGS[name])
        _fill(stored[f"steps/{name}"], feature, column.astype(feature.dtype), steps + 1)
    stored[HAS_FINAL_OBSERVATION].int64_list.value.append(int(final_observation))
    stored[TASK].bytes_list.value.append(json.dumps(dataclasses.asdict(task)).encode())
    return example.SerializeToString(deterministic=True)
