"""NumPy archives, under D4RL's keys or the `imitation` library's."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_dt.data.formats import fields, flat, locomotion
from tf_dt.data.source import Episode, Finding, Shard
from tf_dt.errors import InputError


def open_file(path: Path) -> list[Shard]:
    return [Shard(str(path), lambda: _read(path), (str(path),))]


def _read(path: Path) -> Iterator[Episode | Finding]:
    # Unlike `np.load`, this never takes a damaged archive for a pickle.
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        read = _read_imitation if {"acts", "indices"} <= set(arrays) else flat.read_arrays
        yield from read(arrays, path.stem)


def _read_imitation(arrays: Mapping[str, Any], name: str) -> Iterator[Episode]:
    """`indices` splits the steps, and each episode has one more observation than steps."""
    observations, actions, rewards, indices, terminals = fields.require(
        arrays, "obs", "acts", "rews", "indices", "terminal"
    )
    count = len(indices) + 1
    if len(observations) != len(actions) + count or len(terminals) != count:
        raise InputError(
            f"arrays have unequal lengths: {count} episodes with {len(actions)} actions need "
            f"{len(actions) + count} rows of obs and {count} of terminal, "
            f"but there are {len(observations)} and {len(terminals)}."
        )
    indices = indices.astype(np.int64)
    task = locomotion.task_for(name, observations, actions)
    for observation, action, reward, terminal in zip(
        np.split(observations, indices + np.arange(1, count)),
        np.split(actions, indices),
        np.split(rewards, indices),
        terminals,
        strict=True,
    ):
        yield fields.make_episode(observation, action, reward, terminal, task)
