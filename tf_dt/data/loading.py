"""From anything that holds episodes to `Episodes`."""

import os
from collections.abc import Sequence
from typing import Any

from tf_dt.data.episodes import Episodes, mix
from tf_dt.data.formats import open_source
from tf_dt.data.statistics import index_source
from tf_dt.errors import InputError


def load_episodes(
    *sources: Any,
    split: str | None = None,
    observation_keys: Sequence[str] | None = None,
    allow_faults: bool = False,
) -> Episodes:
    """Indexes and checks one or more sources. The first load of a file reads it through once.

    Args:
        sources: Paths, TFDS names, RLDS `tf.data.Dataset`s or arrays; see `docs/formats.md`.
        split: The TFDS split, by default `train`.
        observation_keys: The parts of a nested observation to keep, by default all numeric ones.
        allow_faults: Load data with NaNs or impossible actions, to inspect it.

    Raises:
        InputError: A source is missing, damaged, empty or at odds with the others.
    """
    if len(sources) == 1 and _is_list_of_paths(sources[0]):
        sources = tuple(sources[0])
    if not sources:
        raise InputError("No data was named.")
    parts = []
    for source in sources:
        shards = open_source(source, split=split, observation_keys=observation_keys)
        index = index_source(shards, options=repr((split, observation_keys)))
        if not index.entries:
            name = source if isinstance(source, str | os.PathLike) else "The data"
            raise InputError(f"{name} is empty: it has no episode with an action.")
        if index.faults and not allow_faults:
            raise InputError(next(iter(index.faults.values())))
        parts.append(Episodes.of(shards, index))
    episodes = parts[0] if len(parts) == 1 else mix(parts)
    _ = episodes.spec  # Refuses tasks whose actions differ, now rather than at first use.
    return episodes


def _is_list_of_paths(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(
        isinstance(s, str | os.PathLike) for s in source
    )
