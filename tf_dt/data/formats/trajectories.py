"""Lists with one dict of arrays for each episode, in memory or pickled."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_dt.data.formats import fields, flat, locomotion
from tf_dt.data.source import Episode, Finding, Shard
from tf_dt.errors import InputError
from tf_dt.runtime import pickles
from tf_dt.specs import observation_items


def open_pickle(path: Path) -> list[Shard]:
    return [Shard(str(path), lambda: _read_pickle(path), (str(path),))]


def read(trajectories: Sequence[Any], name: str) -> Iterator[Episode | Finding]:
    """A trajectory's end needs no flag: it is a time-out unless its last step is terminal."""
    for index, item in enumerate(trajectories):
        if isinstance(item, Episode):
            yield fields.checked(item)
        elif isinstance(item, Mapping):
            table = _table(item)
            task = locomotion.task_for(name, table.observations, table.actions)
            yield from (
                part for part in flat.split(table, task) if part is not fields.UNFLAGGED_END
            )
        else:
            raise InputError(
                f"item {index} is a {type(item).__name__}, but each should be a dict with one "
                "episode's observations, actions and rewards."
            )


def _read_pickle(path: Path) -> Iterator[Episode | Finding]:
    content = pickles.load_arrays(path)
    if isinstance(content, Mapping):
        return flat.read_arrays(content, path.stem)
    if isinstance(content, list | tuple):
        return read(content, path.stem)
    raise InputError(f"holds a {type(content).__name__}, not a list of trajectory dicts.")


def _table(trajectory: Mapping[str, Any]) -> flat.Table:
    columns = flat.find_columns(trajectory)
    if np.ndim(columns["rewards"]) == 0:
        raise InputError(
            "the list holds single transitions. Use the episodic form of the data, with one dict "
            "of `[steps, ...]` arrays for each episode."
        )
    steps = len(columns["rewards"])
    observations = columns["observations"]
    if all(len(part) == steps + 1 for part in observation_items(observations).values()):
        columns["observations"] = fields.take_rows(observations, slice(steps))
        columns["next_observations"] = fields.take_rows(observations, slice(1, None))
    for name in ("terminals", "timeouts"):
        if name in columns and columns[name].ndim == 0:  # One flag for the whole trajectory.
            columns[name] = (np.arange(steps) == steps - 1) & bool(columns[name])
    return flat.Table(**columns)
