"""Runs that differ only in their seed, and what to call each such group."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tf_dt.runs.differences import differences
from tf_dt.runs.folder import FREE_ON_RESUME
from tf_dt.runs.reports.privacy import numbered, shown_setting, without_folders
from tf_dt.runs.reports.records import Record

_SEED = re.compile(r"[\s,._-]*(?<![a-z])seed[\s=_-]?\d+", re.IGNORECASE)
_OF_MEASURING = ("evaluation", "training.keep_best", "training.evaluation_episodes")
_STARTS = ("init", "continues")


@dataclass(frozen=True)
class Group:
    """One method on one data set.

    Attributes:
        method: Its name, which the same method on other data shares.
        data: The data's name, or nothing if all runs have the same data.
        records: By seed.
    """

    method: str
    data: str
    records: list[Record]

    @property
    def name(self) -> str:
        return f"{self.method} on {self.data}" if self.data else self.method


def group_runs(records: Sequence[Record]) -> list[Group]:
    by_content = all(record.logged for record in records)
    by_data: dict[str, dict[tuple[str, int], list[Record]]] = {}
    copies = Counter[tuple[str, str, int]]()
    for record in records:
        data = record.logged.fingerprint if record.logged and by_content else str(_sources(record))
        recipe = _recipe(record) | {"data": None if by_content else record.fingerprint}
        key = json.dumps(recipe, sort_keys=True)
        # Two runs of one seed are no independent samples, so a copy starts another group.
        copy = copies[data, key, record.seed]
        copies[data, key, record.seed] += 1
        by_data.setdefault(data, {}).setdefault((key, copy), []).append(record)

    sets = [list(groups.values()) for groups in by_data.values()]
    names = numbered([data_name(groups[0][0]) for groups in sets]) if len(sets) > 1 else [""]
    return [
        Group(method, name, sorted(runs, key=lambda record: record.seed))
        for name, groups in zip(names, sets, strict=True)
        for method, runs in zip(_method_names(groups), groups, strict=True)
    ]


def data_name(record: Record) -> str:
    key = "data.sources" if record.settings.get("data.sources") else ""
    names = shown_setting(key, _sources(record))
    return ", ".join(names[:2]) + f" and {len(names) - 2} more" * (len(names) > 2)


def _sources(record: Record) -> list[str]:
    return record.settings.get("data.sources") or record.settings.get("online.environments", [])


def _recipe(record: Record) -> dict[str, Any]:
    """The settings that make the method. Each seed may start from its own seed of another."""
    free = FREE_ON_RESUME | {"seed", "data.seed", "data_fingerprint"}
    starts = {key: _SEED.sub("", record.settings.get(key) or "") for key in _STARTS}
    return {
        key: value
        for key, value in record.settings.items()
        if key not in free and not key.startswith(_OF_MEASURING)
    } | starts


def _method_names(groups: Sequence[list[Record]]) -> list[str]:
    """The preset if that tells a group apart, else its folders' name, else its own settings."""
    presets = [without_folders(runs[0].settings["preset"]) for runs in groups]
    folders = [{_without_seed(record) for record in runs} for runs in groups]
    names = []
    for runs, preset, folder in zip(groups, presets, folders, strict=True):
        rivals = [other for other, theirs in zip(groups, presets, strict=True) if theirs == preset]
        if len(rivals) == 1:
            names.append(preset)
        elif len(folder) == 1 and folders.count(folder) == 1:
            names.append(min(folder))
        else:
            keys = list(differences([_recipe(other[0]) for other in rivals]))[:3]
            own = [f"{key}={shown_setting(key, runs[0].settings.get(key))}" for key in keys]
            names.append(",".join([preset, *own]))
    return numbered(names)


def _without_seed(record: Record) -> str:
    path = PurePath(record.run.folder)
    return _SEED.sub("", path.name).strip(" ,._-") or path.parent.name or path.name
