"""NumPy archives, under D4RL's keys or the `imitation` library's."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly, flat, trajectories
from tf_dt.data.source import Item, Shard, Unused
from tf_dt.errors import InputError

_IMITATION_KEYS = ("obs", "acts", "rews", "indices", "terminal")


def open_file(path: Path, extras: Sequence[str]) -> list[Shard]:
    size = path.stat().st_size
    return [Shard(str(path), lambda: _read(path, extras), (str(path),), held_bytes=size)]


@contextlib.contextmanager
def open_archive(file: IO[bytes]) -> Iterator[Mapping[str, np.ndarray]]:
    """Arrays that load when asked for, once their declared sizes are checked."""
    # Unlike `np.load`, this never takes a damaged archive for a pickle.
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        assert arrays.zip is not None
        members = arrays.zip.infolist()
        declared = sum(member.file_size for member in members)
        limits.check_declared(declared, file.seek(0, 2))
        limits.LOADED_BYTES.check(declared)
        for member in members:
            if member.filename.endswith(".npy"):
                with arrays.zip.open(member) as stored:
                    if (size := _declared_bytes(stored)) > member.file_size:
                        raise InputError(
                            f"{member.filename} declares {size:,} bytes but holds "
                            f"{member.file_size:,}. It is truncated or corrupt."
                        )
        yield arrays


def _declared_bytes(stored: IO[bytes]) -> int:
    formats = np.lib.format
    first = formats.read_magic(stored) == (1, 0)
    shape, _, dtype = (formats.read_array_header_1_0 if first else formats.read_array_header_2_0)(
        stored
    )
    return 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize


def _read(path: Path, extras: Sequence[str]) -> Iterator[Item]:
    with path.open("rb") as file, open_archive(file) as arrays:
        read = _read_imitation if {"acts", "indices"} <= set(arrays) else flat.read_arrays
        yield from read(arrays, path.stem, extras)


def _read_imitation(arrays: Mapping[str, Any], name: str, extras: Sequence[str]) -> Iterator[Item]:
    """`indices` splits the steps, and each episode has one more observation than steps."""
    observations, actions, rewards, indices, terminals = assembly.require(arrays, *_IMITATION_KEYS)
    count = len(indices) + 1
    limits.EPISODES.check(count)
    if len(observations) != len(actions) + count or len(terminals) != count:
        raise InputError(
            f"arrays have unequal lengths: {count} episodes with {len(actions)} actions need "
            f"{len(actions) + count} rows of obs and {count} of terminal, "
            f"but there are {len(observations)} and {len(terminals)}."
        )
    indices = indices.astype(np.int64)
    if np.any(np.diff(indices, prepend=0, append=len(actions)) < 0):
        raise InputError(f"'indices' should rise from 0 to at most {len(actions)}.")
    further = dict(zip(extras, assembly.require(arrays, *extras), strict=True))
    per_step = {"acts": actions, "rews": rewards, **further}
    parts = {key: np.split(array, indices) for key, array in per_step.items()}
    parts |= {"obs": np.split(observations, indices + np.arange(1, count)), "terminal": terminals}
    episodes = [dict(zip(parts, each, strict=True)) for each in zip(*parts.values(), strict=True)]
    yield Unused(tuple({*arrays} - {*_IMITATION_KEYS, *extras}))
    yield from trajectories.read(episodes, name, extras)
