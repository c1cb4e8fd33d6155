"""Where a local file or folder is written until it is whole, and what happens if it never is."""

import contextlib
import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from tf_dt.errors import InputError

LOCK = ".lock"
"""A writer holds this file in its scratch folder. The system releases it when the writer dies."""

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CannotWrite(InputError, OSError):
    """The disk is full, or the place is read-only."""


@contextlib.contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Yields a free path with the name of `target`, in a hidden folder on the same disk."""
    prefix = f".{target.name[:50]}.partial-"
    with contextlib.ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned(target.parent, f"{glob.escape(prefix)}*")
            folder = tempfile.mkdtemp(prefix=prefix, dir=target.parent)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.enter_context(filelock.FileLock(Path(folder, LOCK)))
            (inside := Path(folder, "new")).mkdir()
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
            raise CannotWrite(f"Cannot write to {target}: {error.strerror}.") from error
        yield inside / target.name


def remove_abandoned(parent: Path, pattern: str) -> None:
    """Removes the scratch folders that match `pattern` and whose writers have died."""
    for path in parent.glob(pattern):
        with contextlib.suppress(OSError):  # Its writer lives, or it is another user's.
            if not path.is_dir():
                path.unlink()
            # A writer takes its lock before it makes anything else, so an empty one may be new.
            elif any(child.name != LOCK for child in path.iterdir()):
                with filelock.FileLock(path / LOCK, blocking=False):
                    shutil.rmtree(path)


@contextlib.contextmanager
def noticing_full_disk(target: str) -> Iterator[None]:
    """Raises `CannotWrite`. TensorFlow and HDF5 give the system's reason only in their messages."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for reason in map(os.strerror, _NO_ROOM):
            if reason in str(error):
                raise CannotWrite(
                    f"Cannot write {target}: {reason}. What was stored before is intact. "
                    "Make room on the disk, and repeat the command."
                ) from error
        raise
