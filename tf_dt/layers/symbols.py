"""Categories, grids of symbols and instructions, each as one `[batch, time, width]` vector."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.layers.dropout import Dropout
from tf_dt.layers.heads import look_up
from tf_dt.ops.words import FIRST_WORD
from tf_dt.spaces import Part
from tf_dt.specs import ArraySpec, Tensor

CELL_WIDTH, WORD_WIDTH = 16, 64
MOST_SYMBOLS, MOST_CELL_CHANNELS = 64, 8

CATEGORY_DROPOUT = 0.05
CATEGORY_GAIN = 4.0
"""A category is in few batches, so its vector must move faster than other weights do."""

EMBEDDING_DROPOUT = 0.5
"""The share of training windows without the data's embedding, from which the words are learned."""


def is_grid(spec: ArraySpec) -> bool:
    part = spec.categories
    return bool(part and len(part.shape) > 1 and part.size > 1 and max(part.counts) <= MOST_SYMBOLS)


class CategoryEmbedding(keras.layers.Layer):
    """The sum of a learned vector for each entry's category.

    The vectors start at zero, so a category that the data lacks adds nothing. Training sometimes
    hides a category, from which the model learns what to do without it.
    """

    def __init__(self, parts: Sequence[Part], width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.counts, self.starts = (
            np.concatenate([part.each(getattr(part, name)) for part in parts]).astype(np.int32)
            for name in ("counts", "starts")
        )
        self.firsts = np.cumsum(self.counts, dtype=np.int32) - self.counts
        self.table = self.add_weight((int(self.counts.sum()), width), "zeros", name="table")
        self.bias = self.add_weight((width,), _normal(0.1), name="bias")
        self.dropout = Dropout(CATEGORY_DROPOUT, dtype="float32")

    def call(self, values: Tensor, training: bool = False) -> Tensor:
        vectors = self.vectors(values)
        shown = self.dropout(ops.ones_like(values), training=training) > 0
        vectors *= ops.cast(shown, vectors.dtype)[..., None]
        return CATEGORY_GAIN * ops.sum(vectors, axis=2) + self.bias

    def vectors(self, values: Tensor) -> Tensor:
        index = ops.cast(values, "int32") - self.starts
        inside = ops.minimum(ops.maximum(index, 0), self.counts - 1)
        vectors = look_up(self.table, inside + self.firsts)
        return vectors * ops.cast(inside == index, vectors.dtype)[..., None]


class GridEmbedding(keras.layers.Layer):
    """One small layer reads the symbols of each cell, and then one layer reads all cells.

    An instruction scales and shifts each cell's features, as in FiLM (Perez et al. 2018), so that
    "the red door" is learned once and not for each place.
    """

    def __init__(self, spec: ArraySpec, width: int, instructed: bool, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        assert spec.categories
        part, dtype = spec.categories, self.dtype_policy
        has_channels = len(part.shape) > 2 and part.shape[-1] <= MOST_CELL_CHANNELS
        self.channels = part.shape[-1] if has_channels else 1
        self.cells, self.symbols = part.size // self.channels, max(part.counts)
        self.starts = part.each(part.starts).reshape(self.cells, -1).astype(np.float32)
        self.also_number = spec.also_number
        self.cell = keras.layers.Dense(
            CELL_WIDTH, kernel_initializer=_normal(self.channels**-0.5), dtype=dtype
        )
        self.film = keras.layers.Dense(2 * CELL_WIDTH, dtype=dtype) if instructed else None
        self.projection = keras.layers.Dense(width, kernel_initializer="lecun_normal", dtype=dtype)

    def call(self, values: Tensor, instruction: Tensor = None) -> Tensor:
        steps = values.shape[1]
        index = ops.reshape(values, (-1, self.cells, self.channels)) - self.starts
        hot = ops.cast(index[..., None] == np.arange(self.symbols, dtype=np.float32), "float32")
        features = ops.reshape(hot, (-1, self.channels * self.symbols))
        if self.also_number:
            numbers = ops.reshape(index, (-1, self.channels)) / self.symbols
            features = ops.concatenate([features, numbers], axis=-1)
        cells = ops.reshape(self.cell(features), (-1, self.cells, CELL_WIDTH))
        if self.film is not None:
            gain, shift = ops.split(ops.reshape(self.film(instruction), (-1, 2, CELL_WIDTH)), 2, 1)
            cells = cells * (1 + gain) + shift
        return self.projection(ops.reshape(ops.relu(cells), (-1, steps, self.cells * CELL_WIDTH)))


class WordEmbedding(keras.layers.Layer):
    """The sum of a text's word vectors, each scaled by a vector for its place, so order counts."""

    def __init__(self, spec: ArraySpec, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        assert spec.words is not None
        self.table = self.add_weight((len(spec.words) + 1, WORD_WIDTH), _normal(1.0), name="table")
        self.places = self.add_weight((spec.shape[0], WORD_WIDTH), _normal(0.3), name="places")
        self.projection = keras.layers.Dense(
            width, kernel_initializer="lecun_normal", dtype=self.dtype_policy
        )

    def call(self, numbers: Tensor) -> Tensor:
        known = ops.cast(numbers >= FIRST_WORD, "float32")[..., None]
        index = ops.maximum(ops.cast(numbers, "int32") - FIRST_WORD, 0)
        vectors = ops.cast(look_up(self.table, index) * (1 + self.places), "float32") * known
        return self.projection(ops.sum(vectors, 2) / ops.sqrt(ops.maximum(ops.sum(known, 2), 1.0)))


class GivenEmbedding(keras.layers.Layer):
    """The data's own embedding of an instruction or, where that is all zeros, the learned one."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.dropout = Dropout(EMBEDDING_DROPOUT, dtype="float32")
        self.projection = keras.layers.Dense(
            width, kernel_initializer="lecun_normal", dtype=self.dtype_policy
        )

    def call(self, embedding: Tensor, learned: Tensor, training: bool = False) -> Tensor:
        size = ops.sqrt(ops.mean(ops.square(embedding), axis=-1, keepdims=True))
        shown = self.dropout(ops.ones_like(size[:, :1]), training=training)
        given = self.projection(embedding / ops.maximum(size, 1e-12))
        return ops.where(size * shown > 0, given, learned)


def _normal(deviation: float) -> dict[str, Any]:
    return {"class_name": "RandomNormal", "config": {"stddev": deviation}}
