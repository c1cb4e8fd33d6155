"""The user's own modules, which register models, presets or environments when imported.

Their names come from the user or from this process, and never from a file.
"""

import importlib
import sys
from collections.abc import Iterable

from tf_dt.errors import InputError

_requested: list[str] = []


def import_modules(names: Iterable[str]) -> None:
    for name in names:
        if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
            raise InputError(f"Expected a module's name, such as my_package.models, got '{name}'.")
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise InputError(f"Cannot import {name}: {error}.") from error
        if name not in _requested:
            _requested.append(name)


def user_modules() -> list[str]:
    """What a child process must import to know the classes that this one knows."""
    keras = sys.modules.get("keras")
    registered = keras.saving.get_custom_objects().values() if keras else ()
    names = dict.fromkeys([*_requested, *(each.__module__ for each in registered)])
    return [
        name
        for name in names
        if name.partition(".")[0] not in ("tf_dt", "keras", "__main__")
        and getattr(sys.modules.get(name), "__file__", None)
    ]
