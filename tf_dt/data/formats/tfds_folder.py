"""Prepared TFDS folders of RLDS episodes, read shard by shard with their images still encoded."""

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tf_dt.data.formats import fields, rlds_steps, tfrecords
from tf_dt.data.source import Episode, Finding, Shard
from tf_dt.errors import InputError, unknown

_METADATA_FILES = ("dataset_info.json", "features.json", "metadata.json")

Parser = Callable[[tf.Tensor], dict[str, Any]]


def open_folder(folder: Path, split: str | None) -> list[Shard]:
    metadata = [folder / name for name in _METADATA_FILES if (folder / name).is_file()]
    info = _read_info(folder, metadata)
    parse = _make_parser(info.features)
    convention = rlds_steps.convention_for(info.name, info.config_name or "")
    shards = []
    for part in _file_instructions(info, split):
        path = Path(part.filename)
        if not path.is_file():
            raise InputError(f"{path.name} does not exist, though dataset_info.json lists it.")
        wanted = range(part.examples_in_shard)[part.skip :][: part.take if part.take >= 0 else None]
        whole = len(wanted) == part.examples_in_shard
        name = str(path) if whole else f"{path} (episodes {wanted.start} to {wanted.stop - 1})"
        read = functools.partial(_read, path, part.examples_in_shard, wanted, parse, convention)
        shards.append(Shard(name, read, tuple(map(str, [path, *metadata]))))
    return shards


def _read_info(folder: Path, metadata: list[Path]) -> tfds.core.DatasetInfo:
    stored = {path.name: json.loads(path.read_bytes()) for path in metadata}
    version = stored.get("metadata.json", {}).get(rlds_steps.FORMAT_KEY, 0)
    if version > rlds_steps.FORMAT_VERSION:
        raise InputError(
            f"was written in format version {version}, and this tf_dt reads up to "
            f"{rlds_steps.FORMAT_VERSION}. Upgrade tf_dt."
        )
    _refuse_custom_features([stored["dataset_info.json"], stored.get("features.json")])
    # With an existing folder, TFDS does not look for the data set in its bucket.
    info = tfds.builder_from_directory(folder).info
    if info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise InputError(
            f"is stored as {info.file_format.value}. Prepare it with file_format='tfrecord'."
        )
    return info


def _refuse_custom_features(node: Any) -> None:
    """TFDS would import whatever module a feature's class name mentions."""
    items = node.items() if isinstance(node, dict) else enumerate(node or ())
    for key, value in items:
        if isinstance(value, dict | list):
            _refuse_custom_features(value)
        elif key == "json":
            _refuse_custom_features(json.loads(value))
        elif key in ("type", "pythonClassName", "python_class_name"):
            module = str(value).rpartition(".")[0]
            if module and not module.startswith("tensorflow_datasets.core.features."):
                raise InputError(
                    f"refused the feature class '{value}', because importing it would run code. "
                    "Load the data set with TFDS yourself and pass the tf.data.Dataset."
                )


def _file_instructions(info: tfds.core.DatasetInfo, split: str | None) -> list[Any]:
    if split is None and info.name.startswith("rlu_atari_checkpoints"):
        splits = sorted(info.splits)
    else:
        splits = (split or "train").replace(" ", "").split("+")
    for name in (expression.partition("[")[0] for expression in splits):
        if name not in info.splits:
            raise unknown("split", name, info.splits)
    return [part for expression in splits for part in info.splits[expression].file_instructions]


def _make_parser(features: tfds.features.FeaturesDict) -> Parser:
    """Parses a record into an episode whose steps are `[rows, ...]` arrays and encoded frames."""
    stored = _children(features)
    if not isinstance(stored.get("steps"), tfds.features.Sequence):
        raise InputError(
            f"is not RLDS: its records have {sorted(stored)} and no sequence of 'steps'. "
            "If they are transitions, use the episodic form of the data."
        )
    step = _children(stored["steps"].feature)
    fields.require(step, "observation", "action", "reward")
    used = (*rlds_steps.STEP_FIELDS, "clipped_reward")
    step = _arrays_only({key: step[key] for key in used if key in step})
    others = {key: stored[key] for key in rlds_steps.EPISODE_FIELDS if key in stored}
    # A Sequence is stored just as a Dataset is, but decodes all its steps at once.
    steps = tfds.features.Sequence(tf.nest.map_structure(_frames_as_bytes, step))
    episode = tfds.features.FeaturesDict({"steps": steps, **others})
    deserialize = tf.function(
        lambda record: episode.deserialize_example(record),
        input_signature=[tf.TensorSpec([], tf.string)],
        autograph=False,
    )

    def parse(record: tf.Tensor) -> dict[str, Any]:
        parsed = tf.nest.map_structure(lambda tensor: tensor.numpy(), deserialize(record))
        return parsed | {"steps": tf.nest.map_structure(_wrap_frames, step, parsed["steps"])}

    return parse


def _children(feature: Any) -> dict[str, Any]:
    return dict(feature.items()) if isinstance(feature, tfds.features.FeaturesDict) else {}


def _arrays_only(features: dict[str, Any]) -> dict[str, Any]:
    """The features as nested dicts, without text and without those that vary in shape."""
    kept = {}
    for key, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            if inner := _arrays_only(_children(feature)):
                kept[key] = inner
        elif _is_frame(feature) or _is_fixed_array(feature):
            kept[key] = feature
    return kept


def _is_frame(feature: Any) -> bool:
    return isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8


def _is_fixed_array(feature: Any) -> bool:
    info = feature.get_tensor_info()
    if isinstance(info, dict):
        return False
    return np.dtype(info.np_dtype).kind in "biuf" and None not in info.shape


def _frames_as_bytes(feature: Any) -> Any:
    """Unlike `tfds.decode.SkipDecoding`, this does not loop over the frames."""
    return tfds.features.Tensor(shape=(), dtype=np.str_) if _is_frame(feature) else feature


def _wrap_frames(feature: Any, rows: np.ndarray) -> Any:
    return fields.encoded_frames(rows.tolist()) if _is_frame(feature) else rows


def _read(
    path: Path, listed: int, wanted: range, parse: Parser, convention: rlds_steps.Convention
) -> Iterator[Episode | Finding]:
    count = 0
    for count, record in enumerate(tfrecords.read(path), start=1):
        if count - 1 in wanted:
            yield from convention(parse(record))
        if count == wanted.stop < listed:
            return
    if count != listed:
        raise InputError(
            f"holds {count} episodes where dataset_info.json lists {listed}. "
            "It is truncated, or belongs to another data set."
        )
