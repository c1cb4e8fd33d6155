"""Nested settings as flat tables, and the keys in which such tables differ."""

from collections.abc import Mapping, Sequence
from typing import Any


def dotted(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 3}}` as `{"a.b": 3}`. An empty table is a value."""
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        is_table = isinstance(value, Mapping) and value
        flat |= dotted(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def side_by_side(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """For each dotted key, its value in each of `settings`, or None where it is absent."""
    flat = [dotted(each) for each in settings]
    return {key: [each.get(key) for each in flat] for one in flat for key in one}


def differences(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The rows of `side_by_side` whose values are not all equal."""
    rows = side_by_side(settings)
    return {key: row for key, row in rows.items() if any(value != row[0] for value in row)}
