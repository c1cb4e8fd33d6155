"""Which episodes a stream reads, and when. That follows from the index and the seed alone.

A stream is a run of rounds, each of several pools. In a round, each of a few lanes reads through a
bundle of neighbouring episodes, and gives every pool the same number of spans. A lane serves one
stratum: the episodes of one task and weight. It picks its bundle, and spans within that, in
proportion to their mass, which is their weight times their windows. So each window has exactly its
due chance, and each pool holds all tasks in their proper proportions.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.errors import InputError
from tf_dt.specs import Tensor

EPISODES_IN_A_POOL = 256
"""When a pool cannot hold this many whole episodes, it takes a share of each one's spans."""

SMALLEST_SHARE = 1 / 16
"""The least of an episode to take on average, since the rest was read for nothing."""

LANES, LANES_A_STRATUM, MOST_STRATA = 16, 4, 64
"""Each lane holds an open file and one episode, with its frames still encoded."""

SPANS_AHEAD = 3
"""What a lane decodes before a pool asks for it."""

POOLS_IN_MEMORY = 3
"""One is in use and one is filling. TensorFlow's allocator often keeps the one before those."""

FEWEST_SPANS = 16

MOST_ROWS_IN_A_POOL = 2**19
"""More would not mix better, and would delay the first batch."""

SMALL_FILE_BYTES = 2**28
"""Of decoded steps. Lanes may start in the middle of such a file, as skipping is quick."""

_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples cover [0, 1) more evenly than random numbers do.


@dataclass(frozen=True)
class Lanes:
    """The plan of a stream.

    Attributes:
        order: The rows of the episodes' table, by stratum, file and record, as in all below.
        mass: The sum of mass before each episode, and then the total.
        edges: The first episode of each bundle, and then the number of episodes.
        laps: How often a round goes through each bundle. A small one is in every pool.
        stretches: `[lanes, 2]`, the start and width of the mass from which each picks its bundle.
        span_size, span_rows: The most windows and rows in a span, with its blank row.
        span_windows: The mean of the windows in a span.
        spans: From each lane, in a pool.
        pools: In a round.
    """

    order: np.ndarray
    mass: np.ndarray
    edges: np.ndarray
    laps: np.ndarray
    stretches: np.ndarray
    span_size: int
    span_rows: int
    span_windows: float
    spans: int
    pools: int

    def __len__(self) -> int:
        return len(self.stretches)

    @classmethod
    def plan(cls, table: np.ndarray, form: RowFormat, memory_budget: int) -> Self:
        windows = form.window_counts(table)
        size, rows = _span_shape(table, windows, form)
        slots = memory_budget // (rows * form.step_bytes)
        if slots < FEWEST_SPANS:
            raise InputError(
                f"A memory budget of {memory_budget:,} bytes is too small to mix this data. "
                f"Give it at least {FEWEST_SPANS * rows * form.step_bytes:,}."
            )
        stratum = _strata(table, most=min(MOST_STRATA, slots // 8))
        order = np.lexsort((table["record"], table["shard"], stratum))
        table, windows, stratum = table[order], windows[order], stratum[order]
        mass = np.append(0, np.cumsum(windows * table["weight"]))
        counts = -(-windows // size)

        strata = _starts(stratum)
        wanted = min(max(LANES, LANES_A_STRATUM * len(strata)), slots // FEWEST_SPANS)
        cuts = _starts(stratum, table["shard"])
        largest = np.bincount(table["shard"], windows).max() * form.step_bytes
        if len(cuts) < wanted and largest <= SMALL_FILE_BYTES:
            cuts = np.arange(len(table))
        stretches = _stretches(mass[np.append(strata, len(table))], min(wanted, len(cuts)))
        lanes = len(stretches)

        in_a_pool = min(
            (slots - SPANS_AHEAD * lanes) // POOLS_IN_MEMORY, MOST_ROWS_IN_A_POOL // rows
        )
        spans = max(1, in_a_pool // lanes)
        of_an_episode = max(1, lanes * spans / EPISODES_IN_A_POOL)
        share = np.clip(of_an_episode / counts.mean(), SMALLEST_SHARE, 1)
        if len(table) <= lanes:  # Reading on would bring no more episodes into a pool.
            share = 1
        even = counts.sum() / lanes
        reach = even if len(cuts) == len(table) > 1 else min(even, spans / share)
        before = np.cumsum(counts) - counts
        edges = cuts[_starts(stratum[cuts], before[cuts] // reach)]
        sizes = np.add.reduceat(counts, edges)
        edges = np.append(edges, len(table))
        typical = np.average(sizes, weights=np.diff(mass[edges]))
        pools = max(1, round(share * typical / spans))
        laps = np.clip(np.round(typical / sizes), 1, pools)
        span_windows = mass[-1] / (counts * table["weight"]).sum()
        return cls(order, mass, edges, laps, stretches, size, rows, span_windows, spans, pools)

    def bundles(self, key: tf.Tensor, round_number: Tensor) -> tf.Tensor:
        """The bundle of each lane in a round. `key` is the same for all rounds."""
        offsets = tf.random.stateless_uniform([len(self)], key, dtype=tf.float64)
        points = self.stretches[:, 0] + _spread(offsets, round_number) * self.stretches[:, 1]
        return tf.searchsorted(self.mass[self.edges[1:-1]], points, side="right")

    def picks(self, key: tf.Tensor, bundle: Tensor, mass: Tensor) -> tuple[tf.Tensor, ...]:
        """For each of a lane's spans in a round: its lap, its episode, and how far into that it is.

        Args:
            mass: `self.mass`, as a tensor that the graph shares.
        """
        count = self.spans * self.pools
        uniform = tf.random.stateless_uniform([count + 1], key, dtype=tf.float64)
        numbers = tf.range(count, dtype=tf.float64)
        progress = (numbers + uniform[1:]) / count * tf.gather(self.laps, bundle)
        first, stop = tf.unstack(tf.gather(self.edges, [bundle, bundle + 1]))
        points = mass[first] + progress % 1 * (mass[stop] - mass[first])
        inner = tf.searchsorted(mass[first + 1 : stop], points, side="right", out_type=tf.int64)
        return tf.cast(progress, tf.int64), first + inner, _spread(uniform[0], numbers)


def _spread(offset: Tensor, number: Tensor) -> tf.Tensor:
    return (offset + tf.cast(number, tf.float64) * _GOLDEN) % 1


def _span_shape(table: np.ndarray, windows: np.ndarray, form: RowFormat) -> tuple[int, int]:
    """Enough windows that few rows are shared with neighbours, but few more than episodes have."""
    typical = math.ceil(np.average(windows, weights=windows * table["weight"]))
    size = min(max(64, 4 * form.spec.length), typical)
    return size, 1 + min(size + form.spec.length - 1, int(table["steps"].max()) + 1)


def _strata(table: np.ndarray, most: int) -> np.ndarray:
    weights, weight = np.unique(table["weight"], return_inverse=True)
    kinds, kind = np.unique(table["task"] * len(weights) + weight, return_inverse=True)
    return kind * min(most, len(kinds)) // len(kinds)


def _starts(*columns: np.ndarray) -> np.ndarray:
    """The first row, and those at which any column changes."""
    return np.flatnonzero(np.append(True, np.any([np.diff(x) != 0 for x in columns], axis=0)))


def _stretches(bounds: np.ndarray, lanes: int) -> np.ndarray:
    """Divides the mass between each two `bounds` among its share of `lanes`, at least one."""
    widths = np.diff(bounds)
    shares = np.maximum(1, np.round(lanes * widths / bounds[-1])).astype(int)
    return np.array(
        [
            (start + at * width / share, width / share)
            for start, width, share in zip(bounds, widths, shares, strict=False)
            for at in range(share)
        ]
    )
