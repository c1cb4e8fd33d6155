"""Data larger than memory: a run of pools, each a fresh, well-mixed sample of the whole.

What a pool holds follows from the index and the seed alone. So the stream can start at any batch,
without reading what came before, and give what an unbroken one would have.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.data.pool import Span, StepPool, step_bytes
from tf_dt.errors import InputError
from tf_dt.specs import WindowSpec

USES_OF_A_STEP = 4
"""How often, on average, a step is trained on before its pool is replaced."""

EPISODES_IN_A_POOL = 256
"""When a pool cannot hold this many whole episodes, it takes random spans of each instead."""

SMALLEST_SHARE = 1 / 16
"""The least of an episode to take on average, since the rest was read for nothing."""

OPEN_SHARDS = 8
"""Shards of one task that are read in turn. Each holds one episode, its frames still encoded."""

FEWEST_SPANS = 8

FIRST_POOL_STEPS = 32_768
"""Pools start this small and double, so that a large budget does not delay the first batch."""


class Stream:
    """Pools of half the budget. With several `workers`, each reads its own run of every task."""

    def __init__(
        self,
        episodes: Episodes,
        spec: WindowSpec,
        memory_budget: int,
        seed: tuple[int, ...],
        worker: int = 0,
        workers: int = 1,
    ) -> None:
        self._data, self._spec = episodes.spec, spec
        self._span_rows = min(_span_size(spec) + spec.length, episodes.longest + 1)
        pair_bytes = 2 * self._span_rows * step_bytes(episodes.spec)
        self._most_spans = memory_budget // pair_bytes
        if self._most_spans < FEWEST_SPANS:
            raise InputError(
                f"A memory budget of {memory_budget:,} bytes is too small to mix this data. "
                f"Give it at least {FEWEST_SPANS * pair_bytes:,}."
            )
        table = episodes.table
        kinds = table[["task", "weight"]]
        groups = [episodes.where(kinds == kind) for kind in np.unique(kinds)]
        self._dues = [(g.table["weight"] * _span_counts(g, spec)).sum() for g in groups]
        self._span_windows = (table["weight"] * _window_counts(episodes, spec)).sum() / sum(
            self._dues
        )
        share = self._most_spans / (EPISODES_IN_A_POOL * _span_counts(episodes, spec).mean())
        self._groups = [
            _Group(_part(group, worker, workers), spec, share, (*seed, worker, number))
            for number, group in enumerate(groups)
        ]

    def pools(self, batch_size: int, start: int) -> Iterator[tuple[StepPool, range]]:
        """Each pool and the batches to draw from it. The next fills while one is in use.

        Drop each pool before asking for the next, or three will be alive at once.
        """
        plan = self._plan(batch_size, start)
        spans, batches = next(plan)
        taken = self._apportion(spans.start)
        sources = [group.spans(at) for group, at in zip(self._groups, taken, strict=True)]

        def fill(spans: range) -> StepPool:
            pool = StepPool(self._data, self._spec, len(spans) * self._span_rows)
            counts = self._apportion(spans.stop) - self._apportion(spans.start)
            for source, count in zip(sources, counts, strict=True):
                for span in itertools.islice(source, count):
                    pool.add(span)
            return pool

        with ThreadPoolExecutor(1, "tf_dt-stream") as background:
            upcoming = background.submit(fill, spans)
            for next_spans, next_batches in plan:
                pool, upcoming = upcoming.result(), background.submit(fill, next_spans)
                yield pool, batches
                batches = next_batches

    def _plan(self, batch_size: int, start: int) -> Iterator[tuple[range, range]]:
        """The numbers of each pool's spans and of its batches, from the batch `start` on."""
        spans = batch = 0
        size = max(FEWEST_SPANS, FIRST_POOL_STEPS // self._span_rows)
        while True:
            size = min(size, self._most_spans)
            windows = USES_OF_A_STEP * size * self._span_windows / self._spec.steps
            batches = math.ceil(windows / batch_size)
            if size == self._most_spans and start > batch:
                skipped = (start - batch) // batches
                spans, batch = spans + skipped * size, batch + skipped * batches
            if batch + batches > start:
                yield range(spans, spans + size), range(max(batch, start), batch + batches)
            spans, batch, size = spans + size, batch + batches, 2 * size

    def _apportion(self, spans: int) -> np.ndarray:
        """How many of the first `spans` each group supplies. None falls as `spans` rises."""
        counts = []
        for due, remaining in zip(self._dues, np.cumsum(self._dues[::-1])[::-1], strict=True):
            counts.append(math.floor(spans * (due / remaining) + 0.5))
            spans -= counts[-1]
        return np.array(counts)


class _Group:
    """The endless spans of episodes with one task and weight: in each round, a `share` of all."""

    def __init__(
        self, episodes: Episodes, spec: WindowSpec, share: float, seed: tuple[int, ...]
    ) -> None:
        self._episodes, self._spec, self._seed = episodes, spec, seed
        self._counts = _span_counts(episodes, spec)
        self._round_size = math.ceil(np.clip(share, SMALLEST_SHARE, 1) * self._counts.sum())

    def spans(self, start: int) -> Iterator[Span]:
        first_round, skip = divmod(int(start), self._round_size)
        for number in itertools.count(first_round):
            random = np.random.default_rng([*self._seed, number])
            order = self._reading_order(random)
            ends = np.cumsum(self._counts[order])
            chosen = np.sort(random.choice(ends[-1], self._round_size, replace=False))[skip:]
            place = np.searchsorted(ends, chosen, "right")
            yield from self._read(order[place], chosen - ends[place] + self._counts[order[place]])
            skip = 0

    def _reading_order(self, random: np.random.Generator) -> np.ndarray:
        """Shuffles the shards into a few lanes, and goes along all lanes at an even pace."""
        shards, shard = np.unique(self._episodes.table["shard"], return_inverse=True)
        rank = random.permutation(len(shards))[shard]
        by_lane = np.lexsort((rank, rank % OPEN_SHARDS))
        pace = [(np.arange(n) + random.random(n)) / n for n in np.bincount(rank % OPEN_SHARDS)]
        return by_lane[np.argsort(np.concatenate(pace))]

    def _read(self, rows: np.ndarray, numbers: np.ndarray) -> Iterator[Span]:
        """Span `numbers[i]` of the episode in each of `rows`, which keep each shard's order."""
        table, size = self._episodes.table, _span_size(self._spec)
        wanted = self._episodes.where(np.isin(np.arange(len(table)), rows))
        readers = {part.table["shard"][0]: iter(part) for part in wanted.by_shard()}
        unread = Counter(wanted.table["shard"].tolist())
        for row, spans in itertools.groupby(zip(rows, numbers, strict=True), lambda pair: pair[0]):
            shard = table["shard"][row]
            whole = Span.whole(next(readers[shard]), self._spec)
            unread[shard] -= 1
            if not unread[shard]:
                del readers[shard]  # Closes its file.
            for _, number in spans:
                yield Span(whole.episode, number * size, min((number + 1) * size, whole.stop))


def _part(episodes: Episodes, worker: int, workers: int) -> Episodes:
    """One of `workers` runs of about equal steps. Too few episodes to divide are shared."""
    steps = episodes.table["steps"]
    owner = (np.cumsum(steps) - steps // 2 - 1) * workers // episodes.steps
    return episodes.where(owner == worker) if len(set(owner)) == workers else episodes


def _span_size(spec: WindowSpec) -> int:
    """Windows in a span: enough that the steps shared with its neighbours are few."""
    return max(64, 4 * spec.length)


def _window_counts(episodes: Episodes, spec: WindowSpec) -> np.ndarray:
    return episodes.table["steps"] + spec.steps - 1


def _span_counts(episodes: Episodes, spec: WindowSpec) -> np.ndarray:
    return -(-_window_counts(episodes, spec) // _span_size(spec))
