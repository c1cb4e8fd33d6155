"""Files on a disk or in a bucket, through TensorFlow's file API. Each appears whole or not at all.

Libraries read and write local paths, so a bucket's files are staged in a temporary folder.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tf_dt.errors import InputError

gfile = tf.io.gfile


def location(path: str | os.PathLike[str]) -> str:
    return str(path).rstrip("/") if is_remote(str(path)) else str(Path(path).expanduser())


def is_remote(path: str) -> bool:
    return "://" in path


def exists(path: str) -> bool:
    with _as_os_error():
        return gfile.exists(path)


def children(folder: str) -> list[str]:
    """The sorted names in a folder, without hidden ones. A missing folder has none."""
    with _as_os_error():
        names = gfile.listdir(folder) if exists(folder) else []
    return sorted(name.rstrip("/") for name in names if not name.startswith("."))


def remove(path: str) -> None:
    with _as_os_error():
        (gfile.rmtree if gfile.isdir(path) else gfile.remove)(path)


def remove_leftovers(folder: str) -> None:
    """Removes the scratch files that a killed process left in a local folder."""
    if not is_remote(folder):
        for path in Path(folder).glob(".*partial-*"):
            remove(str(path))


def read_text(path: str) -> str:
    with _as_os_error(), gfile.GFile(path, "rb") as file:
        return file.read().decode("utf-8")


def write_text(path: str, text: str) -> None:
    with new_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def local(path: str) -> Iterator[Path]:
    """A file or folder to read."""
    if not is_remote(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.rpartition("/")[2])
        _copy(path, str(copy))
        yield copy


@contextlib.contextmanager
def new_file(target: str) -> Iterator[Path]:
    """Yields a scratch path that replaces `target` if the block ends without an error."""
    folder, _, name = target.rpartition("/")
    if is_remote(target):
        with tempfile.TemporaryDirectory() as scratch_folder:
            yield Path(scratch_folder, name)
            _copy(f"{scratch_folder}/{name}", target)  # An object appears once it is complete.
        return
    scratch = Path(folder, f".partial-{name}")
    scratch.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
        with scratch.open("r+b") as file:  # Or a power cut could leave the name without the data.
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def staged_folder(target: str, marker: str) -> Iterator[Path]:
    """Yields the local path of a folder to create. A bucket gets its file `marker` last."""
    if not is_remote(target):
        yield Path(target)
        return
    if exists(f"{target}/{marker}"):
        raise InputError(f"{target} already exists. Choose a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "folder")
        yield folder
        held_back = (folder / marker).rename(Path(scratch, "marker"))
        _copy(str(folder), target)
        _copy(str(held_back), f"{target}/{marker}")


def _copy(source: str, target: str) -> None:
    with _as_os_error():
        if gfile.isdir(source):
            for name in children(source):
                _copy(f"{source}/{name}", f"{target}/{name}")
        else:
            gfile.makedirs(target.rpartition("/")[0])
            gfile.copy(source, target, overwrite=True)


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
