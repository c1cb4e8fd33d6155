"""Adapting a new model: to the statistics of its data, or to another model's weights."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import keras
import numpy as np

from tf_dt.errors import InputError
from tf_dt.layers.names import named_variables
from tf_dt.models.data import Data

if TYPE_CHECKING:
    from tf_dt.models.base import WindowModel

Offsets = Mapping[str, Sequence[float]]


def standardise(model: "WindowModel", episodes: Data) -> None:
    for encoder in model.encoders():
        if (sizes := encoder.vector_sizes) and model.config.standardise:
            means, deviations = zip(*map(episodes.mean_and_deviation, sizes), strict=True)
            mean = np.concatenate(means) - _joined(model.data.offsets, sizes)
            encoder.standardise(mean, np.concatenate(deviations))


def move_means(model: "WindowModel", earlier: Offsets) -> None:
    """For weights that were trained on windows with `earlier` offsets in place of the model's."""
    for encoder in model.encoders():
        if sizes := encoder.vector_sizes:
            mean = encoder.tokenizers[-1].mean
            shift = _joined(earlier, sizes) - _joined(model.data.offsets, sizes)
            mean.assign((mean.numpy() + shift).astype(np.float32))


def copy_weights(source: keras.Layer, target: keras.Layer) -> None:
    """By name. Both must have the same weights, of the same shapes."""
    theirs, ours = (
        {name: v for name, v in named_variables(layer).items() if "float" in v.dtype}
        for layer in (source, target)
    )
    for name in theirs | ours:
        old, new = (list(x[name].shape) if name in x else "nothing" for x in (theirs, ours))
        if old != new:
            raise InputError(
                f"The model to start from does not have this architecture: as {name} it has "
                f"{old} where this one has {new}."
            )
    for name, weight in ours.items():
        weight.assign(theirs[name].numpy())


def _joined(offsets: Offsets, sizes: Mapping[str, int]) -> np.ndarray:
    return np.concatenate([offsets.get(key, np.zeros(size)) for key, size in sizes.items()])
