"""Prepared TFDS folders of RLDS episodes, at any path that `tf.io.gfile` takes."""

import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tf_dt.data import limits
from tf_dt.data.formats import atari_logs, rlds_steps, tfrecords
from tf_dt.data.formats.failures import blame
from tf_dt.data.formats.rlds_parser import Batch, Parser
from tf_dt.data.formats.tfds_catalog import INFO
from tf_dt.data.formats.tfds_features import read_features
from tf_dt.data.source import Item, Shard, Unused
from tf_dt.errors import InputError, unknown
from tf_dt.runtime import storage
from tf_dt.specs import Task

FILE_NAME = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
FEATURES, METADATA = "features.json", "metadata.json"


class _File(NamedTuple):
    path: str
    listed: int
    wanted: range


def open_folder(
    folder: str | os.PathLike[str],
    split: str | None,
    observation_keys: Sequence[str] | None = None,
    extras: Sequence[str] = (),
) -> list[Shard]:
    folder = storage.location(folder)
    present = set(storage.children(folder))
    metadata = {name: f"{folder}/{name}" for name in (INFO, FEATURES, METADATA) if name in present}
    info, declaration = _read_metadata(metadata)
    step, episode = map(dict, read_features(declaration))
    name, config = info["name"], info.get("configName", "")
    if name.startswith("rlu_atari") and "clipped_reward" in step:
        step["unclipped_reward"], step["reward"] = step["reward"], step.pop("clipped_reward")
    parser = Parser.of(step, episode, observation_keys, extras)

    splits = {part["name"]: _files(folder, name, part) for part in info.get("splits", ())}
    files = _select(splits, split or _default_split(name, splits))
    limits.EPISODES.check(sum(len(file.wanted) for file in files))
    for file in files:
        shown = file.path.removeprefix(f"{folder}/")
        if shown not in present and not storage.exists(file.path):
            raise InputError(f"{shown} does not exist, though dataset_info.json lists it.")

    full_name, actions = f"{name}/{config}" if config else name, tuple[int, ...]()
    convention: rlds_steps.Convention
    if name.startswith("rlu_atari"):
        task = atari_logs.find_task(config)
        convention, actions = functools.partial(rlds_steps.atari, task), task.legal_actions
    elif name.startswith("d4rl_"):
        convention = functools.partial(rlds_steps.d4rl, full_name)
    else:
        every_file = [file for part in splits.values() for file in part]
        endings = functools.partial(_every_batch, every_file, parser.rewards_and_flags())
        convention = rlds_steps.Standard(Task(full_name, action=parser.action), endings)
    return [
        Shard(
            _describe(file),
            functools.partial(_read, file, parser, convention),
            (file.path, *metadata.values()),
            parser.records(file.path, "", actions),
        )
        for file in files
    ]


def _read_metadata(paths: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    stored = {name: json.loads(storage.read_bytes(path)) for name, path in paths.items()}
    version = stored.get(METADATA, {}).get(rlds_steps.FORMAT_KEY, 0)
    if version > rlds_steps.FORMAT_VERSION:
        raise InputError(
            f"was written in format version {version}, and this tf_dt reads up to "
            f"{rlds_steps.FORMAT_VERSION}. Upgrade tf_dt."
        )
    info = stored[INFO]
    if (file_format := info.get("fileFormat") or "tfrecord") != "tfrecord":
        raise InputError(f"is stored as {file_format}. Prepare it with file_format='tfrecord'.")
    if FEATURES not in stored:
        raise InputError("has no features.json, which says what its records hold. Copy it too.")
    return info, stored[FEATURES]


def file_name(dataset: str, split: str, index: int, count: int, template: str = FILE_NAME) -> str:
    """The name that TFDS gives to shard `index` of `count`."""
    values = {"DATASET": dataset, "SPLIT": split, "FILEFORMAT": "tfrecord"}
    values |= {"SHARD_INDEX": f"{index:05d}", "NUM_SHARDS": f"{count:05d}"}
    digits = max(5, len(str(count)))
    values["SHARD_X_OF_Y"] = f"{index:0{digits}d}-of-{count:05d}"
    for key, value in values.items():
        template = template.replace(f"{{{key}}}", value)
    if template.startswith("/") or ".." in template.split("/"):
        raise InputError(f"refused the shard '{template}', which is outside the data set's folder.")
    return template


def _files(folder: str, dataset: str, split: dict[str, Any]) -> list[_File]:
    lengths = [int(length) for length in split.get("shardLengths", ())]
    template = split.get("filepathTemplate", FILE_NAME)
    names = (
        file_name(dataset, split["name"], index, len(lengths), template)
        for index in range(len(lengths))
    )
    return [
        _File(f"{folder}/{name}", length, range(length))
        for name, length in zip(names, lengths, strict=True)
    ]


def _default_split(dataset: str, splits: dict[str, list[_File]]) -> str:
    return "+".join(sorted(splits)) if dataset.startswith("rlu_atari_checkpoints") else "train"


def _select(splits: dict[str, list[_File]], expressions: str) -> list[_File]:
    selected = []
    for expression in expressions.replace(" ", "").split("+"):
        name, sliced, _ = expression.partition("[")
        if name not in splits:
            raise unknown("split", name, splits)
        lengths = [file.listed for file in splits[name]]
        start, stop = _slice(expression, name, lengths) if sliced else (0, sum(lengths))
        for file in splits[name]:
            if wanted := file.wanted[max(start, 0) : max(stop, 0)]:
                selected.append(file._replace(wanted=wanted))
            start, stop = start - file.listed, stop - file.listed
    if not selected:
        raise InputError(f"the split '{expressions}' holds no episodes.")
    return selected


def _slice(expression: str, name: str, lengths: list[int]) -> tuple[int, int]:
    import tensorflow_datasets as tfds  # It takes seconds, so only slices pay for it.

    split = tfds.core.SplitInfo(name, shard_lengths=lengths, num_bytes=0)
    try:
        (part,) = tfds.core.ReadInstruction.from_spec(expression).to_absolute({name: split})
    except (ValueError, AssertionError) as error:
        raise InputError(f"cannot read the split '{expression}': {error}") from None
    return part.from_ or 0, sum(lengths) if part.to is None else part.to


def _describe(file: _File) -> str:
    if len(file.wanted) == file.listed:
        return file.path
    return f"{file.path} (episodes {file.wanted.start} to {file.wanted.stop - 1})"


def _batches(file: _File, parser: Parser) -> Iterator[Batch]:
    if (count := tfrecords.count(file.path)) != file.listed:
        raise InputError(
            f"holds {count} episodes where dataset_info.json lists {file.listed}. "
            "It is truncated, or belongs to another data set."
        )
    first = file.wanted.start
    for records in tfrecords.read(file.path, count, file.wanted) if count else ():
        yield parser.read(records, first)
        first += len(records)


def _every_batch(files: list[_File], parser: Parser) -> Iterator[Batch]:
    for file in files:
        if storage.exists(file.path):  # A split that is not asked for may be absent.
            with blame(file.path):
                yield from _batches(file, parser)


def _read(file: _File, parser: Parser, convention: rlds_steps.Convention) -> Iterator[Item]:
    yield Unused(parser.unused)
    for batch in _batches(file, parser):
        yield from rlds_steps.read(convention, batch)
