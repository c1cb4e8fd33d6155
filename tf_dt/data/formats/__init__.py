"""Readers for every kind of data, one a file, behind `open_source`. See docs/formats.md."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tf_dt.data.formats import flat, paths, trajectories
from tf_dt.data.formats.failures import blame
from tf_dt.data.source import EncodedFrames, Episode, Finding, Shard, Unused
from tf_dt.errors import InputError, unknown
from tf_dt.specs import map_observation

__all__ = ["open_source"]


def open_source(
    source: Any, *, split: str | None = None, observation_keys: Sequence[str] | None = None
) -> list[Shard]:
    """Finds the shards of a data set, without a pass over its data.

    Args:
        source: A file, folder or glob; a TFDS name or local Minari id; an RLDS `tf.data.Dataset`;
            a dict of flat arrays under D4RL's keys; or a list of trajectory dicts or `Episode`s.
        split: The split of a TFDS data set, such as `val` or `train[:10%]`.
        observation_keys: The parts of a dict observation to keep. Nested keys are joined by `/`.
    """
    if isinstance(source, str | os.PathLike):
        shards = paths.open_name(os.fspath(source), split)
    else:
        shards = [_open_in_memory(source)]
        with blame(shards[0].name):
            paths.refuse_split(split)
    keys = [observation_keys] if isinstance(observation_keys, str) else observation_keys
    return [
        dataclasses.replace(shard, read=functools.partial(_read, shard, keys)) for shard in shards
    ]


def _open_in_memory(source: Any) -> Shard:
    if isinstance(source, Mapping):
        return Shard("arrays in memory", lambda: flat.read_arrays(source, "arrays"))
    if isinstance(source, list | tuple):
        return Shard("episodes in memory", lambda: trajectories.read(source, "episodes"))
    # Nobody can hold a tf.data.Dataset before TensorFlow is imported.
    if "tensorflow" in sys.modules:
        from tf_dt.data.formats import rlds_dataset

        if rlds_dataset.recognises(source):
            return Shard("tf.data.Dataset", lambda: rlds_dataset.read(source))
    raise InputError(
        f"Cannot read episodes from a {type(source).__name__}. Pass a path, a data set's name, "
        "an RLDS tf.data.Dataset, a dict of arrays, or a list of trajectories or episodes."
    )


def _read(shard: Shard, keys: Sequence[str] | None) -> Iterator[Episode | Finding]:
    """What all formats share: errors that name the shard, key selection, and nothing empty."""
    with blame(shard.name):
        for item in shard.read():
            if isinstance(item, Unused):
                yield item
            elif isinstance(item, Finding):
                if item.count:
                    yield item
            elif len(item):
                yield _traceable(_select(item, keys) if keys else item, shard.name)


def _traceable(episode: Episode, origin: str) -> Episode:
    def each(part: Any) -> Any:
        return dataclasses.replace(part, origin=origin) if isinstance(part, EncodedFrames) else part

    return dataclasses.replace(episode, observation=map_observation(each, episode.observation))


def _select(episode: Episode, keys: Sequence[str]) -> Episode:
    if not isinstance(episode.observation, Mapping):
        raise InputError(f"cannot select {list(keys)}: the observation is one array, with no keys.")
    for key in keys:
        if key not in episode.observation:
            raise unknown("observation key", key, episode.observation)
    return dataclasses.replace(episode, observation={key: episode.observation[key] for key in keys})
