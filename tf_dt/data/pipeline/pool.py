"""The window sampler: rows in flat tensors, each stored once, and gathered by index."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.specs import ArraySpec, Tensor, Window, map_observation

ORIGIN, STEPS, ROWS, TASK, FIRST, STOP = range(6)
"""The columns of a span: the windows of one episode whose last step is from `FIRST` to `STOP - 1`.

The episode has `STEPS` steps and `ROWS` rows. Its step `t` is in the pool's row `1 + ORIGIN + t`,
which wraps around to row 1. Only the rows that the span's windows cover need be there.
"""


class Pool(NamedTuple):
    """Steps to draw windows from.

    Attributes:
        rows: The stored fields, each `[rows, ...]`. Row 0 is blank, and all padding points at it.
            Frames may be strings, each compressed with zlib.
        spans: int64 `[spans, 6]`.
        mass: The running sum of the spans' weights in sampling, in float64.
    """

    rows: Window
    spans: Tensor
    mass: Tensor


def draw_windows(pool: Pool, form: RowFormat, uniform: tf.Tensor) -> Window:
    """A window for each row of float64 `[windows, 2]` random numbers in [0, 1)."""
    span, step = tf.unstack(uniform, axis=1)
    chosen = tf.searchsorted(pool.mass[:-1], span * pool.mass[-1], side="right")
    spans = tf.gather(pool.spans, chosen)
    _, steps, _, _, first, stop = tf.split(spans, 6, axis=1)
    last = first + tf.cast(step[:, None] * tf.cast(stop - first, tf.float64), tf.int64)
    offsets = np.arange(1 - form.spec.history - form.spec.steps, 1 + form.spec.future)
    if form.spec.whole_episodes:
        last = tf.where(form.comes_whole(steps), np.int64(form.spec.steps - 1), last)
    closing = (offsets > 0) | form.spec.whole_episodes
    return gather_steps(pool, form, spans, last + offsets, closing)


def gather_steps(pool: Pool, form: RowFormat, spans: Tensor, steps: Tensor, closing: Any) -> Window:
    """The `[windows, time]` `steps` of the episodes of `spans`.

    Args:
        closing: Where a closing row may appear. It has no action.
    """
    origin, count, rows, task, _, _ = tf.split(spans, 6, axis=1)
    valid = (steps >= 0) & (steps < tf.where(closing, rows, count))
    ones = tf.cast(valid, tf.int64)
    capacity = tf.shape(pool.rows["reward"], tf.int64)[0] - 1
    index = (1 + (origin + steps) % capacity) * ones

    def take(field: ArraySpec, flat: Tensor) -> tf.Tensor:
        taken = tf.gather(flat, index)
        if taken.dtype != tf.string:
            return taken
        frames = tf.io.decode_raw(tf.io.decode_compressed(taken, "ZLIB"), tf.uint8)
        return tf.reshape(frames, (*index.shape, *field.shape))

    return {name: map_observation(take, x, pool.rows[name]) for name, x in form.stored.items()} | {
        "timestep": tf.cast(steps * ones, tf.int32),
        "task": tf.cast(task * ones, tf.int32),
        "valid": valid,
    }
