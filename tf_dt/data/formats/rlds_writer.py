"""Writes episodes as an RLDS data set that TFDS reads. docs/rlds.md has the layout."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from tf_dt.data.formats import assembly, rlds_steps, tfds_folder
from tf_dt.data.formats.rlds_layout import Layout
from tf_dt.data.indexing.stored_index import store_index
from tf_dt.data.source import Episode
from tf_dt.errors import InputError
from tf_dt.runtime import storage

SHARD_BYTES = 24 << 20

_DATASET_NAME = "tf_dt_episodes"


class _Shard(NamedTuple):
    path: Path
    episodes: int
    layout: Layout


def write_rlds(episodes: Iterable[Episode], out: str | os.PathLike[str]) -> None:
    """Streams `episodes` into the new folder `out`, which appears only once it is complete."""
    version = 1

    def records() -> Iterator[tuple[Layout, bytes]]:
        nonlocal version
        layout = None
        for episode in map(assembly.checked, filter(len, episodes)):
            layout = layout.admit(episode) if layout else Layout.of(episode)
            # Readers of version 1 would round float64, and evaluate in the default environment.
            if layout.has_float64 or episode.task.environment_options:
                version = max(version, 2)
            # Those of version 2 would take choices for quantities, and leave out text.
            action, text = episode.task.action, any(x.dtype == "string" for x in layout.features)
            if episode.task.spaces or (action and action.parts) or text:
                version = 3
            yield layout, layout.serialize(episode)

    with storage.new_folder(out, marker=tfds_folder.INFO) as folder:
        shards = list(_write_shards(records(), folder))
        if not shards:
            raise InputError(f"There are no episodes to write to {out}.")
        layout = shards[-1].layout
        for index, shard in enumerate(shards):  # A shard's name holds the number of shards.
            path = folder / tfds_folder.file_name(_DATASET_NAME, "train", index, len(shards))
            if shard.layout == layout:
                shard.path.rename(path)
            else:
                stored = tf.data.TFRecordDataset(str(shard.path)).as_numpy_iterator()
                _write((layout.widen(record, shard.layout) for record in stored), path)
                shard.path.unlink()
        _write_metadata(folder, [shard.episodes for shard in shards], layout, version)
        store_index(folder)


def _write_shards(records: Iterator[tuple[Layout, bytes]], folder: Path) -> Iterator[_Shard]:
    paths = (folder / str(number) for number in itertools.count())
    for layout, pairs in itertools.groupby(records, key=lambda pair: pair[0]):
        alike = (record for _, record in pairs)
        for opening, path in zip(alike, paths, strict=False):
            yield _Shard(path, _write(itertools.chain([opening], alike), path, SHARD_BYTES), layout)


def _write(records: Iterable[bytes], path: Path, enough_bytes: float = float("inf")) -> int:
    count = size = 0
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
            count, size = count + 1, size + len(record)
            if size >= enough_bytes:
                break
    return count


def _write_metadata(folder: Path, lengths: list[int], layout: Layout, version: int) -> None:
    size = sum(path.stat().st_size for path in folder.iterdir())
    split = {"name": "train", "numBytes": str(size), "shardLengths": list(map(str, lengths))}
    info = {
        "name": _DATASET_NAME,
        "version": "1.0.0",
        "description": "Episodes in RLDS format, written by tf_dt.",
        "fileFormat": "tfrecord",
        "splits": [split | {"filepathTemplate": tfds_folder.FILE_NAME}],
    }
    for name, content in {
        tfds_folder.INFO: info,
        tfds_folder.FEATURES: layout.declaration(),
        tfds_folder.METADATA: {rlds_steps.FORMAT_KEY: version},
    }.items():
        (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
