"""Readers for every kind of data, one a file, behind `open_source`. See docs/formats.md."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tf_dt.data.blocks import episodes_of
from tf_dt.data.formats import assembly, flat, paths, stable_baselines, trajectories
from tf_dt.data.formats.declared import Declared
from tf_dt.data.formats.failures import blame
from tf_dt.data.formats.request import Request
from tf_dt.data.formats.tables import roles
from tf_dt.data.formats.tables.roles import Columns
from tf_dt.data.source import Block, EncodedFrames, Episode, Finding, Item, Shard, Unused
from tf_dt.errors import InputError, unknown
from tf_dt.ops.canonical import flatten
from tf_dt.specs import map_observation, observation_items

__all__ = ["is_list_of_paths", "open_source"]


def open_source(
    source: Any,
    *,
    split: str | None = None,
    observation_keys: Sequence[str] | None = None,
    fields: Sequence[str] = (),
    spaces: Mapping[str, Any] | None = None,
    columns: Any = None,
    remembered: Columns = (),
) -> list[Shard]:
    """Finds the shards of a data set, without a pass over its steps.

    Args:
        source: A file, folder or glob; a TFDS name or local Minari id; an RLDS `tf.data.Dataset`;
            a dict of flat arrays under D4RL's keys; a list of trajectory dicts or `Episode`s; a
            DataFrame; a buffer of Stable-Baselines3; or a list of paths, whose tables are joined.
        split: The split of a TFDS data set, such as `val` or `train[:10%]`.
        observation_keys: The parts of a dict observation to keep. Nested keys are joined by `/`.
        fields: Further arrays with a row for each step, to keep as `Episode.extras`.
        spaces: What some arrays are, as `envs.spaces.declared_parts` reads it, by name.
        columns: For each role, the name or names of a table's columns.
        remembered: The same, for the roles that `columns` leaves open. Other formats ignore it.
    """
    keys = _names(observation_keys or ()) or None
    declared = Declared(spaces or {})
    request = Request(
        split,
        keys,
        _names([*_names(fields), *declared.masks]),
        roles.checked(columns),
        remembered,
        (*(spaces or ()),),
    )
    for name in assembly.STANDARD_FIELDS.intersection(request.extras):
        raise InputError(f"'{name}' is a field of every window already. Leave it out of `fields`.")
    if isinstance(source, str | os.PathLike):
        shards = paths.open_names([os.fspath(source)], request)
    elif is_list_of_paths(source) and source:
        shards = paths.open_names(list(map(os.fspath, source)), request)
    elif _is_table(source, request):
        from tf_dt.data.formats.tables import reader

        shards = [reader.open_frame(source, request)]
    else:
        shards = [_open_in_memory(source, request)]
        with blame(shards[0].name):
            request.refuse_columns()
            request.refuse_split()
    # A graph would read the records as they are stored, and not as they are declared.
    return [
        dataclasses.replace(
            shard,
            read=functools.partial(_read, shard, request, declared),
            scan=functools.partial(_scan, shard, request, declared),
            records=None if spaces else shard.records,
        )
        for shard in shards
    ]


def is_list_of_paths(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(
        isinstance(each, str | os.PathLike) for each in source
    )


def _is_table(source: Any, request: Request) -> bool:
    if isinstance(source, Mapping):
        known = dict(request.remembered).get("observation", ())
        return bool(request.columns) or any(name in source for name in known)
    return hasattr(source, "__arrow_c_stream__") or hasattr(source, "reset_index")


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _open_in_memory(source: Any, request: Request) -> Shard:
    extras = request.extras
    if stable_baselines.is_buffer(source):
        return Shard("buffer in memory", lambda: stable_baselines.read(source, "", extras))
    if isinstance(source, Mapping):
        return Shard("arrays in memory", lambda: flat.read_arrays(flatten(source), "", extras))
    if isinstance(source, list | tuple):
        return Shard("episodes in memory", lambda: trajectories.read(source, "", extras))
    # Nobody can hold a tf.data.Dataset before TensorFlow is imported.
    if "tensorflow" in sys.modules:
        from tf_dt.data.formats import rlds_dataset

        if rlds_dataset.recognises(source):
            keys = request.observation_keys
            return Shard("tf.data.Dataset", lambda: rlds_dataset.read(source, keys, extras))
    raise InputError(
        f"Cannot read episodes from a {type(source).__name__}. Pass a path, a data set's name, "
        "a DataFrame, an RLDS tf.data.Dataset, a dict of arrays, or a list of trajectories or "
        "episodes."
    )


def _read(shard: Shard, request: Request, declared: Declared) -> Iterator[Item]:
    for item in _scan(shard, request, declared):
        yield from episodes_of(item) if isinstance(item, Block) else [item]


def _scan(shard: Shard, request: Request, declared: Declared) -> Iterator[Item]:
    """What all formats share: errors that name the shard, selection of keys, and nothing empty."""
    with blame(shard.name):
        for item in shard.read():
            if isinstance(item, Finding | Unused):
                if item.count if isinstance(item, Finding) else item.keys:
                    yield item
            elif len(steps := item.steps if isinstance(item, Block) else item):
                kept = _as_requested(steps, request, shard.name)
                if left_out := _keys(steps) - _keys(kept):
                    yield Unused(tuple(left_out))
                yield declared(_with_steps(item, kept) if isinstance(item, Block) else kept)


def _as_requested(episode: Episode, request: Request, origin: str) -> Episode:
    def traceable(part: Any) -> Any:
        return dataclasses.replace(part, origin=origin) if isinstance(part, EncodedFrames) else part

    observation, extras = episode.observation, episode.extras
    if keys := request.observation_keys:
        if not isinstance(observation, Mapping):
            raise InputError(
                f"cannot select {list(keys)}: the observation is one array, with no keys."
            )
        observation = _select(observation, keys, "observation key")
    if request.extras:
        extras = _select(extras, request.extras, "field")
    task, names = episode.task, observation_items(observation)
    if len(kept := [x for x in task.spaces if x.name("observation") in names]) < len(task.spaces):
        task = dataclasses.replace(task, spaces=tuple(kept))
    return dataclasses.replace(
        episode,
        task=task,
        observation=map_observation(traceable, observation),
        extras=assembly.canonical_extras(extras, len(episode)),
    )


def _select(arrays: Mapping[str, Any], keys: Sequence[str], kind: str) -> dict[str, Any]:
    for key in keys:
        if key not in arrays:
            raise unknown(kind, key, arrays, "" if arrays else "The data has none.")
    return {key: arrays[key] for key in keys}


def _keys(episode: Episode) -> set[str]:
    parts = episode.observation if isinstance(episode.observation, dict) else ()
    return {*episode.extras, *(f"observation/{key}" for key in parts)}


def _with_steps(block: Block, steps: Episode) -> Block:
    final = block.final
    if final is not None:
        final = map_observation(lambda _, part: part, steps.observation, final)
    return dataclasses.replace(block, steps=steps, final=final)
