"""Dropout that is cheap under XLA, and the same on any number of replicas."""

import math
from typing import Any

import keras
from keras import ops

from tf_dt.ops import replicas
from tf_dt.ops.random import scramble
from tf_dt.runtime.fusion import fused
from tf_dt.specs import Tensor


def _first_index(state: Tensor, shape: tuple[Any, ...]) -> Tensor:
    seed, count = ops.unstack(ops.cast(state, "int32"))
    return scramble(scramble(scramble(seed) + count)) + replicas.index() * math.prod(shape)


def _bits(first: Tensor, shape: tuple[Any, ...]) -> Tensor:
    return ops.reshape(scramble(ops.arange(math.prod(shape), dtype="int32") + first), shape)


class Dropout(keras.layers.Layer):
    """Its mask is a hash of each element's place in the global batch, which `inputs` lead with."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate
        if rate:
            self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        first = _first_index(self.seed_generator.next(), ops.shape(inputs))
        return _dropped(inputs, first, rate=self.rate)


@fused
def _dropped(inputs: Tensor, first: Tensor, *, rate: float) -> Tensor:
    kept = _bits(first, ops.shape(inputs)) >= round((rate - 0.5) * 2**32)
    return inputs * (ops.cast(kept, inputs.dtype) / (1 - rate))
