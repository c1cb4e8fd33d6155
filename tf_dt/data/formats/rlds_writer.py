"""Writes episodes as an RLDS data set that TFDS reads. docs/formats.md has the layout."""

import dataclasses
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tf_dt.data.formats import fields, rlds_steps
from tf_dt.data.source import EncodedFrames, Episode, encode_png
from tf_dt.errors import InputError
from tf_dt.runtime.folders import new_folder
from tf_dt.specs import ArraySpec, describe_observation, map_observation, observation_items

SHARD_BYTES = 24 << 20

_DATASET_NAME = "tf_dt_episodes"
_PNG_CHANNELS = (1, 3, 4)


def write_rlds(episodes: Iterable[Episode], out: str | os.PathLike[str]) -> None:
    """Streams `episodes` into the new folder `out`, which appears only once it is complete."""
    with new_folder(out) as folder:
        checked = (fields.checked(episode) for episode in episodes if len(episode))
        first = next(checked, None)
        if first is None:
            raise InputError(f"There are no episodes to write to {out}.")
        layout = _Layout.of(first)
        records = map(layout.serialize, itertools.chain([first], checked))
        tfds.folder_dataset.write_metadata(
            data_dir=folder,
            features=layout.features(),
            split_infos=[_write_shards(records, folder)],
            check_data=False,
            description="Episodes in RLDS format, written by tf_dt.",
            metadata=tfds.core.MetadataDict({rlds_steps.FORMAT_KEY: 1}),
        )


def _write_shards(records: Iterator[bytes], folder: Path) -> tfds.core.SplitInfo:
    lengths: list[int] = []
    total_bytes = 0
    for opening_record in records:
        count = size = 0
        with tf.io.TFRecordWriter(str(folder / str(len(lengths)))) as writer:
            for record in itertools.chain([opening_record], records):
                writer.write(record)
                count, size = count + 1, size + len(record)
                if size >= SHARD_BYTES:
                    break
        lengths.append(count)
        total_bytes += size
    for index in range(len(lengths)):  # A shard's name holds the number of shards.
        name = f"{_DATASET_NAME}-train.tfrecord-{index:05d}-of-{len(lengths):05d}"
        (folder / str(index)).rename(folder / name)
    return tfds.core.SplitInfo("train", shard_lengths=lengths, num_bytes=total_bytes)


@dataclasses.dataclass(frozen=True)
class _Layout:
    """The shapes that all episodes of a data set share."""

    observation: Any
    action: ArraySpec

    @classmethod
    def of(cls, episode: Episode) -> "_Layout":
        return cls(
            map_observation(
                lambda part: ArraySpec.of(part.shape[1:], part.dtype), episode.observation
            ),
            ArraySpec(episode.action.shape[1:], str(episode.action.dtype)),
        )

    def __str__(self) -> str:
        return f"observations {describe_observation(self.observation)} and actions {self.action}"

    def features(self) -> tfds.features.FeaturesDict:
        step = {
            "observation": map_observation(_feature, self.observation),
            "action": _feature(self.action),
            **dict.fromkeys(["reward", "discount"], np.float32),
            **dict.fromkeys(["is_first", "is_last", "is_terminal"], np.bool_),
        }
        return tfds.features.FeaturesDict(
            {
                "steps": tfds.features.Dataset(step),
                rlds_steps.TASK: tfds.features.Text(),
                rlds_steps.HAS_FINAL_OBSERVATION: np.bool_,
            }
        )

    def serialize(self, episode: Episode) -> bytes:
        """The record that TFDS would write, built from whole arrays instead of step by step."""
        if (layout := _Layout.of(episode)) != self:
            raise InputError(
                f"An episode of {episode.task.name} has {layout}, but the first has {self}. "
                "Write them to separate folders."
            )
        parts = observation_items(episode.observation)
        index = np.arange(len(episode) + 1)
        is_last = index == len(episode)
        columns = parts | {
            "action": episode.action,
            "reward": episode.reward,
            "discount": (index < len(episode) - episode.terminal).astype(np.float32),
            "is_first": index == 0,
            "is_last": is_last,
            "is_terminal": is_last & episode.terminal,
        }
        example = tf.train.Example()
        stored = example.features.feature
        for name, column in columns.items():
            _fill(stored[f"steps/{name}"], column, len(index))
        has_final_observation = all(len(part) > len(episode) for part in parts.values())
        stored[rlds_steps.HAS_FINAL_OBSERVATION].int64_list.value.append(int(has_final_observation))
        task = json.dumps(dataclasses.asdict(episode.task))
        stored[rlds_steps.TASK].bytes_list.value.append(task.encode())
        return example.SerializeToString(deterministic=True)


def _feature(spec: ArraySpec) -> tfds.features.FeatureConnector:
    dtype = np.dtype(spec.dtype).type
    if spec.is_image and spec.shape[-1] in _PNG_CHANNELS:
        return tfds.features.Image(shape=spec.shape, dtype=dtype)
    encoding = "zlib" if spec.is_image else "none"
    return tfds.features.Tensor(shape=spec.shape, dtype=dtype, encoding=encoding)


def _fill(feature: tf.train.Feature, column: Any, rows: int) -> None:
    """Stores `column`, with a row of zeros for the closing step if it has none."""
    zeros = np.zeros((rows - len(column), *column.shape[1:]), column.dtype)
    if column.dtype == np.uint8:
        frames = column.encoded if isinstance(column, EncodedFrames) else map(_encode, column)
        feature.bytes_list.value.extend([*frames, *map(_encode, zeros)])
    elif column.dtype == np.float32:
        feature.float_list.value.extend(np.append(column, zeros).tolist())
    else:
        feature.int64_list.value.extend(np.append(column, zeros).astype(np.int64).tolist())


def _encode(frame: np.ndarray) -> bytes:
    if frame.shape[-1] in _PNG_CHANNELS:
        return encode_png(frame)
    return zlib.compress(frame.tobytes(), level=1)
