"""Tells from a path or a name which readers to use."""

import glob
import re
from collections.abc import Callable, Iterable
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
from tf_dt.data.source import Shard
from tf_dt.errors import InputError

Opener = Callable[[Path], list[Shard]]

_BY_NAME: dict[str, Opener] = {
    re.escape(minari_folder.MAIN_FILE): lambda path: minari_folder.open_folder(path.parent),
    r".*\.(hdf5|h5|hdf)": hdf5.open_file,
    r".*\.npz": npz.open_file,
    r".*\.(pkl|pickle)": trajectories.open_pickle,
    r".*run_\d+-\d+-of-\d+": rl_unplugged.open_file,
    dqn_replay.FILE_NAME: dqn_replay.open_checkpoint,
}
_BY_SIGNATURE: dict[bytes, Opener] = {
    b"\x89HDF": hdf5.open_file,
    b"PK\x03\x04": npz.open_file,
    b"\x1f\x8b": rl_unplugged.open_file,
    **{bytes([0x80, protocol]): trajectories.open_pickle for protocol in (2, 3, 4, 5)},
}
_FORMATS = (
    "a prepared TFDS folder, a Minari data set, RL Unplugged shards, DQN Replay checkpoints, "
    "or .hdf5, .npz or .pkl files"
)


def open_name(name: str, split: str | None) -> list[Shard]:
    """The shards under a path, a glob, a Minari id or a TFDS name, tried in that order."""
    with blame(name):
        found = _locate(name)
    shards = [shard for path in found for shard in _open_path(path, split, named=True)]
    if not shards:
        raise InputError(f"{name}: found no data that tf_dt recognises. Expected {_FORMATS}.")
    # The files of one DQN Replay checkpoint all lead to the same shard.
    return list({shard.name: shard for shard in shards}.values())


def refuse_split(split: str | None) -> None:
    if split not in (None, "train"):
        raise InputError(f"cannot read the split '{split}': only TFDS data sets have splits.")


def _locate(name: str) -> list[Path]:
    path = Path(name).expanduser()
    if name and path.exists():
        return [path]
    if "://" in name:
        raise InputError("is not a local path. Copy the data to a local folder first.")
    if name and (matches := glob.glob(str(path), recursive=True)):  # noqa: PTH207
        return _in_order(map(Path, matches))
    if folder := minari_folder.find_local(name) or tfds_catalog.find(name):
        return [Path(folder)]
    raise InputError("does not exist, and is neither a TFDS name nor a local Minari id.")


def _open_path(path: Path, split: str | None, named: bool) -> list[Shard]:
    """Files that were only found in a folder, not `named`, must have their format's usual name."""
    with blame(path):
        if path.is_dir():
            prepared = path if tfds_catalog.is_prepared(path) else tfds_catalog.newest_version(path)
            if prepared:
                from tf_dt.data.formats import tfds_folder

                return tfds_folder.open_folder(prepared, split)
        if opener := _opener(path, named):
            refuse_split(split)
            return opener(path)
        children = _in_order(path.iterdir()) if path.is_dir() else []
    visible = (child for child in children if not child.name.startswith("."))
    return [shard for child in visible for shard in _open_path(child, split, named=False)]


def _opener(path: Path, named: bool) -> Opener | None:
    if path.is_dir():
        return minari_folder.open_folder if minari_folder.is_data_folder(path) else None
    for pattern, opener in _BY_NAME.items():
        if re.fullmatch(pattern, path.name, re.IGNORECASE):
            return opener
    if named:
        with path.open("rb") as file:
            head = file.read(4)
        for signature, opener in _BY_SIGNATURE.items():
            if head.startswith(signature):
                return opener
    return None


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted with numbers by value: `ckpt.2` comes before `ckpt.10`."""
    return sorted(
        paths, key=lambda path: (re.sub(r"\d+", lambda run: run[0].zfill(20), str(path)), path)
    )
