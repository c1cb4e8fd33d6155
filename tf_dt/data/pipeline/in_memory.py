"""Loads whole episodes into a pool, a few at a time, so that nothing is held twice."""

import functools
import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.pool import Pool
from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.data.source import Episode
from tf_dt.specs import (
    ArraySpec,
    Tensor,
    Window,
    from_observation_items,
    map_observation,
    observation_items,
)

MOST_UNCOMPRESSED = 2**30
"""Bytes of decoded steps. Above this, compressing frames is worth its time."""

BLOCK_BYTES, SLABS = 2**23, 16
"""Episodes are read in blocks of this many decoded bytes, whose frames are decoded in slabs."""


def load_pool(
    episodes: Iterable[Episode], table: Any, tasks: np.ndarray, form: RowFormat, compress: bool
) -> Pool:
    """A pool with one span for each episode.

    Args:
        table: Each episode's `steps`, `terminal`, `final_observation` and `weight`.
        tasks: The number of each episode's task in the windows.
        compress: Keep frames compressed.
    """
    steps, windows = table["steps"].astype(np.int64), form.window_counts(table)
    counts, observed = form.row_counts(table)
    origins = np.cumsum(counts) - counts
    rows = blank_rows(form, counts.sum(), compress)
    fields_read = observation_items(form.read.observation)
    size, source = max(1, BLOCK_BYTES // form.step_bytes), iter(episodes)
    edges = [0, *np.flatnonzero(np.diff(origins // size)) + 1, len(steps)]
    for block in itertools.starmap(slice, itertools.pairwise(edges)):
        some = list(itertools.islice(source, block.stop - block.start))
        raw = {
            "action": np.concatenate([episode.action for episode in some]),
            "reward": np.concatenate([episode.reward for episode in some]),
            "extras": {
                name: np.concatenate([episode.extras[name][: len(episode)] for episode in some])
                for name in form.data.extras
            },
        }
        terminal, numbers = table["terminal"][block], np.arange(block.start, block.stop)
        fields = form.step_fields(raw, steps[block], terminal, tasks[block], numbers)
        places = _places(origins[block], steps[block])
        rows |= {name: _written(rows[name], places, values) for name, values in fields.items()}

        places, parts = _places(origins[block], observed[block]), {}
        by_episode = [observation_items(episode.observation) for episode in some]
        for key, flat in observation_items(rows["observation"]).items():
            column, done = [each[key] for each in by_episode], 0
            field, read = fields_read[key], functools.partial(form.observed, key)
            if field.is_image:
                slabs = _slabs(column, observed[block], 1 + size // SLABS)
                prepared = _frames(slabs, read if field.frames else np.asarray, compress)
            else:
                prepared = map(read, map(np.concatenate, _slabs(column, observed[block], size)))
            for values in prepared:
                flat = _written(flat, places[done : done + len(values)], values)
                done += len(values)
            parts[key] = flat
        rows["observation"] = from_observation_items(parts)
    rows["observation"] = map_observation(tf.convert_to_tensor, rows["observation"])
    spans = np.stack([origins, steps, counts, tasks, np.zeros_like(steps), windows], axis=1)
    return Pool(rows, tf.constant(spans), tf.constant(np.cumsum(windows * table["weight"])))


def pool_of(episodes: Sequence[Episode], form: RowFormat, compress: bool = False) -> Pool:
    """`load_pool` for episodes that have no index."""
    steps = np.array([len(episode) for episode in episodes])
    observed = [min(map(len, observation_items(e.observation).values())) for e in episodes]
    table = {
        "steps": steps,
        "terminal": np.array([episode.terminal for episode in episodes]),
        "final_observation": observed > steps,
        "weight": 1.0,
    }
    tasks = form.task_numbers([episode.task.name for episode in episodes])
    return load_pool(episodes, table, tasks, form, compress)


def blank_rows(form: RowFormat, capacity: int, compress: bool) -> Window:
    """The rows of an empty pool. Compressed frames are an array of `bytes`."""

    def zeros(field: ArraySpec, compress: bool) -> Tensor:
        if compress and field.is_image:  # Each write to a tensor of strings would copy all of it.
            return np.array([_compressed(np.zeros(field.shape, np.uint8))], object).repeat(
                1 + capacity
            )
        # Unlike `tf.zeros`, this always gives a buffer of its own, which can be written in place.
        return tf.fill((1 + capacity, *field.shape), np.zeros((), field.dtype))

    return {name: zeros(x, False) for name, x in form.stored.items() if name != "observation"} | {
        "observation": map_observation(lambda x: zeros(x, compress), form.read.observation)
    }


def _compressed(frame: np.ndarray) -> bytes:
    """A graph decodes this several times faster than a PNG."""
    return zlib.compress(frame.tobytes(), level=1)


def _places(origins: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The pool's rows for the first `counts` rows of episodes."""
    return 1 + np.arange(counts.sum()) + np.repeat(origins - (np.cumsum(counts) - counts), counts)


def _slabs(parts: Sequence[Any], counts: np.ndarray, size: int) -> Iterator[list[Any]]:
    """The first `counts` rows of `parts`, in lists of slices that have about `size` rows."""
    slab, held = [], 0
    for part, count in zip(parts, counts.tolist(), strict=True):
        for at in range(0, count, size):
            slab.append(part[at : min(at + size, count)])
            held += len(slab[-1])
            if held >= size:
                yield slab
                slab, held = [], 0
    if slab:
        yield slab


def _frames(
    slabs: Iterable[list[Any]], read: Callable[[Any], Any], compress: bool
) -> Iterator[Any]:
    """The frames of each slab as a pool holds them. The codecs run on all cores."""

    def prepared(slab: list[Any]) -> Any:
        frames = np.asarray(read(np.concatenate([np.asarray(part) for part in slab])))
        return [_compressed(frame) for frame in frames] if compress else frames

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        yield from threads.map(prepared, slabs)


def _written(flat: Tensor, places: np.ndarray, values: Any) -> Tensor:
    if isinstance(flat, np.ndarray):
        flat[places] = np.array(values, object)
        return flat
    return tf.raw_ops.InplaceUpdate(x=flat, i=places.astype(np.int32), v=values)
