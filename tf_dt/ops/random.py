"""Random numbers as hashes of integer keys, so that a row's draws do not depend on its batch.

Keras's generators take one seed for a whole tensor, draw the same on all replicas, and are slow on
a CPU under XLA. A hash fuses into the neighbouring arithmetic.
"""

import math

import numpy as np
from keras import ops, tree

from tf_dt.ops import replicas
from tf_dt.specs import Tensor, Window


def window_keys(window: Window, seed: Tensor = 0) -> Tensor:
    """A key for each of a window's `[batch, time]` steps, from its place in the global batch.

    The training step stores them in the window as `key`, new at each update, before it divides
    the batch. So devices and micro-batches together draw what one whole batch would.
    """
    if "key" in window:
        return window["key"]
    batch, time = ops.shape(tree.flatten(window)[0])[:2]
    places = ops.arange(batch * time, dtype="int32") + replicas.index() * batch * time
    return ops.reshape(scramble(places + scramble(seed)), (batch, time))


def uniform(keys: Tensor, *shape: int) -> Tensor:
    """For each key, `shape` numbers in (0, 1)."""
    places = np.arange(1, 1 + math.prod(shape), dtype=np.int32).reshape(shape)
    return as_uniform(scramble(scramble(keys)[(..., *[None] * len(shape))] + places))


def as_normal(uniform: Tensor) -> Tensor:
    return math.sqrt(2) * ops.erfinv(2 * uniform - 1)


def next_uniform(seed: Tensor, *shape: int) -> tuple[Tensor, Tensor]:
    """For each int32 seed, a number in (0, 1) or `shape` of them; and the seeds to use next."""
    seed = seed + 0x61C88647  # A Weyl sequence, which visits every int32 once.
    return uniform(seed, *shape) if shape else as_uniform(scramble(seed)), seed


def as_uniform(bits: Tensor) -> Tensor:
    """Random int32 values as numbers in (0, 1)."""
    return (ops.cast(_shift(bits, 9), "float32") + 0.5) / 2**23


def scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser: consecutive int32 values come out looking independent."""
    bits = ops.convert_to_tensor(bits, "int32")
    bits = ops.bitwise_xor(bits, _shift(bits, 16)) * -0x7A143595
    bits = ops.bitwise_xor(bits, _shift(bits, 13)) * -0x3D4D51CB
    return ops.bitwise_xor(bits, _shift(bits, 16))


def _shift(bits: Tensor, places: int) -> Tensor:
    """A right shift that fills with zeros."""
    return ops.bitwise_and(ops.right_shift(bits, places), 2 ** (32 - places) - 1)
