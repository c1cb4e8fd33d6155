"""The one transformer: pre-norm blocks, the last computed only where its output is read."""

from typing import Any, Literal, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import ops

from tf_dt.layers.dropout import Dropout
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER
from tf_dt.ops.sampling import EXCLUDED
from tf_dt.runtime.fusion import fused, matmul, transposed
from tf_dt.specs import Tensor

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh"]

KeysValues: TypeAlias = tuple[Tensor, Tensor]
"""One layer's keys and values, each `[batch, heads, tokens, head_size]`."""


EXCLUDED_IN_FLOAT16 = -6e4


class Transformed(NamedTuple):
    output: Tensor  # [batch, read, width]
    cache: list[KeysValues]  # For all tokens so far
    attention: list[Tensor]  # Each layer's [batch, heads, read, keys]


class LayerNorm(keras.layers.LayerNormalization):
    def call(self, inputs: Tensor) -> Tensor:
        return _normalised(ops.cast(inputs, self.compute_dtype), self.gamma, self.beta)


class Block(keras.layers.Layer):
    """Self-attention, then a two-layer MLP, each added to the residual stream."""

    def __init__(
        self,
        width: int,
        heads: int,
        mlp_width: int | None = None,
        activation: Activation = "gelu_tanh",
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        initializer: Any = EMBEDDING_INITIALIZER,
        head_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.heads, self.activation = width, heads, activation
        self.head_size = head_size or width // heads
        dtype = self.dtype_policy

        def dense(units: int) -> keras.layers.Dense:
            return keras.layers.Dense(units, kernel_initializer=initializer, dtype=dtype)

        self.attention_norm, self.mlp_norm = LayerNorm(dtype=dtype), LayerNorm(dtype=dtype)
        self.query, self.key, self.value = (dense(heads * self.head_size) for _ in range(3))
        self.projection = dense(width)
        self.expand, self.contract = dense(mlp_width or 4 * width), dense(width)
        self.expand.build((None, width))
        self.attention_dropout = Dropout(attention_dropout, dtype=dtype)
        self.dropout = Dropout(dropout, dtype=dtype)

    def build(self, stream_shape: Any) -> None:
        """Without it Keras would trace `call`, which takes longer than running it."""
        for layer in (self.attention_norm, self.mlp_norm, self.query, self.key, self.value):
            layer.build(stream_shape)
        self.projection.build((None, self.heads * self.head_size))
        self.contract.build((None, self.expand.units))

    def call(
        self,
        stream: Tensor,
        bias: Tensor,
        *,
        read: tuple[int, ...] | None,
        cache: KeysValues | None,
        cache_index: Tensor | None = None,
        training: bool = False,
    ) -> tuple[Tensor, KeysValues, Tensor]:
        """`stream` is `[batch × tokens, width]`: products of plain matrices are the fastest."""
        tokens = bias.shape[2]
        normed = self.attention_norm(stream)
        keys, values = (
            self._heads(self.key(normed), tokens),
            self._heads(self.value(normed), tokens),
        )
        if cache is not None:
            keys, values = (
                ops.concatenate([old, new], 2)
                if cache_index is None
                else ops.slice_update(old, [0, 0, cache_index, 0], new)
                for old, new in zip(cache, (keys, values), strict=True)
            )
        if read is not None:
            stream, normed = self._rows(stream, tokens, read), self._rows(normed, tokens, read)
            bias, tokens = _take(bias, read, axis=2), len(read)

        queries = self._heads(self.query(normed), tokens)
        attention = _weights(matmul(queries, transposed(keys)), bias, scale=self.head_size**-0.5)
        mixed = matmul(self.attention_dropout(attention, training=training), values)
        mixed = ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, self.heads * self.head_size))
        stream += self.dropout(self.projection(mixed), training=training)

        # The bias is added with the activation, so that its gradient is summed in the same pass.
        hidden = ops.matmul(self.mlp_norm(stream), ops.cast(self.expand.kernel, stream.dtype))
        hidden = _activated(hidden, ops.cast(self.expand.bias, "float32"), kind=self.activation)
        stream += self.dropout(self.contract(hidden), training=training)
        return stream, (keys, values), attention

    def _heads(self, flat: Tensor, tokens: int) -> Tensor:
        split = ops.reshape(flat, (-1, tokens, self.heads, self.head_size))
        return ops.transpose(split, (0, 2, 1, 3))

    def _rows(self, flat: Tensor, tokens: int, read: tuple[int, ...]) -> Tensor:
        chosen = _take(ops.reshape(flat, (-1, tokens, self.width)), read, axis=1)
        return ops.reshape(chosen, (-1, self.width))


class Transformer(keras.layers.Layer):
    """`layers` blocks and a last layer norm. The keywords, such as `width`, are `Block`'s."""

    def __init__(self, layers: int, dtype: Any = None, **block: Any) -> None:
        super().__init__(dtype=dtype)
        self.blocks = [Block(**block, dtype=self.dtype_policy) for _ in range(layers)]
        self.norm = LayerNorm(dtype=self.dtype_policy)

    def build(self, tokens_shape: Any) -> None:
        layers: list[keras.Layer] = [*self.blocks, self.norm]
        for layer in layers:
            layer.build((None, tokens_shape[-1]))

    def call(
        self,
        tokens: Tensor,
        visible: Tensor,
        *,
        read: tuple[int, ...] | None = None,
        cache: list[KeysValues] | None = None,
        cache_index: Tensor | None = None,
        training: bool = False,
    ) -> Transformed:
        """Transforms `tokens`, which may continue a sequence that an earlier call began.

        Args:
            tokens: `[batch, tokens, width]`.
            visible: Boolean `[batch, tokens, cached + tokens]`, from `AttentionMask`.
            read: The positions in `tokens` whose outputs are wanted. By default, all.
            cache: What the call on the earlier tokens returned.
            cache_index: For decoding in a loop, where shapes cannot grow: write `tokens` at this
                position of a `cache` that has room for them, rather than append them.
        """
        width = tokens.shape[-1]
        excluded = EXCLUDED_IN_FLOAT16 if self.compute_dtype == "float16" else EXCLUDED
        bias = ops.cast(ops.where(visible[:, None], 0.0, excluded), tokens.dtype)
        stream, new_cache, attention = ops.reshape(tokens, (-1, width)), [], []
        for number, block in enumerate(self.blocks):
            last = number == len(self.blocks) - 1
            stream, keys_values, weights = block(
                stream,
                bias,
                read=read if last else None,
                cache=cache[number] if cache else None,
                cache_index=cache_index,
                training=training,
            )
            new_cache.append(keys_values)
            attention.append(weights if last or read is None else _take(weights, read, axis=2))
        output = ops.reshape(self.norm(stream), (-1, len(read) if read else tokens.shape[1], width))
        return Transformed(output, new_cache, attention)

    def least_bytes(self, tokens: int) -> int:
        """What training keeps of a sequence: the attention weights, twice, and the stream."""
        size = 4 if self.compute_dtype == "float32" else 2
        whole = self.blocks[:-1]  # The last may be computed for a few positions only.
        return sum(size * tokens * (2 * x.heads * tokens + 10 * x.width) for x in whole)


@fused
def _normalised(inputs: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    wide = ops.cast(inputs, "float32")
    centred = wide - ops.mean(wide, -1, keepdims=True)
    scale = ops.rsqrt(ops.mean(ops.square(centred), -1, keepdims=True) + 1e-5)
    return ops.cast(centred * scale * gamma + beta, inputs.dtype)


@fused
def _weights(scores: Tensor, bias: Tensor, *, scale: float) -> Tensor:
    if scores.shape[-1] == 1:  # Keras warns of a softmax over one key, as a first token has.
        return 1 + 0 * scores
    logits = ops.cast(scores, "float32") * scale + ops.cast(ops.stop_gradient(bias), "float32")
    return ops.cast(ops.softmax(logits), scores.dtype)


@fused
def _activated(hidden: Tensor, bias: Tensor, *, kind: Activation) -> Tensor:
    wide = ops.cast(hidden, "float32") + bias
    wide = ops.relu(wide) if kind == "relu" else ops.gelu(wide, approximate=kind == "gelu_tanh")
    return ops.cast(wide, hidden.dtype)


def _take(tensor: Tensor, positions: tuple[int, ...], axis: int) -> Tensor:
    return ops.take(tensor, np.array(positions, np.int32), axis=axis)
