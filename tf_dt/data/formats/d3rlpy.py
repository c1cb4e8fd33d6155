"""d3rlpy's HDF5 files: flat arrays up to its version 1, and arrays for each episode from 2 on."""

import itertools
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from tf_dt.data.formats import fields, flat, locomotion
from tf_dt.data.source import Episode, Finding


def read_flat(file: h5py.File, name: str, rows: range) -> Iterator[Episode | Finding]:
    """Episodes end at `episode_terminals`. `terminals` counts only there: it may start earlier."""
    observations, actions, rewards, terminals = fields.require(
        file, "observations", "actions", "rewards", "terminals"
    )
    task = locomotion.task_for(name, observations, actions)
    if file["discrete_action"][()]:
        actions = actions.astype(np.int64)
    ends = fields.per_step("episode_terminals", file.get("episode_terminals", terminals), bool)
    terminals = fields.per_step("terminals", terminals, bool) & ends
    return flat.split(flat.Table(observations, actions, rewards, terminals, ends), task, rows)


def read_episodes(file: h5py.File, name: str, indices: range) -> Iterator[Episode]:
    """Every row is a step, and `terminated_{index}` tells a terminal from a time-out."""
    if not indices:
        return
    # d3rlpy stores discrete actions as floats too, and tells them apart by their values.
    first_actions = _column(file, "actions", 0)
    discrete = first_actions.size == len(first_actions) and not np.any(first_actions % 1)
    for index in indices:
        observation, action, reward, terminal = (
            _column(file, key, index)
            for key in ("observations", "actions", "rewards", "terminated")
        )
        action = action.astype(np.int64 if discrete else np.float32)
        task = locomotion.task_for(name, observation, action)
        yield fields.make_episode(observation, action, reward, terminal, task)


def estimate_steps(file: h5py.File) -> int:
    """The steps in a file of episodes, going by the first."""
    return int(file["num_episodes"][()]) * len(file.get("rewards_0", ()))


def _column(file: h5py.File, key: str, index: int) -> Any:
    """One episode's array, or its tuple of arrays, which are stored as `{key}_{index}_{part}`."""
    names = (f"{key}_{index}_{part}" for part in itertools.count())
    parts = tuple(file[name][()] for name in itertools.takewhile(file.__contains__, names))
    return parts or fields.require(file, f"{key}_{index}")[0][()]
