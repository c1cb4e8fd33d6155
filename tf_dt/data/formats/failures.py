"""Turns whatever goes wrong in a file into an `InputError` that names the file."""

import contextlib
from collections.abc import Iterable, Iterator

from tf_dt.errors import InputError


@contextlib.contextmanager
def blame(name: object) -> Iterator[None]:
    """Starts the message of any error with `name`.

    Each library has its own exceptions for damaged input, and none documents them all.
    """
    try:
        yield
    except InputError as error:
        if str(error).startswith(f"{name}: "):
            raise
        raise InputError(f"{name}: {error}") from error.__cause__
    except MemoryError:
        raise
    except (ImportError, FileNotFoundError, PermissionError) as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:
        # TensorFlow puts the failing operation in front of the cause.
        cause = " ".join(str(error).rpartition("}}")[2].partition("[Op:")[0].split())
        raise InputError(
            f"{name}: cannot be read, and may be truncated or corrupt "
            f"({type(error).__name__}: {cause})"
        ) from error


def missing_key(key: str, present: Iterable[object]) -> InputError:
    names = sorted(map(str, present))
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return InputError(f"'{key}' is missing. The keys are: {listed or 'none'}.")
