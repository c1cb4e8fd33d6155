"""The runs of a study: every method under every combination of settings, for every seed."""

import itertools
import json
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import PurePath
from typing import Any, NamedTuple

from tf_dt.errors import InputError
from tf_dt.settings import dotted, merge, nested

MOST_RUNS = 10_000
_LONGEST_NAME = 120
_SOURCES = "data.sources"


class Job(NamedTuple):
    """One call of `train`. `name` is the run's path within the folder of all of them."""

    name: str
    preset: str | None
    settings: dict[str, Any]


def expand(
    methods: Sequence[str | PathLike[str]],
    seeds: int | Iterable[int],
    grid: Mapping[str, Sequence[Any]],
    settings: Mapping[str, Any],
) -> list[list[Job]]:
    """For each configuration, a job for each seed."""
    numbers = range(seeds) if isinstance(seeds, int) else list(dict.fromkeys(seeds))
    _check(methods, numbers, grid, dotted(settings))
    configurations: dict[str, list[Job]] = {}
    for method, values in itertools.product(methods, itertools.product(*grid.values())):
        chosen = dict(zip(grid, values, strict=True))
        name = _name(PurePath(method).stem, chosen)
        if name.lower() in configurations:
            raise InputError(f"Two configurations would share the folder {name}. Name each once.")
        if isinstance(chosen.get(_SOURCES), str | PathLike):
            chosen[_SOURCES] = [str(chosen[_SOURCES])]
        configurations[name.lower()] = [
            Job(f"{name}/seed={seed}", str(method), merge(settings, nested(chosen), {"seed": seed}))
            for seed in numbers
        ]
    return list(configurations.values())


def _check(
    methods: Sequence[Any], seeds: Sequence[int], grid: Mapping[str, Any], fixed: Mapping[str, Any]
) -> None:
    if not methods or not seeds:
        raise InputError("A study needs at least one preset and one seed.")
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"The grid's {key} needs a list of values, got {values!r}.")
        if key in fixed:
            raise InputError(f"{key} is in the grid, but another argument sets it too.")
    for key, advice in [
        ("seed", "Give the number of seeds, as in `--seeds 5`."),
        ("preset", "Name the presets first, as in `tf-dt study dt bc`."),
        ("continues", "`tf-dt train --continue` continues one run."),
    ]:
        if key in grid or key in fixed:
            raise InputError(f"A study does not take the setting {key}. {advice}")
    if (count := len(methods) * len(seeds) * math.prod(map(len, grid.values()))) > MOST_RUNS:
        raise InputError(f"A study has at most {MOST_RUNS:,} runs, but this one has {count:,}.")


def _name(method: str, chosen: Mapping[str, Any]) -> str:
    """Data sets get a level of their own, so that a method has one name on all of them."""
    parts = [f"{key}={_text(value)}" for key, value in chosen.items() if key != _SOURCES]
    name = _short(",".join([_text(method), *parts]))
    return f"{_short(_text(chosen[_SOURCES]))}/{name}" if _SOURCES in chosen else name


def _text(value: Any) -> str:
    text = str(value) if isinstance(value, str | PathLike) else json.dumps(value, default=str)
    if "/" in text:  # A report shows these names, and no folders.
        text = f"{PurePath(text).name}-{_checksum(text)}"
    return re.sub(r"[^\w.+-]+", "_", text).strip("_.") or _checksum(text)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}-{_checksum(name)}"


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
