"""A gradient inside a forward pass, which `keras.ops` lacks."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tf_dt.specs import Tensor


def with_gradient(function: Callable[[Tensor], tuple[Tensor, Any]], inputs: Tensor) -> Any:
    """The gradient of the sum of `function`'s first result, and its second. Both are constants."""
    inputs = ops.stop_gradient(inputs)

    def summed(inputs: Tensor) -> tuple[Tensor, Any]:
        values, others = function(inputs)
        return ops.sum(values), others

    if keras.backend.backend() == "jax":
        import jax

        found = jax.grad(summed, has_aux=True)(inputs)
    else:
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            total, others = summed(inputs)
        found = tape.gradient(total, inputs), others
    return keras.tree.map_structure(ops.stop_gradient, found)
