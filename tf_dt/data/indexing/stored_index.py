"""Finds a source's index beside its data or in the cache, and otherwise makes it."""

import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tf_dt.data.formats import open_source
from tf_dt.data.formats.failures import blame
from tf_dt.data.indexing.index import Index, join
from tf_dt.data.indexing.index_file import read_index, write_index
from tf_dt.data.indexing.scanning import index_shards
from tf_dt.data.source import Shard
from tf_dt.errors import InputError
from tf_dt.runtime import storage

FILE_NAME = "tf_dt.index"

_CHECKSUM_BYTES = 4  # A TFRecord file ends with the checksum of its last record.


def cache_folder() -> Path:
    return Path(os.environ.get("TF_DT_CACHE") or "~/.cache/tf_dt").expanduser()


def store_index(folder: str | os.PathLike[str]) -> None:
    """Indexes the RLDS in `folder` and leaves the index there, for any machine that reads it.

    It reads the shards back, so that the index cannot differ from a reader's.
    """
    reopen = functools.partial(open_source, os.fspath(folder))
    shards = reopen()
    index = _complete(shards, {}, reopen)
    if not index.faults:  # Their messages name this folder, which may be about to move.
        write_index(f"{os.fspath(folder)}/{FILE_NAME}", index, _describe_content(shards))


def open_and_index(source: Any, **options: Any) -> tuple[list[Shard], Index]:
    """The shards of `open_source(source, **options)`, and their index."""
    reopen = functools.partial(open_source, source, **options)
    shards = reopen()
    if not all(shard.files for shard in shards):
        return shards, _complete(shards, {}, None)
    as_written = not (
        options.get("observation_keys") or options.get("fields") or options.get("spaces")
    )
    beside = dict(_beside_the_data(shards)) if as_written else {}
    if sum(map(len, beside)) == len(shards):
        return shards, _complete(shards, beside, None)
    key = _describe(shards, _local_or_remote_status, [shard.name for shard in shards], options)
    cached = str(cache_folder() / f"{key[:32]}.index")
    if (index := read_index(cached, key, len(shards))) is None:
        index = _complete(shards, beside, reopen)
        with contextlib.suppress(OSError, InputError):  # Without a cache, loading is only slower.
            write_index(cached, index, key)
    return shards, index


def _complete(
    shards: Sequence[Shard], known: dict[range, Index], reopen: Callable[[], list[Shard]] | None
) -> Index:
    """Joins the indexes that are `known` for ranges of shards with new ones of the others."""
    by_start = {numbers.start: index for numbers, index in known.items()}
    missing = sorted(set(range(len(shards))).difference(*known))
    scanned = index_shards([shards[number] for number in missing], reopen)
    with contextlib.closing(scanned):
        return join(
            (by_start[first] if first in by_start else next(scanned), first, shards[first].name)
            for first in sorted([*by_start, *missing])
        )


def _beside_the_data(shards: Sequence[Shard]) -> Iterator[tuple[range, Index]]:
    start = 0
    for folder, members in itertools.groupby(shards, lambda x: x.files[0].rpartition("/")[0]):
        together, path = list(members), f"{folder or '.'}/{FILE_NAME}"
        if storage.exists(path) and (
            index := read_index(path, _describe_content(together), len(together))
        ):
            yield range(start, start + len(together)), index
        start += len(together)


def _describe_content(shards: Sequence[Shard]) -> str:
    """What stays the same when a folder is copied."""
    return _describe(shards, _size_and_end, [shard.name.rpartition("/")[2] for shard in shards])


def _describe(shards: Sequence[Shard], status: Callable[[str], Any], *more: Any) -> str:
    lists = {id(shard.files): shard.files for shard in shards}.values()
    files = list(dict.fromkeys(file for each in lists for file in each))

    def each(file: str) -> Any:
        with blame(file):
            return status(file)

    if storage.is_remote(files[0]):
        with ThreadPoolExecutor(32) as threads:  # Each answer of a bucket takes a while.
            statuses = list(threads.map(each, files))
    else:
        statuses = list(map(each, files))
    return hashlib.sha256(repr((statuses, more)).encode()).hexdigest()


def _size_and_end(file: str) -> tuple[int, bytes]:
    import tensorflow as tf

    with tf.io.gfile.GFile(file, "rb") as stored:
        stored.seek(max(0, (size := stored.size()) - _CHECKSUM_BYTES))
        return size, stored.read()


def _local_or_remote_status(file: str) -> tuple[Any, ...]:
    if storage.is_remote(file):
        import tensorflow as tf

        remote = tf.io.gfile.stat(file)
        return file, remote.length, remote.mtime_nsec
    path = Path(file).resolve()
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
