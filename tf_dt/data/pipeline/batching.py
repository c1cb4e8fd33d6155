"""Draws numbered batches from pools. A batch depends only on its pool, seed, pass and number."""

import enum
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.data.pipeline.pool import Pool, draw_windows
from tf_dt.data.pipeline.rows import RowFormat, without_autograph
from tf_dt.specs import Tensor, Window

CHUNK_BYTES, MOST_IN_A_CHUNK = 2**20, 50
"""A call of a map's function costs more than a small batch, so it draws a chunk of several."""


class Purpose(enum.IntEnum):
    """Independent streams of one seed."""

    SAMPLING, AUGMENTING, SHARDS, SPANS = range(4)


@dataclass(frozen=True)
class Draws:
    """The random numbers of one worker's rows of each batch.

    Attributes:
        rows: Of the `batch_size` rows that have numbers, those that this worker makes.
        chunk: Batches that are drawn at once.
    """

    seed: tuple[int, ...]
    batch_size: int
    rows: range
    chunk: int

    def key(self, purpose: Purpose, pass_number: Tensor, number: Tensor) -> tf.Tensor:
        """A seed for stateless operations."""
        base = np.random.default_rng([*self.seed, purpose]).integers(2**62)
        return tf.stack([tf.constant(base) + pass_number, tf.cast(number, tf.int64)])

    def uniform(self, key: tf.Tensor, count: int, dtype: tf.DType) -> tf.Tensor:
        """`count` numbers for each of the worker's windows in a chunk."""
        every = tf.random.stateless_uniform((self.chunk, self.batch_size, count), key, dtype=dtype)
        return tf.reshape(every[:, self.rows.start : self.rows.stop], (-1, count))

    def augmented(
        self, window: Window, augment: CropRotate | None, pass_number: Tensor, number: Tensor
    ) -> Window:
        if augment is None:
            return window
        key = self.key(Purpose.AUGMENTING, pass_number, number)
        observation = augment.on_observation(
            window["observation"], lambda count: self.uniform(key, count, tf.float32)
        )
        return window | {"observation": observation}

    def chunk_of(
        self,
        pool: Pool,
        form: RowFormat,
        augment: CropRotate | None,
        pass_number: Tensor,
        number: Tensor,
    ) -> Window:
        """The chunk of that number, with a leading axis of batches if it has several."""
        uniform = self.uniform(self.key(Purpose.SAMPLING, pass_number, number), 2, tf.float64)
        window = self.augmented(draw_windows(pool, form, uniform), augment, pass_number, number)
        if self.chunk == 1:
            return window
        leading = self.chunk, len(self.rows)
        return tf.nest.map_structure(lambda x: tf.reshape(x, (*leading, *x.shape[1:])), window)

    def batches(self, chunks: tf.data.Dataset, start: int) -> tf.data.Dataset:
        """The endless batches from `start` on. `chunks` begin with the one that has it."""
        dataset = chunks.unbatch().skip(start % self.chunk) if self.chunk > 1 else chunks
        # There is nothing to tune, and closing an iterator can wait a minute for the tuner to wake.
        # `AUTOTUNE` then stands for the cores of the machine that runs the graph.
        options = tf.data.Options()
        options.autotune.enabled = False
        # Any rewriting of the graph makes a passing copy of all the data that it holds.
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
        return dataset.apply(endless).with_options(options)


def chunk_size(form: RowFormat, batch_size: int) -> int:
    batch_bytes = batch_size * form.spec.length * form.step_bytes
    return min(MOST_IN_A_CHUNK, max(1, CHUNK_BYTES // batch_bytes))


def numbered(pass_numbers: tf.data.Dataset, first: int) -> tf.data.Dataset:
    """The pass number, with each number from `first` on."""

    def pairs(pass_number: tf.Tensor) -> tf.data.Dataset:
        numbers = tf.data.Dataset.range(first, tf.int64.max)
        return tf.data.Dataset.zip((tf.data.Dataset.from_tensors(pass_number).repeat(), numbers))

    return pass_numbers.flat_map(without_autograph(pairs))
