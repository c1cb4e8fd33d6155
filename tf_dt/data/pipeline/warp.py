"""Moves the pixels of `[batch, time, height, width, channels]` frames, by a map for each row.

The functions are pure. They take TensorFlow tensors under any Keras backend, as a tf.data graph
needs, and the backend's own tensors, as a training step needs.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_dt.specs import Tensor

_TENSORFLOW = SimpleNamespace(
    arange=tf.range,
    argsort=tf.argsort,
    cast=tf.cast,
    cos=tf.cos,
    floor=tf.floor,
    reshape=tf.reshape,
    shape=tf.shape,
    sin=tf.sin,
    where=tf.where,
    zeros_like=tf.zeros_like,
)


class Motion(NamedTuple):
    """Where each row's pixels come from.

    Attributes:
        x, y: The column and row of the pixel's source, each as three `[batch]` coefficients: of the
            pixel's own column, of its row, and a constant. The result is rounded down.
        pixels: `[batch, height * width]`, a further order for the pixels.
        channels: `[batch, channels]`, an order for the channels.
    """

    x: tuple[Tensor, Tensor, Tensor]
    y: tuple[Tensor, Tensor, Tensor]
    pixels: Tensor | None
    channels: Tensor | None


def ops_for(tensor: Tensor) -> Any:
    """The few `keras.ops` that are used here, or their TensorFlow equals."""
    return _TENSORFLOW if tf.is_tensor(tensor) else keras.ops


def warp(frames: Tensor, motion: Motion) -> Tensor:
    """Pixels whose source is outside the frame become zero."""
    if not tf.is_tensor(frames):
        return _move(frames, motion)
    if frames.dtype != tf.uint8 or (frames.shape[1] or 1) == 1:
        return _compiled_move(frames, motion)
    # A gather moves four bytes as fast as one. As a single XLA program, this is four times slower.
    words = _compiled_move(_to_words(frames), motion)
    return tf.ensure_shape(_from_words(words, frames.shape[1]), frames.shape)


def _compiled(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """One XLA program for each shape. A plain call would warn of retracing after a few shapes."""
    traced = tf.function(function, jit_compile=True, autograph=False)
    return lambda *arguments: traced.get_concrete_function(*arguments)(*arguments)


def _move(frames: Tensor, motion: Motion) -> Tensor:
    ops, (height, width, channels) = ops_for(frames), frames.shape[2:]
    column = ops.arange(width, dtype="float32")
    row = ops.arange(height, dtype="float32")[:, None]
    x, y = (
        ops.floor(a[:, None, None] * column + (b[:, None, None] * row + c[:, None, None]))
        for a, b, c in (motion.x, motion.y)
    )
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    source = ops.where(inside, ops.cast(y, "int32") * width + ops.cast(x, "int32"), 0)
    source, inside = (ops.reshape(plane, (-1, height * width)) for plane in (source, inside))

    shape = ops.shape(frames)
    moved = _take(ops.reshape(frames, (shape[0], shape[1], height * width, channels)), source, 2)
    moved = ops.where(inside[:, None, :, None], moved, ops.zeros_like(moved))
    for order, axis in [(motion.pixels, 2), (motion.channels, 3)]:
        if order is not None:
            moved = _take(moved, order, axis)
    return ops.reshape(moved, shape)


_compiled_move = _compiled(_move)


def _take(values: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Each row's `indices` along axis 2 or 3 of its `values`."""
    if tf.is_tensor(values):
        return tf.gather(values, indices, axis=axis, batch_dims=1)
    return keras.ops.take_along_axis(values, keras.ops.expand_dims(indices, (1, 5 - axis)), axis)


@_compiled
def _to_words(frames: tf.Tensor) -> tf.Tensor:
    """Every four frames as the bytes of one."""
    padded = tf.pad(frames, [(0, 0), (0, -frames.shape[1] % 4), (0, 0), (0, 0), (0, 0)])
    return sum(tf.cast(padded[:, at::4], tf.uint32) * 256**at for at in range(4))


@_compiled
def _from_words(words: tf.Tensor, time: int) -> tf.Tensor:
    flat = tf.reshape(words, (-1, 1, words.shape[2:].num_elements()))
    shifted = tf.bitwise.right_shift(flat, tf.constant([[0], [8], [16], [24]], tf.uint32))
    frames = tf.cast(tf.bitwise.bitwise_and(shifted, 255), tf.uint8)
    return tf.reshape(frames, (-1, 4 * words.shape[1], *words.shape[2:]))[:, :time]
