"""Several tables of settings side by side, and the keys in which they differ."""

from collections.abc import Mapping, Sequence
from typing import Any

from tf_dt.settings import dotted


def side_by_side(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """For each dotted key, its value in each of `settings`, or None where it is absent."""
    flat = [dotted(each) for each in settings]
    return {key: [each.get(key) for each in flat] for one in flat for key in one}


def differences(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The rows of `side_by_side` whose values are not all equal."""
    rows = side_by_side(settings)
    return {key: row for key, row in rows.items() if any(value != row[0] for value in row)}
