"""Opens an HDF5 file from D4RL or d3rlpy as shards of about `ROWS_PER_SHARD` steps."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py

from tf_dt.data.formats import d3rlpy, flat
from tf_dt.data.source import Episode, Finding, Shard

ROWS_PER_SHARD = 50_000

# Holds a band of D4RL's compressed chunks, which would otherwise be inflated for every episode.
_CHUNK_CACHE_BYTES = 4 << 20

Reader = Callable[[h5py.File, str, range], Iterator[Episode | Finding]]


def open_file(path: Path) -> list[Shard]:
    read: Reader
    with h5py.File(path) as file:
        if "num_episodes" in file:
            read, unit, count = d3rlpy.read_episodes, "episodes", int(file["num_episodes"][()])
            stride = episodes_per_shard(count, d3rlpy.estimate_steps(file))
        else:
            read = d3rlpy.read_flat if "discrete_action" in file else flat.read_arrays
            unit, count, stride = "rows", len(flat.Table(**flat.find_columns(file))), ROWS_PER_SHARD
    return divide(path, unit, count, stride, functools.partial(_read, path, read), (path,))


def episodes_per_shard(episodes: int, steps: int) -> int:
    return max(1, ROWS_PER_SHARD * episodes // max(steps, 1))


def divide(
    path: Path,
    unit: str,
    count: int,
    stride: int,
    read: Callable[[range], Iterator[Episode | Finding]],
    files: tuple[Path, ...],
) -> list[Shard]:
    """A shard for every `stride` of the `count` rows or episodes in a random-access store."""
    return [
        Shard(
            f"{path} ({unit} from {start})" if count > stride else str(path),
            functools.partial(read, range(start, min(start + stride, count))),
            tuple(map(str, files)),
        )
        for start in range(0, max(count, 1), stride)
    ]


def _read(path: Path, read: Reader, part: range) -> Iterator[Episode | Finding]:
    with h5py.File(path, rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
        yield from read(file, path.stem, part)
