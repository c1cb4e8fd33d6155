"""Calls a graph function in a fraction of the time that TensorFlow takes to bind its arguments."""

from typing import Any

import optree
import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.runtime.private_api import call_flat


class QuickCall:
    """For a function with an input signature, all of whose tensors lead with the same batch.

    Args:
        inline: Run it in the caller's thread, which needs a CPU graph with no loop outside XLA.
    """

    def __init__(self, function: tf.types.experimental.PolymorphicFunction, inline: bool) -> None:
        self._function = function.get_concrete_function()
        signature = self._function.structured_input_signature[0]
        self._specs, self._structure = optree.tree_flatten(tuple(signature))
        self._row_shapes = [tuple(spec.shape[1:]) for spec in self._specs]
        self._executor = "SINGLE_THREADED_EXECUTOR" if inline else None

    def __call__(self, *arguments: Any) -> Any:
        leaves = self._structure.flatten_up_to(arguments)
        tensors = [
            leaf if isinstance(leaf, tf.Tensor) else tf.convert_to_tensor(leaf, spec.dtype)
            for leaf, spec in zip(leaves, self._specs, strict=True)
        ]
        batch = tuple(tensors[0].shape)[:1]
        for tensor, spec, row in zip(tensors, self._specs, self._row_shapes, strict=True):
            if tuple(tensor.shape) != batch + row or tensor.dtype != spec.dtype:
                raise InputError(
                    f"Expected `{spec.name}` to be {spec.dtype.name} of shape {batch + row}, "
                    f"got {tensor.dtype.name} of shape {tensor.shape}."
                )
        with tf.experimental.function_executor_type(self._executor):
            return call_flat(self._function, tensors)
