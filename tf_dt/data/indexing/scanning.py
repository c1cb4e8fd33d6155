"""Indexes many shards, on all cores once that is worth the start of a process for each."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Iterator, Sequence

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from tf_dt.data.indexing.index import Index
from tf_dt.data.indexing.measure import index_shard
from tf_dt.data.source import Shard
from tf_dt.errors import InputError
from tf_dt.runtime.progress import progress

SECONDS_ALONE = 5
"""How long this process works alone. Workers start if at least three times as much is left."""

_HELD_BY_ALL_WORKERS = 4 << 30

_shards_of_this_worker: dict[str, Shard] = {}


def index_shards(
    shards: Sequence[Shard], reopen: Callable[[], list[Shard]] | None
) -> Generator[Index, None, None]:
    """The index of each shard, in order.

    Args:
        reopen: Finds these shards again in another process. None for data in memory.
    """
    each = _each(shards, reopen)
    with contextlib.closing(each):
        yield from progress("Indexing", "shard", each, total=len(shards), leave=False)


def _each(
    shards: Sequence[Shard], reopen: Callable[[], list[Shard]] | None
) -> Generator[Index, None, None]:
    held = max((shard.held_bytes for shard in shards), default=0)
    cores = min(joblib.cpu_count(), _HELD_BY_ALL_WORKERS // max(held, 1))
    start = time.monotonic()
    for done, shard in enumerate(shards):
        spent, left = time.monotonic() - start, len(shards) - done
        worthwhile = spent >= SECONDS_ALONE and spent * left >= 3 * SECONDS_ALONE * done
        if reopen and worthwhile and min(cores, left) > 1:
            yield from _in_workers(shards[done:], reopen, min(cores, left))
            return
        yield index_shard(shard)


def _in_workers(
    shards: Sequence[Shard], reopen: Callable[[], list[Shard]], workers: int
) -> Iterator[Index]:
    # Unlike `joblib.Parallel`'s, these workers end with the job. They need no accelerator.
    quiet = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
    pool = ProcessPoolExecutor(workers, env=quiet)
    try:
        task = functools.partial(_index_by_name, reopen)
        chunk = max(1, len(shards) // (16 * workers))
        yield from pool.map(task, [shard.name for shard in shards], chunksize=chunk)
    finally:
        pool.shutdown(kill_workers=True)


def _index_by_name(reopen: Callable[[], list[Shard]], name: str) -> Index:
    if not _shards_of_this_worker:
        _shards_of_this_worker.update({shard.name: shard for shard in reopen()})
    if name not in _shards_of_this_worker:
        raise InputError(f"{name} changed while it was indexed. Load it again.")
    return index_shard(_shards_of_this_worker[name])
