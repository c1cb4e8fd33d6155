"""Folders that appear whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from tf_dt.errors import InputError


@contextlib.contextmanager
def new_folder(out: str | PathLike[str]) -> Iterator[Path]:
    """Yields a scratch folder that becomes `out` if the block ends without an error."""
    target = Path(out).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{out} already exists and is not an empty folder. Choose a new folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
    with scratch:
        folder = Path(scratch.name, target.name)  # Unlike its parent, this has usual permissions.
        folder.mkdir()
        yield folder
        folder.rename(target)
