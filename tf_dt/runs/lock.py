"""One writer for each run folder."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from tf_dt.errors import InputError
from tf_dt.runtime import storage

NAME = ".lock"

LEASE_SECONDS = 60.0
"""A bucket has no locks, so its run is held by a lease. A killed process's lasts this long."""

SETTLING_SECONDS = 2.0


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    taken = InputError(f"Another process is training {folder}.")
    if storage.is_remote(folder):
        with _lease(f"{folder}/{NAME}", taken):
            yield
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(Path(folder, NAME)).acquire(blocking=False)
    except filelock.Timeout:
        raise taken from None
    with lock:
        yield


@contextlib.contextmanager
def _lease(path: str, taken: InputError) -> Iterator[None]:
    """A file that its holder keeps rewriting. Watching it change needs no agreed clock."""

    def read() -> str:
        return storage.read_text(path) if storage.exists(path) else ""

    def stays(text: str, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(seconds / 20)
            if read() != text:
                return False
        return True

    def renew() -> str:
        storage.write_text(path, token := uuid.uuid4().hex)
        return token

    def keep() -> None:
        while not done.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(OSError):  # The next renewal is soon enough.
                renew()

    if (held := read()) and not stays(held, LEASE_SECONDS):
        raise taken
    if not stays(renew(), SETTLING_SECONDS):  # Of two that start together, the later write wins.
        raise taken
    done, keeper = threading.Event(), threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()
        storage.remove(path)
