"""Typed settings, read from TOML or keyword arguments, that refuse keys they do not know."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pydantic
import tomli_w

from tf_dt.errors import InputError, unknown


class Settings(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """The base of every group of settings."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    raise unknown("setting", key, cls.model_fields)
        return values

    @classmethod
    def parse(cls, *layers: Mapping[str, Any], origin: str = "Settings") -> Self:
        """Validates `layers`, later ones overriding earlier ones. Errors start with `origin`."""
        try:
            return cls.model_validate(merge(*layers))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            if first["type"] not in ("value_error", "missing"):
                cause += f", got {first['input']!r}"
            key = ".".join(map(str, first["loc"]))
            raise InputError(": ".join(filter(None, [origin, key, cause]))) from None


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Overlays nested tables, key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def dotted(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 3}}` as `{"a.b": 3}`. An empty table is a value."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        is_table = isinstance(value, Mapping) and value
        flat |= dotted(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 3}` as `{"a": {"b": 3}}`."""
    layers = []
    for key, value in flat.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(value)
    return merge(*layers)


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def as_toml(tables: Mapping[str, Any]) -> str:
    """TOML has no None, so such settings are left out."""

    def given(table: Mapping[str, Any]) -> dict[str, Any]:
        values = {key: x for key, x in table.items() if x is not None}
        return {key: given(x) if isinstance(x, Mapping) else x for key, x in values.items()}

    return tomli_w.dumps(given(tables))


def parse_assignment(assignment: str) -> dict[str, Any]:
    """`"a.b=3"` as `{"a": {"b": 3}}`. The value is TOML, or failing that plain text."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"Expected key=value, got '{assignment}'.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    return nested({key.strip(): value})
