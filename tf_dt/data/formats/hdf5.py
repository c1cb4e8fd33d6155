"""Opens an HDF5 file from D4RL, d3rlpy or robomimic as shards of about `ROWS_PER_SHARD` steps."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import h5py

from tf_dt.data import limits
from tf_dt.data.formats import columns, d3rlpy, flat, lanes, robomimic
from tf_dt.data.formats.hdf5_links import array_names, checked_files
from tf_dt.data.formats.request import Request
from tf_dt.data.source import Item, Shard
from tf_dt.errors import InputError

ROWS_PER_SHARD = 50_000

# Holds a band of D4RL's compressed chunks, which would otherwise be inflated for every block.
_CHUNK_CACHE_BYTES = 4 << 20


def open_file(path: Path, request: Request) -> list[Shard]:
    files, extras = checked_files(path), request.extras
    with h5py.File(path) as file:
        if groups := robomimic.episode_groups(file, request.split):
            return _open_groups(file, files, groups, extras)
        request.refuse_split()
        if "num_episodes" in file:
            return _open_episodes(file, files, extras)
        if lanes.applies(_arrays(file), extras):
            return _open_whole(files, extras)
        table = _table(file, extras)
        rows, layout = len(table), flat.lay_out(table, path.stem)

    def read(part: range) -> Iterator[Item]:
        with h5py.File(path, rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            yield from flat.split(_table(file, extras), layout, part)

    stride = ROWS_PER_SHARD if layout.rearranged is None else rows
    return divide(path, "rows", rows, stride, read, files)


def episodes_per_shard(episodes: int, steps: int) -> int:
    limits.EPISODES.check(episodes)
    return max(1, ROWS_PER_SHARD * episodes // max(steps, 1))


def divide(
    path: Path,
    unit: str,
    count: int,
    stride: int,
    read: Callable[[range], Iterator[Item]],
    files: tuple[Path, ...],
) -> list[Shard]:
    """A shard for every `stride` of the `count` rows or episodes in a random-access store."""
    names = tuple(map(str, files))
    return [
        Shard(
            f"{path} ({unit} from {start})" if count > stride else str(path),
            functools.partial(read, range(start, min(start + stride, count))),
            names,
        )
        for start in range(0, max(count, 1), stride)
    ]


def _arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    return {name: file.get(name) for name in array_names(file)}


def _table(file: h5py.File, extras: Sequence[str]) -> columns.Table:
    table = columns.read_table(_arrays(file), extras)
    return d3rlpy.with_action_kind(table, file) if "discrete_action" in file else table


def _open_whole(files: tuple[Path, ...], extras: Sequence[str]) -> list[Shard]:
    def read() -> Iterator[Item]:
        with h5py.File(files[0]) as file:
            yield from flat.read_arrays(_arrays(file), files[0].stem, extras)

    size = sum(file.stat().st_size for file in files)
    return [Shard(str(files[0]), read, tuple(map(str, files)), held_bytes=size)]


def _open_groups(
    file: h5py.File, files: tuple[Path, ...], groups: list[str], extras: Sequence[str]
) -> list[Shard]:
    path, count = files[0], len(groups)
    stride = episodes_per_shard(count, count * len(file[groups[0]].get("actions", ())))

    def read(part: range) -> Iterator[Item]:
        with h5py.File(path) as file:
            yield from robomimic.read(file, groups[part.start : part.stop], path.stem, extras)

    return divide(path, "episodes", count, stride, read, files)


def _open_episodes(file: h5py.File, files: tuple[Path, ...], extras: Sequence[str]) -> list[Shard]:
    path, count = files[0], int(file["num_episodes"][()])
    stride = episodes_per_shard(count, d3rlpy.estimate_steps(file, count))
    if count > len(file):
        raise InputError(f"declares {count:,} episodes but has only {len(file):,} arrays.")

    @functools.cache  # Only once it is needed, since it may read every action.
    def discrete() -> bool:
        with h5py.File(path) as file:
            return d3rlpy.has_discrete_actions(file, count)

    def read(part: range) -> Iterator[Item]:
        with h5py.File(path) as file:
            yield from d3rlpy.read_episodes(file, path.stem, part, discrete(), extras)

    return divide(path, "episodes", count, stride, read, files)
