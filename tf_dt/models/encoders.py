"""A whole observation, of any structure, to the tokens or the features of its step."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.errors import InputError
from tf_dt.layers.mlp import Mlp
from tf_dt.layers.tokenizers import ConvTokenizer, ImpalaTokenizer, PatchTokenizer, VectorTokenizer
from tf_dt.models.config import ModelConfig
from tf_dt.specs import ArraySpec, ObservationSpec, Tensor, observation_items


class ObservationTokens(keras.layers.Layer):
    """Tokens for each image, then one for all the other numbers together.

    Attributes:
        size: The tokens of one step.
        history: The earlier steps that a step's tokens are made from.
    """

    def __init__(self, spec: ObservationSpec, config: ModelConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        parts = observation_items(spec)
        self.image_keys = [key for key, part in parts.items() if part.is_image]
        self.vector_sizes = {
            key: math.prod(part.shape) for key, part in parts.items() if not part.is_image
        }
        self.history = config.frame_stack - 1 if self.image_keys else 0
        self.tokenizers = [self._frame_tokenizer(parts[key], config) for key in self.image_keys]
        if self.vector_sizes:
            features = sum(self.vector_sizes.values())
            self.tokenizers.append(VectorTokenizer(features, config.width, dtype=self.dtype_policy))
        self.size = sum(tokenizer.size for tokenizer in self.tokenizers)

    def call(self, observation: Any) -> Tensor:
        """`[batch, history + steps, ...]` to `[batch, steps, size, width]`."""
        parts = observation_items(observation)
        inputs = [parts[key] for key in self.image_keys]
        if self.vector_sizes:
            vectors = [
                ops.reshape(ops.cast(parts[key], "float32"), (-1, parts[key].shape[1], size))
                for key, size in self.vector_sizes.items()
            ]
            inputs.append(ops.concatenate(vectors, axis=2)[:, self.history :])
        tokens = [tokenize(x) for tokenize, x in zip(self.tokenizers, inputs, strict=True)]
        return ops.concatenate(tokens, axis=2)

    def standardise(self, mean: Any, deviation: Any) -> None:
        """Sets the statistics of the features, in the order of `vector_sizes`."""
        vector = self.tokenizers[-1]
        if not np.shape(mean) == np.shape(deviation) == tuple(vector.mean.shape):
            raise InputError(
                f"Expected a mean and a standard deviation of {vector.mean.shape[0]} numbers each, "
                f"got shapes {np.shape(mean)} and {np.shape(deviation)}."
            )
        vector.mean.assign(np.asarray(mean, np.float32))
        # A feature that never moved in the data must not explode when it moves in play.
        vector.deviation.assign(np.where(np.less(deviation, 1e-6), 1, deviation).astype(np.float32))

    def _frame_tokenizer(self, frame: ArraySpec, config: ModelConfig) -> PatchTokenizer:
        shared: dict[str, Any] = {
            "grid": config.grid,
            "width": config.width,
            "stack": config.frame_stack,
            "differences": config.frame_differences,
            "dtype": self.dtype_policy,
        }
        if convolves(frame, config):
            kind = ConvTokenizer if config.tokenizer == "conv" else ImpalaTokenizer
            return kind(config.channels, **shared)
        return PatchTokenizer(**shared)


class Encoder(keras.layers.Layer):
    """The trunk of the models without a transformer: a step's tokens side by side, then an MLP.

    Attributes:
        size: Its outputs for one step. They are not yet through a ReLU.
    """

    def __init__(
        self, spec: ObservationSpec, config: ModelConfig, hidden: Sequence[int], **kwargs: Any
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.tokens = ObservationTokens(spec, config, dtype=self.dtype_policy)
        self.mlp = Mlp(self.tokens.size * config.width, hidden, dtype=self.dtype_policy)
        self.size = self.mlp.size

    def call(self, observation: Any) -> Tensor:
        """`[batch, history + steps, ...]` to `[batch, steps, size]`."""
        tokens = self.tokens(observation)
        return self.mlp(ops.reshape(tokens, (-1, tokens.shape[1], math.prod(tokens.shape[2:]))))


def convolves(part: ArraySpec, config: ModelConfig) -> bool:
    """A grid world's few cells are too small to convolve, whatever the tokenizer."""
    large = part.is_image and min(part.shape[:2]) >= ConvTokenizer.SMALLEST_FRAME
    return large and config.tokenizer != "patches"
