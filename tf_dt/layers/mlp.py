"""Fully connected layers."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.specs import Tensor


class Mlp(keras.layers.Layer):
    """A ReLU before each layer, and none after the last.

    Attributes:
        size: Its outputs. Without layers, these are its inputs.
    """

    def __init__(self, inputs: int, widths: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size, self.dense = inputs, []
        for width in widths:
            layer = linear_embedding(self.size, width, self.dtype_policy)
            layer.build((None, self.size))
            self.dense.append(layer)
            self.size = width
        self.built = True

    def call(self, inputs: Tensor, frozen: bool = False) -> Tensor:
        """If `frozen`, gradients reach the inputs but not the weights."""
        hidden = ops.reshape(inputs, (-1, inputs.shape[-1]))  # Plain matrices multiply fastest.
        for layer in self.dense:
            kernel, bias = (ops.cast(w, self.compute_dtype) for w in (layer.kernel, layer.bias))
            if frozen:
                kernel, bias = ops.stop_gradient(kernel), ops.stop_gradient(bias)
            hidden = ops.matmul(ops.relu(hidden), kernel) + bias
        return ops.reshape(hidden, (-1, *inputs.shape[1:-1], self.size))
