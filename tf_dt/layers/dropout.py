"""Random numbers in training that are cheap under XLA, and the same on any number of replicas."""

import math
from typing import Any

import keras
from keras import ops

from tf_dt import replicas
from tf_dt.sampling import scramble
from tf_dt.specs import Tensor


def random_bits(state: Tensor, shape: tuple[Any, ...]) -> Tensor:
    """A hash of each element's index in the global batch, which `shape` must lead with.

    Keras's own functions draw the same on all replicas, and are slow on a CPU under XLA. This
    fuses into the neighbouring arithmetic.

    Args:
        state: Of a `SeedGenerator`.
    """
    seed, count = ops.unstack(ops.cast(state, "int32"))
    size = math.prod(shape)
    first = scramble(scramble(scramble(seed) + count)) + replicas.index() * size
    return ops.reshape(scramble(ops.arange(size, dtype="int32") + first), shape)


class Dropout(keras.layers.Layer):
    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate
        if rate:
            self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        bits = random_bits(self.seed_generator.next(), ops.shape(inputs))
        kept = bits >= round((self.rate - 0.5) * 2**32)
        return inputs * (ops.cast(kept, inputs.dtype) / (1 - self.rate))
