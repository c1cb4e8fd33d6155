"""An environment's or a wrapper's arguments, stored as JSON that can name no file and no code.

Tuples and arrays are tagged, so that they come back as they were. Any other object, and any text
but plain words, is withheld: only a digest is stored, which shows whether it is the usual value.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_TUPLE, _ARRAY, _WITHHELD = "$tuple", "$array", "$withheld"
_PLAIN_WORDS = re.compile(r"[\w\- #]*", re.ASCII)
_POINTS_OUTSIDE = re.compile(
    r"(file|path|dir|folder|xml|urdf|url|host|addr|socket|module|import|command|entry.?point)"
    r"|(^|_)(uri|server|ip|port|package|class|cls|func|function|fn|callback|code|script|cmd|expr"
    r"|expression|exe|executable|binary|checkpoint|output|log|rom|env|env_id|env_name)($|_)",
    re.IGNORECASE,
)


class WithheldError(ValueError):
    """The value was not stored, or is not safe to pass on."""


def stored(name: str, value: Any) -> Any:
    """The JSON form of the argument `name`."""
    try:
        return _encode(name, value)
    except WithheldError:
        return {_WITHHELD: _digest(value)}


def restored(name: str, value: Any) -> Any:
    """The argument itself. What is stored may be anyone's, so it is checked again."""
    argument = _decode(value)
    _encode(name, argument)
    return argument


def is_same(value: Any, argument: Any) -> bool:
    """Whether `value` is the stored form of `argument`."""
    if isinstance(value, dict) and _WITHHELD in value:
        digest = value[_WITHHELD]
    else:
        digest = _digest(_decode(value))
    return digest is not None and digest == _digest(argument)


def shown(value: Any) -> str:
    """A stored value, for a score's protocol."""
    try:
        return json.dumps(_decode(value), default=_as_list)
    except WithheldError:
        return f"<{str(value.get(_WITHHELD) or 'object')[:8]}>"


def _encode(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int) and not re.search(r"(^|_)(port|fd|file|path)$", name):
        return value
    if (
        isinstance(value, str)
        and _PLAIN_WORDS.fullmatch(value)
        and not _POINTS_OUTSIDE.search(name)
    ):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {_ARRAY: value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, list | tuple):
        items = [_encode(name, item) for item in value]
        return items if isinstance(value, list) else {_TUPLE: items}
    if isinstance(value, Mapping) and all(
        isinstance(key, str) and _PLAIN_WORDS.fullmatch(key) for key in value
    ):
        return {key: _encode(f"{name}_{key}", item) for key, item in value.items()}
    raise WithheldError(name)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TUPLE in value:
        return tuple(_decode(value[_TUPLE]))
    if _ARRAY in value and np.dtype(value["dtype"]).kind in "biuf":
        return np.array(value[_ARRAY], value["dtype"])
    if _WITHHELD in value:
        raise WithheldError
    return {key: _decode(item) for key, item in value.items()}


def _digest(value: Any) -> str | None:
    try:
        text = json.dumps(value, sort_keys=True, default=_as_list)
    except (TypeError, ValueError):
        return None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _as_list(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError
