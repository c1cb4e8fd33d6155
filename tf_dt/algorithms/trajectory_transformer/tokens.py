"""Each number of a step as a token: its bin among the quantiles of the data."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER
from tf_dt.ops.sampling import EXCLUDED
from tf_dt.specs import Tensor

WAVES = 16
BEYOND_ANY = np.finfo(np.float32).max


class Quantiles(keras.layers.Layer):
    """Bins that hold equal shares of the data, for each of a step's columns.

    A column with few distinct values gets a bin for each, and leaves the other bins empty.

    Attributes:
        centres: `[columns, bins]`, the mean of the values in each bin.
        exclusions: `[columns, bins]`, to add to logits so that an empty bin is never predicted.
    """

    def __init__(self, columns: int, bins: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, dtype="float32", **kwargs)
        self.edges, self.centres, self.exclusions = (
            self.add_weight((columns, size), "zeros", name=name, trainable=False, autocast=False)
            for name, size in [("edges", bins - 1), ("centres", bins), ("exclusions", bins)]
        )

    def call(self, values: Tensor) -> Tensor:
        """`[..., columns]` numbers to their bins."""
        return ops.sum(ops.cast(values[..., None] > self.edges, "int32"), axis=-1)

    def adapt(self, samples: Sequence[np.ndarray], most_bins: Sequence[int]) -> None:
        edges = np.full(self.edges.shape, BEYOND_ANY)
        centres, exclusions = np.zeros(self.centres.shape), np.full(self.centres.shape, EXCLUDED)
        for column, (sample, bins) in enumerate(zip(samples, most_bins, strict=True)):
            values = np.asarray(sample, np.float32)
            tops = distinct = np.unique(values)
            if len(distinct) > bins:
                tops = np.unique(np.quantile(values, np.arange(1, bins + 1) / bins, method="lower"))
            # Halfway to the next value, so that one that the data lacks goes to its nearest.
            above = distinct[np.searchsorted(distinct, tops[:-1], "right")]
            halfway = (tops[:-1] + above) / 2
            edges[column, : len(above)] = np.where(halfway < above, halfway, tops[:-1])
            members = np.searchsorted(tops, values)
            centres[column, : len(tops)] = np.bincount(members, values) / np.bincount(members)
            exclusions[column, : len(tops)] = 0
        for weight, values in zip(self.weights, (edges, centres, exclusions), strict=True):
            weight.assign(values.astype(np.float32))


class BinVectors(keras.layers.Layer):
    """A vector for each bin of each column: a free one, plus a smooth function of its rank.

    The sum can be any table. The smooth part lets neighbouring bins learn from each other, which
    a short run needs.
    """

    def __init__(self, columns: int, bins: int, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, dtype="float32", **kwargs)
        self.table = self.add_weight((columns, bins, width), EMBEDDING_INITIALIZER, name="table")
        self.waves = self.add_weight((columns, WAVES, width), EMBEDDING_INITIALIZER, name="waves")
        frequencies = np.arange(1, 1 + WAVES)
        phases = np.pi * np.outer((np.arange(bins) + 0.5) / bins, frequencies)
        self.basis = (2 * np.cos(phases) / np.sqrt(frequencies)).astype(np.float32)
        self.built = True

    def vectors(self) -> Tensor:
        """`[columns, bins, width]`."""
        return self.table + ops.einsum("bk,ckw->cbw", self.basis, self.waves)
