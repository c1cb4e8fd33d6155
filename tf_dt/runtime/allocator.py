"""Keeps glibc from handing freed tensors back to the system, only to fault them in again."""

import ctypes
import os
import platform

_KEPT_AT_THE_TOP, _GROWN_BY, _MAPPED_FROM = -1, -2, -3  # mallopt's options, each in bytes
_SETTINGS = [
    (_KEPT_AT_THE_TOP, 2**30),
    (_GROWN_BY, 2**26),
    (_MAPPED_FROM, 2**25),
    (_MAPPED_FROM, 2**26),  # The size of a thread's heap. glibc refuses it before 2.35.
]


def keep_freed_memory() -> None:
    """Applies to the whole process, unless `GLIBC_TUNABLES` has its own `glibc.malloc` settings.

    The `tf-dt` command calls it, and the library never does. TensorFlow lowers the threshold again
    when it starts a `Dataset.from_generator`, so call it once more after that.
    """
    if platform.libc_ver()[0] == "glibc" and "glibc.malloc" not in os.getenv("GLIBC_TUNABLES", ""):
        for option, value in _SETTINGS:
            ctypes.CDLL(None).mallopt(option, value)
