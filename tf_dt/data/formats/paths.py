"""Tells from a path or a name which readers to use."""

import contextlib
import functools
import glob
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_dt.data.formats import (
    dqn_replay,
    hdf5,
    minari_folder,
    npz,
    rl_unplugged,
    tfds_catalog,
    trajectories,
)
from tf_dt.data.formats.failures import blame
from tf_dt.data.formats.request import Request
from tf_dt.data.source import Shard
from tf_dt.errors import InputError
from tf_dt.runtime import storage

Opener = Callable[[Path, Request], list[Shard]]


def _without_splits(opener: Callable[[Path, Sequence[str]], list[Shard]]) -> Opener:
    def open_file(path: Path, request: Request) -> list[Shard]:
        request.refuse_split()
        return opener(path, request.extras)

    return open_file


_NPZ, _PICKLE = _without_splits(npz.open_file), _without_splits(trajectories.open_pickle)
_RL_UNPLUGGED_NAME, _GZIP_SIGNATURE = r".*run_\d+-\d+-of-\d+", b"\x1f\x8b"
_BY_NAME: dict[str, Opener] = {
    re.escape(minari_folder.MAIN_FILE): _without_splits(
        lambda path, extras: minari_folder.open_folder(path.parent, extras)
    ),
    r".*\.(hdf5|h5|hdf)": hdf5.open_file,
    r".*\.npz": _NPZ,
    r".*\.(pkl|pickle)": _PICKLE,
    dqn_replay.FILE_NAME: _without_splits(dqn_replay.open_checkpoint),
}
_BY_SIGNATURE: dict[bytes, Opener] = {
    b"\x89HDF": hdf5.open_file,
    b"PK\x03\x04": _NPZ,
    **{bytes([0x80, protocol]): _PICKLE for protocol in (2, 3, 4, 5)},
}
_FORMATS = (
    "a prepared TFDS folder, a Minari or LeRobot data set, RL Unplugged shards, DQN Replay "
    "checkpoints, or .csv, .tsv, .parquet, .jsonl, .hdf5, .npz or .pkl files"
)
_TABLE_NAME = r".*\.(parquet|parq|pq|(csv|tsv|tab|json|jsonl|ndjson)(\.(gz|bz2|zst))?)"
_LEROBOT_INFO = "meta/info.json"
_DATA_OF_A_RUN = "data"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Table:
    path: str
    named: bool


def is_table(source: object) -> bool:
    """Whether it is the name of a table's file, or a glob of such."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return bool(re.fullmatch(_TABLE_NAME, name, re.IGNORECASE))


def open_names(names: Sequence[str], request: Request) -> list[Shard]:
    """The shards under paths, globs, Minari ids or TFDS names, each tried in that order."""
    opened, entered, label = list[Shard | _Table | str](), set[str](), names[0]
    for name in names:
        with blame(name):
            found = _locate(name, request.split)
        items = [x for path in found for x in _open_path(path, request, entered, named=True)]
        if len(found) > 1 and not is_table(name):  # `*` also matches a `config.json`.
            items = [_Table(x.path, False) if isinstance(x, _Table) else x for x in items]
        opened += items
    shards = [item for item in opened if isinstance(item, Shard)]
    skipped = [item for item in opened if isinstance(item, str)]
    if tables := [item for item in opened if isinstance(item, _Table)]:
        from tf_dt.data.formats.tables import reader

        chosen = reader.with_steps({x.path: x.named for x in tables}, request, alone=not shards)
        skipped += [table.path for table in tables if table.path not in chosen]
        shards += [reader.open_files(list(chosen), request, names)] if chosen else []
    if not shards:
        raise InputError(f"{label}: found no data that tf_dt recognises. Expected {_FORMATS}.")
    if skipped:
        listed = ", ".join(path.rpartition("/")[2] for path in skipped[:5])
        listed += f" and {len(skipped) - 5:,} more" * (len(skipped) > 5)
        log.warning("%s: these files are in no format that tf_dt reads: %s", label, listed)
    # The files of one DQN Replay checkpoint all lead to the same shard.
    return list({shard.name: shard for shard in shards}.values())


def _locate(name: str, split: str | None) -> list[str]:
    path = storage.location(name)
    if name and storage.exists(path):
        return [path]
    if storage.is_remote(name):
        import tensorflow as tf

        with contextlib.suppress(tf.errors.NotFoundError):
            if matches := tf.io.gfile.glob(path):
                return _outside_runs(matches, path)
        raise InputError("does not exist.")
    if name and (matches := glob.glob(path, recursive=True)):  # noqa: PTH207
        return _outside_runs(matches, path)
    if folder := minari_folder.find_local(name) or tfds_catalog.find(name, split):
        return [os.fspath(folder)]
    raise InputError("does not exist, and is neither a TFDS name nor a local Minari id.")


def _open_path(
    path: str, request: Request, entered: set[str], named: bool
) -> Iterator[Shard | _Table | str]:
    """Its shards and tables, and the paths of the files that are not data.

    Files that were only found in a folder, not `named`, must have their format's usual name.
    """
    with blame(path):
        if not storage.is_folder(path):
            if opened := _open_file(path, request, named):
                yield from opened
            else:
                yield path
            return
        real = path if storage.is_remote(path) else os.path.realpath(path)
        if real in entered:  # Through a link, or as a glob's match inside another.
            return
        entered.add(real)
        if (shards := _open_whole_folder(path, request)) is not None:
            yield from shards
            return
        names = storage.children(path)
        if "config.json" in names and _is_run(path):
            names = [name for name in names if name == _DATA_OF_A_RUN]
    for name in _in_order(names):
        yield from _open_path(storage.location(f"{path}/{name}"), request, entered, named=False)


def _open_whole_folder(path: str, request: Request) -> list[Shard] | None:
    if prepared := path if tfds_catalog.is_prepared(path) else tfds_catalog.newest_version(path):
        from tf_dt.data.formats import tfds_folder

        request.refuse_columns()
        keys = request.observation_keys
        return tfds_folder.open_folder(prepared, request.split, keys, request.extras)
    if not storage.is_remote(path) and minari_folder.is_data_folder(Path(path)):
        request.refuse_split()
        request.refuse_columns()
        return minari_folder.open_folder(Path(path), request.extras)
    if not storage.is_remote(path) and Path(path, _LEROBOT_INFO).is_file():
        from tf_dt.data.formats import lerobot

        return lerobot.open_folder(Path(path), request)
    return None


def _open_file(path: str, request: Request, named: bool) -> Sequence[Shard | _Table]:
    name, remote, head = path.rpartition("/")[2], storage.is_remote(path), b""
    openers = [x for pattern, x in _BY_NAME.items() if re.fullmatch(pattern, name, re.IGNORECASE)]
    table = is_table(name)
    if named and re.fullmatch(r".*\.(xlsx?|xlsm|ods)", name, re.IGNORECASE):
        raise InputError("is a spreadsheet's own file. Save the sheet as 'CSV UTF-8'.")
    if named and not (openers or table or remote):
        with Path(path).open("rb") as file:
            head = file.read(4)
        openers = [x for signature, x in _BY_SIGNATURE.items() if head.startswith(signature)]
        table = head == b"PAR1"
    if (openers or (table and named)) and remote:
        raise InputError(
            "only RLDS and RL Unplugged are read from remote paths. Copy this data to a local "
            "folder, where `tf-dt convert` can also make RLDS of it."
        )
    if table and not remote:
        return [_Table(path, named)]
    if openers:
        request.refuse_columns()
        return openers[0](Path(path), request)
    if re.fullmatch(_RL_UNPLUGGED_NAME, name, re.IGNORECASE) or head.startswith(_GZIP_SIGNATURE):
        request.refuse_split()
        request.refuse_columns()
        return rl_unplugged.open_file(path, request.observation_keys, request.extras)
    return []


def _is_run(folder: str) -> bool:
    with contextlib.suppress(OSError, TypeError, ValueError):
        return "data_fingerprint" in json.loads(storage.read_text(f"{folder}/config.json"))
    return False


def _outside_runs(matches: Iterable[str], pattern: str) -> list[str]:
    """A glob's matches, without what runs wrote, unless the glob spells out that folder."""
    spelt, is_run = {_DATA_OF_A_RUN, *pattern.split("/")}, functools.cache(_is_run)

    def inside_run(parts: list[str]) -> bool:
        return any(
            name and name not in spelt and is_run("/".join(parts[:depth]) or ".")
            for depth, name in enumerate(parts)
        )

    return _in_order(storage.location(x) for x in matches if not inside_run(x.split("/")))


def _in_order(paths: Iterable[str]) -> list[str]:
    """Sorted with numbers by value: `ckpt.2` comes before `ckpt.10`."""
    return sorted(
        paths, key=lambda path: (re.sub(r"\d+", lambda run: run[0].zfill(20), path), path)
    )
