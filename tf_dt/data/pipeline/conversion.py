"""Episodes that a graph cannot read where they are, converted once to RLDS in the cache."""

import hashlib
import json
import logging
from pathlib import Path

import numpy as np

from tf_dt.data.formats import open_source, rlds_writer
from tf_dt.data.indexing.stored_index import cache_folder
from tf_dt.data.pipeline.rows import IndexedEpisodes
from tf_dt.data.source import Records
from tf_dt.errors import InputError
from tf_dt.runtime.progress import progress

CACHE_VERSION = 1
"""Raise this whenever the same episodes would be written differently."""

log = logging.getLogger(__name__)


def as_records(episodes: IndexedEpisodes) -> tuple[np.ndarray, list[Records]]:
    """The episodes' table, with `shard` and `record` pointing into the files that are returned."""
    table = episodes.table.copy()
    files = [shard.records for shard in episodes.shards if shard.records]
    native = np.array([shard.records is not None for shard in episodes.shards])
    foreign = ~native[table["shard"]]
    table["shard"] = (np.cumsum(native) - 1)[table["shard"]]
    if foreign.any():
        folder = _converted(episodes.rows(foreign))
        (split,) = json.loads((folder / "dataset_info.json").read_bytes())["splits"]
        lengths = list(map(int, split["shardLengths"]))
        table["shard"][foreign] = len(files) + np.repeat(np.arange(len(lengths)), lengths)
        table["record"][foreign] = np.concatenate([np.arange(length) for length in lengths])
        shards = open_source(folder, fields=list(episodes.spec.extras))
        files += [shard.records for shard in shards if shard.records]
    return table, files


def _converted(episodes: IndexedEpisodes) -> Path:
    table, spec = episodes.table, episodes.spec
    delayed = np.array([task.delayed_rewards for task in episodes.index.tasks])[table["task"]]
    content = hashlib.sha256(
        repr((CACHE_VERSION, episodes.index.observation, spec.extras)).encode()
    )
    for column in (table["checksum"], table["steps"], table["final_observation"], delayed):
        content.update(column.tobytes())
    folder = cache_folder() / "converted" / content.hexdigest()[:32]
    if not folder.exists():
        log.info(
            "The data exceeds the memory budget. Converting it once, to stream from %s", folder
        )
        try:
            with progress("Converting", "episode", episodes, leave=False) as converting:
                rlds_writer.write_rlds(converting, folder)
        except InputError:
            if not folder.exists():  # Otherwise another worker was first.
                raise
    return folder
