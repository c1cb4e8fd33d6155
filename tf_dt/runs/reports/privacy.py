"""Pages get passed around, so they show only the last part of a path, and no address."""

import re
from collections.abc import Sequence
from pathlib import PurePath, PureWindowsPath
from typing import Any

PATHS = ("data.sources", "init", "continues")
"""Settings that hold paths, which may be relative."""

ADDRESSES = ("online.replay", "data.service", "tpu")

_FOLDERS = re.compile(
    r"""(?<![\w/\\.])(?:\w+://|~\w*/|\.{0,2}/(?!\s)|[A-Za-z]:\\|\\\\)(?:[^/\\\n'",;]*[/\\])*"""
)


def without_folders(text: str) -> str:
    """Cuts each path that shows itself by its start. `ALE/Pong-v5` is not one."""
    return _FOLDERS.sub("", text)


def shown_setting(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [shown_setting(key, each) for each in value]
    if isinstance(value, dict):
        return {name: shown_setting(name, each) for name, each in value.items()}
    if not isinstance(value, str):
        return value
    if key in ADDRESSES:
        return "(an address)"
    if key in PATHS or _FOLDERS.match(value) or re.search(r"(path|file|dir|folder)s?$", key):
        return PureWindowsPath(value).name or "."  # It knows both kinds of separator.
    return without_folders(value)


def run_names(paths: Sequence[PurePath]) -> list[str]:
    """Each run's last part. Runs that share it get their parent's too, and then a number."""
    names = []
    for path in paths:
        parents = {other.parent.name for other in paths if other.name == path.name}
        names.append(f"{path.parent.name}/{path.name}" if len(parents) > 1 else path.name)
    return numbered(names)


def numbered(names: Sequence[str]) -> list[str]:
    """Names that repeat get a number."""
    return [
        name if names.count(name) == 1 else f"{name} ({names[: place + 1].count(name)})"
        for place, name in enumerate(names)
    ]
