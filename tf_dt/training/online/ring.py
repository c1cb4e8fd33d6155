"""A pool in variables, where new steps take the place of the oldest."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline import in_memory
from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.data.pipeline.batching import Draws
from tf_dt.data.pipeline.pool import FIRST, ORIGIN, STOP, Pool
from tf_dt.data.pipeline.rows import RowFormat, without_autograph
from tf_dt.data.source import Episode
from tf_dt.specs import Window


class Ring:
    """Holds the last `capacity` rows. The oldest episode may have lost its first steps."""

    def __init__(self, form: RowFormat, capacity: int) -> None:
        self._form, self._capacity, self._end = form, capacity, 0
        self._compress = capacity * form.step_bytes > in_memory.MOST_UNCOMPRESSED
        self._spans = np.zeros((0, 6), np.int64)
        with tf.device("CPU:0"):
            rows = in_memory.blank_rows(form, capacity, self._compress)
            self._pool = Pool(
                tf.nest.map_structure(lambda x: tf.Variable(x, trainable=False), rows),
                tf.Variable(self._spans, trainable=False, shape=(None, 6)),
                tf.Variable(np.zeros(0), trainable=False, shape=(None,)),
            )
            self._lock = tf.CriticalSection()  # A strategy draws batches ahead.
        self._write = tf.function(self._locked_write, autograph=False, reduce_retracing=True)

    def add(self, episodes: Sequence[Episode]) -> None:
        if not episodes:
            return
        with tf.device("CPU:0"):
            new = in_memory.pool_of(episodes, self._form, self._compress)
            added, spans = len(new.rows["reward"]) - 1, np.array(new.spans)
            spans[:, ORIGIN] += self._end
            self._end += added
            self._spans = self._still_held(np.concatenate([self._spans, spans]))
            places = (
                1 + np.arange(self._end - min(added, self._capacity), self._end) % self._capacity
            )
            mass = np.cumsum(self._spans[:, STOP] - self._spans[:, FIRST], dtype=np.float64)
            self._write(
                Pool(new.rows, tf.constant(self._spans), tf.constant(mass)), tf.constant(places)
            )

    def windows(self, draws: Draws, augment: CropRotate | None, start: int) -> tf.data.Dataset:
        """Each chunk is drawn only when it is asked for, so a seed gives the same run again."""

        def chunk(number: tf.Tensor) -> Window:
            return self._lock.execute(
                lambda: draws.chunk_of(self._pool, self._form, augment, 0, number),
                exclusive_resource_access=False,
            )

        numbers = tf.data.Dataset.range(start // draws.chunk, tf.int64.max)
        return draws.batches(numbers.map(without_autograph(chunk)), start)

    def _still_held(self, spans: np.ndarray) -> np.ndarray:
        """Without the windows that would reach back to a row that has been overwritten."""
        lost, spec = self._end - self._capacity - spans[:, ORIGIN], self._form.spec
        spans[:, FIRST] = np.where(lost > 0, lost + spec.history + spec.steps - 1, 0)
        return spans[spans[:, FIRST] < spans[:, STOP]]

    def _locked_write(self, new: Pool, places: tf.Tensor) -> None:
        def write() -> list[tf.Variable]:
            pairs = zip(*map(tf.nest.flatten, (self._pool.rows, new.rows)), strict=True)
            return [
                *(
                    held.scatter_nd_update(places[:, None], x[-tf.size(places) :])
                    for held, x in pairs
                ),
                self._pool.spans.assign(new.spans),
                self._pool.mass.assign(new.mass),
            ]

        self._lock.execute(
            lambda: tf.group([update.op for update in write()]), exclusive_resource_access=False
        )
