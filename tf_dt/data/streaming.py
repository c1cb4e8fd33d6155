"""Data larger than memory: a run of pools, each a fresh, well-mixed sample of the whole."""

import heapq
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.data.pool import Span, StepPool, step_bytes
from tf_dt.data.source import Episode
from tf_dt.errors import InputError
from tf_dt.specs import WindowSpec

EPISODES_IN_A_POOL = 256
"""When a pool cannot hold this many whole episodes, it takes random spans of each instead."""

SMALLEST_SHARE = 1 / 16
"""The least of an episode to take on average, since the rest was read for nothing."""

OPEN_SHARDS = 8
"""Shards of one task that are read in turn. Each holds one episode, its frames still encoded."""

FEWEST_SPANS = 8

FIRST_POOL_STEPS = 32_768
"""Pools start this small and double, so that a large budget does not delay the first batch."""


def stream_pools(
    episodes: Episodes, spec: WindowSpec, memory_budget: int, random: np.random.Generator
) -> Iterator[StepPool]:
    """Yields pools of half the budget, filling the next one while the last is in use.

    Drop each pool before asking for the next, or three will be alive at once.
    """
    capacity = pool_capacity(episodes, spec, memory_budget)
    share = capacity / (EPISODES_IN_A_POOL * episodes.table["steps"].mean())
    spans = _mixed_spans(episodes, spec, max(share, SMALLEST_SHARE), random)

    def fill(size: int) -> StepPool:
        pool = StepPool(episodes.spec, spec, size)
        while pool.room >= _span_size(spec) + spec.length:
            pool.add(next(spans))
        return pool

    with ThreadPoolExecutor(1, "tf_dt-stream") as background:
        size = min(capacity, max(FIRST_POOL_STEPS, _fewest_steps(spec)))
        upcoming = background.submit(fill, size)
        while True:
            size = min(capacity, 2 * size)
            pool, upcoming = upcoming.result(), background.submit(fill, size)
            yield pool


def pool_capacity(episodes: Episodes, spec: WindowSpec, memory_budget: int) -> int:
    """The steps in each of the two pools."""
    pair_bytes = 2 * step_bytes(episodes.spec)
    least = _fewest_steps(spec) * pair_bytes
    if memory_budget < least:
        raise InputError(
            f"A memory budget of {memory_budget:,} bytes is too small to mix this data. "
            f"Give it at least {least:,}."
        )
    return memory_budget // pair_bytes


def _fewest_steps(spec: WindowSpec) -> int:
    return FEWEST_SPANS * (_span_size(spec) + spec.length)


def _span_size(spec: WindowSpec) -> int:
    """Windows in a span: enough that the steps shared with its neighbours are few."""
    return max(64, 4 * spec.length)


def _mixed_spans(
    episodes: Episodes, spec: WindowSpec, share: float, random: np.random.Generator
) -> Iterator[Span]:
    """Spans of every task and weight, always from the group that is furthest behind its due."""
    table = episodes.table
    groups = [
        episodes.where(table[["task", "weight"]] == key)
        for key in np.unique(table[["task", "weight"]])
    ]
    due = [(g.table["weight"] * (g.table["steps"] + spec.steps - 1)).sum() for g in groups]
    sources = [_random_spans(group, spec, share, random) for group in groups]
    progress = [(0.0, number) for number in range(len(groups))]
    while True:
        served, number = progress[0]
        span = next(sources[number])
        heapq.heapreplace(progress, (served + (span.stop - span.first) / due[number], number))
        yield span


def _random_spans(
    episodes: Episodes, spec: WindowSpec, share: float, random: np.random.Generator
) -> Iterator[Span]:
    size = _span_size(spec)
    for episode in _cycle_episodes(episodes, random):
        stop = Span.whole(episode, spec).stop
        for first in range(0, stop, size):
            if random.random() < share:
                yield Span(episode, first, min(first + size, stop))


def _cycle_episodes(episodes: Episodes, random: np.random.Generator) -> Iterator[Episode]:
    """Every episode once a round, from a few shards at a time, in a new order each round."""
    shards = episodes.by_shard()
    waiting = (iter(shards[i]) for _ in itertools.count() for i in random.permutation(len(shards)))
    reading = list(itertools.islice(waiting, min(OPEN_SHARDS, len(shards))))
    while True:
        slot = random.integers(len(reading))
        episode = next(reading[slot], None)
        if episode is None:
            reading[slot] = next(waiting)
        else:
            yield episode
