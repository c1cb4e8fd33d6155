"""Files and folders on a disk or in a bucket. Each appears whole or not at all.

Only a bucket needs TensorFlow. Libraries read and write local paths, so a bucket's files are
staged in a temporary folder.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_dt.errors import InputError
from tf_dt.runtime.scratch import noticing_full_disk, remove_abandoned, scratch_beside


def location(path: str | os.PathLike[str]) -> str:
    return str(path).rstrip("/") if is_remote(str(path)) else str(Path(path).expanduser())


def is_remote(path: str) -> bool:
    return "://" in path


def exists(path: str) -> bool:
    if not is_remote(path):
        return Path(path).exists()
    with _gfile() as gfile:
        return gfile.exists(path)


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return Path(path).is_dir()
    with _gfile() as gfile:
        return gfile.isdir(path)


def children(folder: str) -> list[str]:
    """The sorted names in a folder, without hidden ones. A missing folder has none."""
    if not is_folder(folder):
        return []
    if is_remote(folder):
        with _gfile() as gfile:
            names = gfile.listdir(folder)
    else:
        names = [path.name for path in Path(folder).iterdir()]
    return sorted(name.rstrip("/") for name in names if not name.startswith("."))


def remove(path: str) -> None:
    if is_remote(path):
        with _gfile() as gfile:
            (gfile.rmtree if gfile.isdir(path) else gfile.remove)(path)
    else:
        (shutil.rmtree if is_folder(path) else os.remove)(path)


def move(source: str, target: str) -> None:
    if is_remote(source):
        _copy(source, target)
        remove(source)
    else:
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(source).rename(target)


def remove_leftovers(folder: str) -> None:
    """Removes all that killed writers left in a local folder."""
    if not is_remote(folder):
        remove_abandoned(Path(folder), ".*partial-*")


def read_bytes(path: str) -> bytes:
    if not is_remote(path):
        return Path(path).read_bytes()
    with _gfile() as gfile, gfile.GFile(path, "rb") as file:
        return file.read()


def read_text(path: str) -> str:
    return read_bytes(path).decode("utf-8")


def write_text(path: str, text: str) -> None:
    with new_file(path) as scratch:
        scratch.write_bytes(text.encode("utf-8"))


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
def new_file(out: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a scratch path that replaces `out` if the block ends without an error."""
    target = location(out)
    with _scratch_for(target) as scratch:
        yield scratch
        if is_remote(target):
            _copy(str(scratch), target)  # An object appears once it is complete.
        else:
            _flush(scratch)
            scratch.replace(target)


@contextlib.contextmanager
def new_folder(out: str | os.PathLike[str], marker: str | None = None) -> Iterator[Path]:
    """Yields a scratch folder that becomes `out` if the block ends without an error.

    Args:
        marker: The file by which readers know that the folder is whole. A bucket cannot rename a
            folder, so it gets this file last. Without one, only a local `out` is taken.
    """
    target = location(out)
    if not is_remote(target):
        target = str(Path(target).resolve())
    elif marker is None:
        raise InputError(f"{out} is remote. Write to a local folder, and copy that.")

    def refuse_if_taken() -> None:
        if is_remote(target):
            taken = exists(f"{target}/{marker}")
        else:
            taken = exists(target) and (not is_folder(target) or any(Path(target).iterdir()))
        if taken:
            raise InputError(
                f"{out} already exists and is not an empty folder. Choose a new folder."
            )

    refuse_if_taken()
    with _scratch_for(target) as folder:
        folder.mkdir()
        yield folder
        refuse_if_taken()
        if is_remote(target):
            held_back = (folder / str(marker)).rename(folder.with_name(".marker"))
            _copy(str(folder), target)
            _copy(str(held_back), f"{target}/{marker}")
        else:
            for file in filter(Path.is_file, folder.rglob("*")):
                _flush(file)
            folder.rename(target)


@contextlib.contextmanager
def staged_folder(target: str, marker: str) -> Iterator[Path]:
    """For a writer that calls `new_folder` itself: the local path that it is to be given."""
    if not is_remote(target):
        yield Path(target)
        return
    with new_folder(target, marker) as folder:
        yield folder


@contextlib.contextmanager
def _scratch_for(target: str) -> Iterator[Path]:
    with noticing_full_disk(target):
        if is_remote(target):
            with tempfile.TemporaryDirectory() as folder:
                yield Path(folder, target.rpartition("/")[2])
        else:
            with scratch_beside(Path(target)) as path:
                yield path


def _flush(path: Path) -> None:
    """Without this, a power cut could leave the name without the data."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _copy(source: str, target: str) -> None:
    if is_folder(source):
        for name in children(source):
            _copy(f"{source}/{name}", f"{target}/{name}")
        return
    with _gfile() as gfile:
        gfile.makedirs(target.rpartition("/")[0])
        gfile.copy(source, target, overwrite=True)


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    """TensorFlow's file API, with its errors as `OSError`."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise OSError(error.message) from error
