"""Dropout that is cheap under XLA and differs between replicas."""

import math
from typing import Any

import keras
from keras import ops

from tf_dt.sampling import scramble
from tf_dt.specs import Tensor


class Dropout(keras.layers.Layer):
    """Keras's own layer draws one mask on all replicas, and is slow on a CPU under XLA.

    Here an element's fate is a hash of its index, which fuses into the neighbouring arithmetic.
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate
        if rate:
            self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        seed, count = ops.unstack(ops.cast(self.seed_generator.next(), "int32"))
        key = scramble(scramble(scramble(seed) + count) + _replica())
        shape = ops.shape(inputs)
        bits = scramble(ops.arange(math.prod(shape), dtype="int32") + key)
        kept = ops.reshape(bits >= round((self.rate - 0.5) * 2**32), shape)
        return inputs * (ops.cast(kept, inputs.dtype) / (1 - self.rate))


def _replica() -> Tensor:
    if keras.backend.backend() != "tensorflow":
        return 0  # JAX traces one program for the whole batch.
    import tensorflow as tf

    return tf.distribute.get_replica_context().replica_id_in_sync_group
