"""The error that a user can fix, and the wording shared by its messages."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data, settings or arguments. The command line prints it without a traceback."""


class LostWorker(InputError):
    """Another worker is gone. TensorFlow can only rejoin its cluster from a new process."""


def unknown(kind: str, name: str, known: Iterable[str], advice: str = "") -> InputError:
    """An error for a name that is not in `known`, suggesting the nearest one that is.

    Args:
        advice: Ends the message, in place of the list of all that is known.
    """
    by_lowercase = {option.lower(): option for option in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        advice = f"Did you mean '{by_lowercase[nearest[0]]}'? {advice}".strip()
    advice = advice or f"Choose from: {', '.join(by_lowercase.values())}."
    return InputError(f"Unknown {kind} '{name}'. {advice}")


def check_version(what: str, found: object, newest: int) -> None:
    """Refuses a stored format that a later release wrote."""
    if found not in range(1, newest + 1):
        raise InputError(
            f"{what} has format version {found}, but this release reads up to {newest}. "
            "Upgrade tf_dt."
        )


class Stopped(KeyboardInterrupt):
    """Training saved a checkpoint and stopped, as Ctrl-C or SIGTERM asked it to."""

    def __init__(self, step: int, signal: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. The same command continues.")
        self.step, self.signal = step, signal

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return Stopped, (self.step, self.signal)
