"""d3rlpy's HDF5 files: flat arrays up to its version 1, and arrays for each episode from 2 on."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from tf_dt.data.formats import assembly, locomotion
from tf_dt.data.formats.columns import Converted, Table
from tf_dt.data.source import Item, Unused

_COLUMNS = ("observations", "actions", "rewards", "terminated")
_HEADER = frozenset({"columns", "discrete_action", "num_episodes", "version"})


def with_action_kind(table: Table, file: h5py.File) -> Table:
    """A flat file says whether its actions are discrete, whatever their type."""
    dtype = np.int64 if file["discrete_action"][()] else np.float32
    actions = Converted(table.actions, lambda rows: rows.astype(dtype))
    return dataclasses.replace(table, actions=actions, unread=table.unread - _HEADER)


def has_discrete_actions(file: h5py.File, count: int) -> bool:
    """A file of episodes stores discrete actions as floats too, so only all their values tell."""
    every = (_column(file, "actions", index) for index in range(count))
    return all(
        actions.size == len(actions) and np.all((actions >= 0) & (actions % 1 == 0))
        for actions in every
    )


def read_episodes(
    file: h5py.File, name: str, indices: range, discrete: bool, extras: Sequence[str]
) -> Iterator[Item]:
    """Every row is a step, and `terminated_{index}` tells a terminal from a time-out."""
    if indices.start == 0:
        keys = {re.sub(r"(_\d+)+$", "", key) for key in file}
        yield Unused(tuple(keys - _HEADER - {*_COLUMNS, *extras}))
    for index in indices:
        observation, action, reward, terminal = (_column(file, key, index) for key in _COLUMNS)
        action = action.astype(np.int64 if discrete else np.float32)
        task = locomotion.task_of_file(name, observation, action)
        episode = assembly.make_episode(observation, action, reward, terminal, task)
        yield dataclasses.replace(
            episode, extras={key: _column(file, key, index) for key in extras}
        )


def estimate_steps(file: h5py.File, count: int) -> int:
    """The steps in a file of episodes, going by the first."""
    return count * len(file.get("rewards_0", ()))


def _column(file: h5py.File, key: str, index: int) -> Any:
    """One episode's array, or its tuple of arrays, which are stored as `{key}_{index}_{part}`."""
    names = (f"{key}_{index}_{part}" for part in itertools.count())
    parts = tuple(file[name][()] for name in itertools.takewhile(file.__contains__, names))
    return parts or assembly.require(file, f"{key}_{index}")[0][()]
