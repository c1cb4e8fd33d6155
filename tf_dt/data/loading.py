"""From anything that holds episodes to `Episodes`."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.data.formats import is_list_of_paths
from tf_dt.data.formats.declared import joined_labels
from tf_dt.data.formats.paths import is_table
from tf_dt.data.formats.tables import roles
from tf_dt.data.indexing.index import Index, join
from tf_dt.data.indexing.stored_index import open_and_index
from tf_dt.data.source import Shard
from tf_dt.envs.spaces import written
from tf_dt.errors import InputError
from tf_dt.specs import DataSpec


def load_episodes(
    *sources: Any,
    split: str | None = None,
    observation_keys: Sequence[str] | None = None,
    fields: Sequence[str] = (),
    spaces: Mapping[str, Any] | None = None,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    remembered: DataSpec | None = None,
    allow_faults: bool = False,
) -> Episodes:
    """Indexes and checks one or more sources. The first load of a file reads it through once.

    All data that names no task is one task, however many files hold it. `mix` keeps sets apart.

    Args:
        sources: Paths, TFDS names, RLDS `tf.data.Dataset`s, DataFrames or arrays; see
            `docs/formats.md`.
        split: The TFDS split, by default `train`.
        observation_keys: The parts of a nested observation to keep, by default all of them.
        fields: Further arrays with a row for each step, such as `infos/cost`. They are kept as
            `Episode.extras`, and become fields of the windows.
        spaces: What the action or a part of the observation is, where its values leave that open:
            `discrete`, `continuous`, `image`, a list of labels or a Gymnasium space, by name.
        columns: For each role, such as `action`, the name or names of a table's columns. The
            usual names are found without it; see `docs/tables.md`.
        remembered: A model's `data` or a policy's `card.data`. Tables are then read with the
            columns that it was trained on, where `columns` names no others.
        allow_faults: Load data with NaNs or impossible actions, to inspect it.

    Raises:
        InputError: A source is missing, damaged, empty or at odds with the others.
    """
    if len(sources) == 1 and is_list_of_paths(sources[0]):
        sources = tuple(sources[0])
    if not sources:
        raise InputError("No data was named.")
    declared = {key: written(space) for key, space in (spaces or {}).items()}
    shards, parts = list[Shard](), []
    known = next((x.columns for x in (remembered.tasks if remembered else ()) if x.columns), ())
    for source in _tables_together(sources):
        found, index = open_and_index(
            source,
            split=split,
            observation_keys=observation_keys,
            fields=fields,
            spaces=declared,
            columns=roles.checked(columns),
            remembered=roles.worth_remembering(known),
        )
        if not len(index.entries):
            name = source if isinstance(source, str | os.PathLike) else "The data"
            raise InputError(f"{name} is empty: it has no episode with an action.")
        if index.faults and not allow_faults:
            raise InputError(next(iter(index.faults.values())))
        parts.append((index, len(shards), found[0].name))
        shards += found
    if labels := joined_labels([task for index, _, _ in parts for task in index.tasks]):
        options: dict[str, Any] = {
            "split": split,
            "observation_keys": observation_keys,
            "fields": fields,
            "columns": columns,
            "remembered": remembered,
        }
        return load_episodes(
            *sources, spaces=declared | labels, allow_faults=allow_faults, **options
        )
    episodes = _with_named_tasks(shards, parts[0][0] if len(parts) == 1 else join(parts))
    _ = episodes.spec  # Refuses tasks whose actions differ, now rather than at first use.
    return episodes


def label_of(shard: Shard) -> str:
    """What to call a shard's episodes: its file's name, without a number at the end."""
    # Minari's files have the same names in every data set, and lie in its folder `data`.
    if minari := re.search(
        r"([^/]+)/data(/main_data\.hdf5)?( \(episodes from \d+\))?$", shard.name
    ):
        return minari[1]
    if tables := re.search(r"([^/]+) \(\d+ tables\)$", shard.name):
        return tables[1]
    name = Path(shard.files[0]).stem if shard.files else shard.name.removesuffix(" in memory")
    return re.sub(r"(^|[-_])\d+(-of-\d+)?$", "", name) or "episodes"


def _with_named_tasks(shards: Sequence[Shard], index: Index) -> Episodes:
    """Names the unnamed task after its files if they agree, and otherwise after their folder."""
    unnamed = [number for number, task in enumerate(index.tasks) if not task.name]
    if not unnamed:
        return Episodes.of(shards, index)
    holders = np.unique(index.entries["shard"][np.isin(index.entries["task"], unnamed)])
    labels = {label_of(shards[shard]) for shard in holders}
    folders = {Path(file).absolute().parent for x in holders for file in shards[x].files[:1]}
    name = next(iter(labels)) if len(labels) == 1 else "episodes"
    if len(labels) > 1 and folders:
        name = Path(os.path.commonpath(folders)).resolve().name or name
    tasks = [dataclasses.replace(task, name=task.name or name) for task in index.tasks]
    episodes = Episodes.of(shards, dataclasses.replace(index, tasks=tasks))
    return dataclasses.replace(episodes, pooled=(name,) * (len(labels) > 1))


def _tables_together(sources: Sequence[Any]) -> list[Any]:
    """A shell spreads a glob into many names, whose tables still share episodes and labels."""
    tables = [source for source in sources if is_table(source)]
    others = [source for source in sources if not is_table(source)]
    return [*others, tuple(map(os.fspath, tables))] if len(tables) > 1 else list(sources)
