"""Lists with one dict of arrays for each episode, in memory or pickled."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.blocks import in_batches
from tf_dt.data.formats import (
    assembly,
    columns,
    end_marks,
    ends,
    flat,
    locomotion,
    stable_baselines,
)
from tf_dt.data.source import Episode, Finding, Item, Shard, Unused
from tf_dt.errors import InputError
from tf_dt.ops.canonical import flatten
from tf_dt.runtime import pickles


def open_pickle(path: Path, extras: Sequence[str]) -> list[Shard]:
    size = path.stat().st_size
    limits.LOADED_BYTES.check(size)
    return [Shard(str(path), lambda: _read_pickle(path, extras), (str(path),), held_bytes=size)]


def read(trajectories: Sequence[Any], name: str, extras: Sequence[str]) -> Iterator[Item]:
    """Each item is one episode, whatever its flags say. It is terminal if its last step is."""
    limits.EPISODES.check(len(trajectories))
    for kind, items in itertools.groupby(trajectories, type):
        if issubclass(kind, Episode):
            yield from map(assembly.checked, items)
        elif issubclass(kind, Mapping):
            for keys, alike in itertools.groupby(map(flatten, items), tuple):
                yield from _read_alike(alike, keys, name, extras)
        else:
            raise InputError(
                f"an item is a {kind.__name__}, but each should be a dict with one episode's "
                "observations, actions and rewards."
            )


def _read_pickle(path: Path, extras: Sequence[str]) -> Iterator[Item]:
    content = pickles.load_arrays(path, most_bytes=limits.LOADED_BYTES.most)
    if stable_baselines.is_buffer(content):
        return stable_baselines.read(content, path.stem, extras)
    if isinstance(content, Mapping):
        return flat.read_arrays(flatten(content), path.stem, extras)
    if isinstance(content, list | tuple):
        return read(content, path.stem, extras)
    raise InputError(f"holds a {type(content).__name__}, not a list of trajectory dicts.")


def _read_alike(
    trajectories: Iterator[dict[str, Any]], keys: Sequence[str], name: str, extras: Sequence[str]
) -> Iterator[Item]:
    """Dicts with the same keys are joined and read as one table, as each alone would be slow."""
    found = columns.find_keys(keys, extras)
    marks = {*columns.FLAG_KEYS, *end_marks.HINTS["continues"]}.intersection(keys)
    needed = columns.keys_of(found) | marks | {*extras, *assembly.beside(keys).values()}
    yield Unused(tuple(sorted({*keys} - needed)))
    loaded = ({key: np.asarray(each[key]) for key in needed} for each in trajectories)
    counted = min(columns.keys_of({"": found.get("rewards", found["actions"])}))
    for batch in in_batches(loaded, functools.partial(_describe, counted=counted)):
        lengths = np.array([len(each[counted]) for each in batch])
        if lengths.any():
            batch = list(itertools.compress(batch, lengths))
            yield from _read_joined(batch, lengths[lengths > 0], found, name, extras)


def _describe(trajectory: dict[str, np.ndarray], counted: str) -> tuple[Any, int]:
    """What trajectories must share to be joined, and its bytes. `counted` has a row a step."""
    if trajectory[counted].ndim == 0:
        raise InputError(
            "the list holds single transitions. Use the episodic form of the data, with one dict "
            "of `[steps, ...]` arrays for each episode."
        )
    steps, arrays = len(trajectory[counted]), trajectory.values()
    form = [(x.dtype, x.shape[1:], len(x) - steps) if x.ndim else None for x in arrays]
    return form, sum([x.nbytes for x in arrays])


def _read_joined(
    batch: list[dict[str, np.ndarray]],
    lengths: np.ndarray,
    found: Mapping[str, Any],
    name: str,
    extras: Sequence[str],
) -> Iterator[Item]:
    lasts, first = np.cumsum(lengths) - 1, batch[0]
    observed = columns.keys_of({"": found["observations"]})
    has_final_row = all(first[key].shape[:1] == (lengths[0] + 1,) for key in observed)
    arrays = {}
    for key in first:
        parts = [each[key] for each in batch]
        if first[key].ndim == 1 and key.endswith("embedding"):  # Of a whole trajectory.
            arrays[key] = np.repeat(parts, lengths, axis=0)
            continue
        if first[key].ndim == 0 and key in columns.keys_of(found):
            raise InputError(f"'{key}' is one value, but should have a row for each step.")
        if first[key].ndim == 0:  # One value for the whole trajectory.
            arrays[key] = np.repeat(parts, lengths)
            if key in columns.FLAG_KEYS:
                arrays[key][np.delete(np.arange(lasts[-1]), lasts[:-1])] = 0
        elif has_final_row and key in observed:
            arrays[key] = np.concatenate([part[:-1] for part in parts])
            upcoming = "next_observations" + "".join(key.partition("/")[1:])
            arrays[upcoming] = np.concatenate([part[1:] for part in parts])
        elif has_final_row and key in assembly.beside(first).values():
            arrays[key] = np.concatenate([x[:n] for x, n in zip(parts, lengths, strict=True)])
        elif len(first[key]) != lengths[0] and key not in end_marks.HINTS["continues"]:
            raise assembly.unequal_lengths({k: len(x) for k, x in first.items() if x.ndim})
        else:
            arrays.setdefault(key, np.concatenate(parts))
    table = columns.read_table(arrays, extras)
    marks = end_marks.Marks({**table.marks, "episode_lengths": lengths}, len(table))
    task = flat.task_of(table, name)
    terminal = marks.terminal[lasts]
    yield Unused(tuple(sorted(table.unread - marks.used)))
    yield from flat.read_block(table, 0, lengths, terminal, task, separate=True)
    early = marks.flagged.copy()
    early[lasts] = False
    reason = "trajectories with an end flag before their last step, kept whole"
    yield Finding(reason, int(np.logical_or.reduceat(early, lasts + 1 - lengths).sum()), False)
    if task.environment and marks.truncated is None:
        yield ends.suspected_time_outs(terminal & (lengths == locomotion.TIME_LIMIT))
