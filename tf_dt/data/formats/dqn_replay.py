"""DQN Replay: checkpoints of Dopamine's circular buffer, each field a gzipped `.npy` file.

An episode ends on a terminal row, whose action and reward are real. Blank rows pad its start.
Each checkpoint is read on its own, so an episode that straddles two comes out as two pieces.
"""

import contextlib
import gzip
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly, atari_logs
from tf_dt.data.source import Finding, Item, Shard, Unused
from tf_dt.errors import InputError
from tf_dt.specs import Task

FILE_NAME = r"(?:\$store\$_\w+|add_count|invalid_range)_ckpt\.\d+\.gz"

_FIELDS = ("observation", "action", "reward", "terminal")
_PADDING_ROWS = 3


def open_checkpoint(path: Path, extras: Sequence[str]) -> list[Shard]:
    """The checkpoint that `path` is one file of."""
    suffix = path.name[path.name.rindex("_ckpt") :]
    stores = [path.with_name(f"$store$_{field}{suffix}") for field in _FIELDS]
    counter = path.with_name(f"add_count{suffix}")
    files = (*stores, counter)
    for file in files:
        if not file.is_file():
            raise InputError(f"its checkpoint is incomplete: {file.name} does not exist.")
    task = atari_logs.find_task(*path.absolute().parts[-5:-1])
    if extras:
        raise InputError(f"cannot keep the field '{extras[0]}' of a DQN Replay checkpoint.")
    return [Shard(str(stores[0]), lambda: _read(stores, counter, task), tuple(map(str, files)))]


class _Rows:
    """Reads a gzipped `.npy` file a few rows at a time: a checkpoint's frames take 7 GB."""

    def __init__(self, path: Path) -> None:
        self._file = gzip.GzipFile(path)
        np.lib.format.read_magic(self._file)
        shape, fortran_order, self._dtype = np.lib.format.read_array_header_1_0(self._file)
        self.shape = shape or (1,)
        if fortran_order or self._dtype.hasobject:
            raise InputError(f"{path.name} does not hold plain rows of numbers.")
        limits.check_shape(self.shape)
        limits.check_declared(math.prod(self.shape) * self._dtype.itemsize, path.stat().st_size)

    def take(self, count: int) -> np.ndarray:
        shape = (count, *self.shape[1:])
        size = math.prod(shape) * self._dtype.itemsize
        limits.EPISODE_BYTES.check(size)
        return np.frombuffer(self._file.read(size), self._dtype).reshape(shape)

    def verify(self) -> None:
        """Gzip compares its checksum only at the end of the file."""
        self._file.seek(0, io.SEEK_END)

    def close(self) -> None:
        self._file.close()


def _load(path: Path) -> np.ndarray:
    with contextlib.closing(_Rows(path)) as rows:
        return rows.take(rows.shape[0])


def _read(stores: list[Path], counter: Path, task: Task) -> Iterator[Item]:
    with contextlib.ExitStack() as stack:
        columns = [stack.enter_context(contextlib.closing(_Rows(path))) for path in stores]
        lengths = {name: column.shape[0] for name, column in zip(_FIELDS, columns, strict=True)}
        if len(set(lengths.values())) > 1:
            raise assembly.unequal_lengths(lengths)
        capacity, added = lengths["terminal"], int(_load(counter)[0])
        filled, cursor = min(added, capacity), added % capacity
        edges = np.union1d(np.flatnonzero(_load(stores[-1])[:filled]) + 1, [0, cursor, filled])
        pieces = ([column.take(rows) for column in columns] for rows in np.diff(edges).tolist())
        wrapped = added > capacity and cursor > 0
        for piece in _rejoin(pieces, len(edges) - 1) if wrapped else pieces:
            yield from _episode(piece, task)
        for column in columns:
            column.verify()
    suffix = counter.name.removeprefix("add_count")
    others = {*counter.parent.glob(f"$store$_*{suffix}")} - {*stores}
    yield Unused(tuple(path.name.removeprefix("$store$_").removesuffix(suffix) for path in others))
    yield Finding("unused slots of the replay buffer", capacity - filled, dropped=True)


def _rejoin(pieces: Iterator[list[np.ndarray]], count: int) -> Iterator[list[np.ndarray]]:
    """In a buffer that has wrapped around, the last slot comes just before the first."""
    first = next(pieces)
    for _ in range(count - 2):
        yield next(pieces)
    last = next(pieces)
    if last[-1][-1]:
        yield from (last, first)
    else:
        yield [np.concatenate(halves) for halves in zip(last, first, strict=True)]


def _episode(piece: list[np.ndarray], task: Task) -> Iterator[Item]:
    padding = 0
    while padding < min(_PADDING_ROWS, len(piece[0])) and not any(
        column[padding].any() for column in piece
    ):
        padding += 1
    yield Finding("padding rows before episodes", padding, dropped=True)
    frames, action, reward, terminal = (column[padding:] for column in piece)
    if len(action):
        yield atari_logs.make_episode(frames, action, reward, terminal[-1], task)
        if not padding:
            yield Finding("episodes that began in an earlier checkpoint", 1, dropped=False)
        if not terminal[-1]:
            yield assembly.UNFLAGGED_END
