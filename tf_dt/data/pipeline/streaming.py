"""Data larger than memory: a run of pools, each a fresh, well-mixed sample of the whole.

What a pool holds follows from the index, the seed and the pool's number. So the stream can start at
any batch, without decoding what came before, and give what an unbroken one would have.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.data.pipeline.batching import Draws, Purpose, numbered
from tf_dt.data.pipeline.conversion import as_records
from tf_dt.data.pipeline.lanes import Lanes
from tf_dt.data.pipeline.pool import ORIGIN, Pool
from tf_dt.data.pipeline.rows import IndexedEpisodes, RowFormat, without_autograph
from tf_dt.data.pipeline.spans import Span, SpanReader
from tf_dt.specs import Tensor

USES_OF_A_STEP = 4
"""How often, on average, a step is trained on before its pool is replaced."""


def streamed_chunks(
    episodes: IndexedEpisodes,
    form: RowFormat,
    draws: Draws,
    augment: CropRotate | None,
    pass_numbers: tf.data.Dataset,
    first: int,
    memory_budget: int,
) -> tf.data.Dataset:
    """The chunks of batches from the chunk `first` on. One pool fills while another is in use."""
    Lanes.plan(episodes.table, form, memory_budget)  # Refuses a budget before any conversion.
    table, files = as_records(episodes)
    lanes = Lanes.plan(table, form, memory_budget)
    reader = SpanReader(episodes, table[lanes.order], files, form, lanes)
    size = len(lanes) * lanes.spans
    windows = USES_OF_A_STEP * size * lanes.span_windows / form.spec.steps
    chunks = math.ceil(windows / (draws.batch_size * draws.chunk))
    first_pool = first // chunks

    def spans_of_round(pass_number: Tensor, number: Tensor) -> tf.data.Dataset:
        bundles = lanes.bundles(draws.key(Purpose.SHARDS, pass_number, 0), number)
        skipped = tf.maximum(first_pool - number * lanes.pools, 0)

        def lane(at: Tensor) -> tf.data.Dataset:
            key = draws.key(Purpose.SPANS, pass_number, number * len(lanes) + at)
            return reader.lane(key, bundles[at], skipped * lanes.spans)

        spans = tf.data.Dataset.range(len(lanes)).interleave(
            without_autograph(lane), len(lanes), num_parallel_calls=len(lanes), deterministic=True
        )
        pools = number * lanes.pools + tf.range(skipped * size, lanes.pools * size) // size
        labels = tf.stack([tf.fill(tf.shape(pools), pass_number), pools], axis=1)
        return tf.data.Dataset.zip((tf.data.Dataset.from_tensor_slices(labels), spans))

    def checked(label: Tensor, read: tuple[Any, ...]) -> tuple[Tensor, Span]:
        return label, reader.checked(*read)

    def chunks_of_pool(labels: Tensor, spans: Span) -> tf.data.Dataset:
        pass_number, number = tf.unstack(labels[0])
        shift = np.outer(np.arange(size) * lanes.span_rows, np.arange(6) == ORIGIN)
        pool = Pool(
            tf.nest.map_structure(lambda x: tf.reshape(x, (-1, *x.shape[2:])), spans["rows"]),
            spans["place"] + shift,
            tf.constant(np.cumsum(np.tile(lanes.stretches[:, 1], lanes.spans))),
        )
        numbers = tf.data.Dataset.range(tf.maximum(number * chunks, first), (number + 1) * chunks)
        chunk = without_autograph(lambda at: draws.chunk_of(pool, form, augment, pass_number, at))
        # Drawn in here, the last chunk lets go of this pool before the one after next is begun.
        return numbers.map(chunk, tf.data.AUTOTUNE, deterministic=True)

    options = tf.data.Options()
    # Fused, they write each span straight into the next pool, while the present one is in use.
    options.experimental_optimization.map_and_batch_fusion = True
    return (
        numbered(pass_numbers, first_pool // lanes.pools)
        .flat_map(without_autograph(spans_of_round))
        .map(without_autograph(checked), 2, deterministic=True)
        .batch(size, drop_remainder=True)
        .flat_map(without_autograph(chunks_of_pool))
        .with_options(options)
    )
