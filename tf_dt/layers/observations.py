"""A whole observation, of any structure, to the tokens or the features of its step."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.errors import InputError
from tf_dt.layers.mlp import Mlp
from tf_dt.layers.symbols import (
    CategoryEmbedding,
    GivenEmbedding,
    GridEmbedding,
    WordEmbedding,
    is_grid,
)
from tf_dt.layers.tokenizers import (
    ConvTokenizer,
    PatchTokenizer,
    Tokenizer,
    TokenizerSettings,
    VectorTokenizer,
    tokenizer_named,
)
from tf_dt.ops.views import last_steps
from tf_dt.specs import (
    ACTION_MASK,
    ArraySpec,
    ObservationSpec,
    Tensor,
    instruction_embedding,
    observation_items,
)

ROUNDING_NOISE = 1e-14
"""A feature whose deviation is below this share of the largest counts as constant."""


class ObservationTokens(keras.layers.Layer):
    """Tokens for each image, then those for all the other numbers together.

    Categories are added to the latter, or are a token if there are no numbers. An instruction is
    added to every token.

    Args:
        config: A model's config.

    Attributes:
        size: The tokens of one step.
        history: The earlier steps that a step's tokens are made from.
    """

    def __init__(self, spec: ObservationSpec, config: TokenizerSettings, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        parts, dtype = observation_items(spec), self.dtype_policy
        self.image_keys = [key for key, part in parts.items() if part.is_image]
        self.embedding_key = instruction_embedding(spec)
        self.vector_sizes = {
            key: math.prod(part.shape)
            for key, part in parts.items()
            if (part.is_numbers or part.also_number)
            and not (is_grid(part) or key == self.embedding_key)
        }
        self.history = config.frame_stack - 1 if self.image_keys else 0
        self.tokenizers = [
            frame_tokenizer(parts[key], config).for_frames(config, dtype) for key in self.image_keys
        ]
        if self.vector_sizes:
            features = sum(self.vector_sizes.values())
            self.tokenizers.append(
                VectorTokenizer(features, config.width, config.vector_tokenizer, dtype=dtype)
            )
        shared: dict[str, Any] = {"width": config.width, "dtype": dtype}
        self.text_keys = [key for key, part in parts.items() if part.words is not None]
        self.texts = [WordEmbedding(parts[key], **shared) for key in self.text_keys]
        self.given_embedding = GivenEmbedding(**shared) if self.embedding_key else None
        self.grid_keys = [key for key, part in parts.items() if is_grid(part)]
        self.grids = [
            GridEmbedding(parts[k], instructed=bool(self.texts), **shared) for k in self.grid_keys
        ]
        choices = {k: x.categories for k, x in parts.items() if x.categories and not is_grid(x)}
        self.category_keys = list(choices)
        self.categories = CategoryEmbedding(list(choices.values()), **shared) if choices else None
        has_own_token = not self.vector_sizes and bool(choices or self.grids or not self.image_keys)
        self.size = sum(tokenizer.size for tokenizer in self.tokenizers) + has_own_token

    def call(self, observation: Any) -> Tensor:
        """`[batch, history + steps, ...]` to `[batch, steps, size, width]`."""
        parts = observation_items(observation)
        inputs = [parts[key] for key in self.image_keys]
        if self.vector_sizes:
            inputs.append(join_vectors([parts[k] for k in self.vector_sizes])[:, self.history :])
        tokens = [tokenize(x) for tokenize, x in zip(self.tokenizers, inputs, strict=True)]
        tokens = [ops.cast(x, self.compute_dtype) for x in tokens]
        if not (self.texts or self.grids or self.categories):
            return ops.concatenate(tokens, axis=2)

        steps = last_steps(parts, self.history)
        instruction = self._instruction(steps)
        symbols = [
            grid(steps[key], instruction)
            for key, grid in zip(self.grid_keys, self.grids, strict=True)
        ]
        if self.categories is not None:
            symbols.append(self.categories(join_vectors([steps[k] for k in self.category_keys])))
        if symbols:
            total = sum(ops.cast(x, self.compute_dtype)[:, :, None] for x in symbols)
            tokens.append(total + tokens.pop() if self.vector_sizes else total)
        if not tokens:
            return instruction[:, :, None]
        joined = ops.concatenate(tokens, axis=2)
        return joined if instruction is None else joined + instruction[:, :, None]

    def is_new_state(self, observation: Any) -> Tensor:
        """If one category is all of the `[batch, ...]` observation, whether training never saw it.

        For any other observation it is None, since the model has something else to go by.
        """
        parts = observation_items(observation)
        parts.pop(f"observation/{ACTION_MASK}", None)
        if self.categories is None or len(parts) > 1 or len(self.categories.counts) > 1:
            return None
        vector = self.categories.vectors(ops.reshape(parts[self.category_keys[0]], (-1, 1)))
        return ops.max(ops.abs(vector), axis=(1, 2)) == 0

    def _instruction(self, steps: dict[str, Tensor]) -> Tensor:
        if not self.texts:
            return None
        learned = sum(
            text(steps[key]) for key, text in zip(self.text_keys, self.texts, strict=True)
        )
        if self.given_embedding is None or self.embedding_key is None:
            return learned
        return self.given_embedding(steps[self.embedding_key], learned)

    def standardise(self, mean: Any, deviation: Any) -> None:
        """Sets the statistics of the features, in the order of `vector_sizes`."""
        vector = self.tokenizers[-1]
        if not np.shape(mean) == np.shape(deviation) == tuple(vector.mean.shape):
            raise InputError(
                f"Expected a mean and a standard deviation of {vector.mean.shape[0]} numbers each, "
                f"got shapes {np.shape(mean)} and {np.shape(deviation)}."
            )
        vector.mean.assign(np.asarray(mean, np.float32))
        # A feature that never moved in the data must not explode when it moves in a rollout.
        constant = np.less_equal(deviation, ROUNDING_NOISE * np.max(deviation))
        vector.deviation.assign(np.where(constant, 1, deviation).astype(np.float32))


class Encoder(keras.layers.Layer):
    """The trunk of the models without a transformer: a step's tokens side by side, then an MLP.

    Attributes:
        size: Its outputs for one step. They are not yet through a ReLU.
    """

    def __init__(
        self,
        spec: ObservationSpec,
        config: TokenizerSettings,
        hidden: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.tokens = ObservationTokens(spec, config, dtype=self.dtype_policy)
        self.mlp = Mlp(self.tokens.size * config.width, hidden, dtype=self.dtype_policy)
        self.size = self.mlp.size

    def call(self, observation: Any) -> Tensor:
        """`[batch, history + steps, ...]` to `[batch, steps, size]`."""
        tokens = self.tokens(observation)
        return self.mlp(ops.reshape(tokens, (-1, tokens.shape[1], math.prod(tokens.shape[2:]))))


def join_vectors(parts: Sequence[Tensor]) -> Tensor:
    """`[batch, time, ...]` arrays as one float32 `[batch, time, features]`."""
    flat = [ops.reshape(x, (-1, x.shape[1], math.prod(x.shape[2:]))) for x in parts]
    return ops.concatenate([ops.cast(x, "float32") for x in flat], axis=2)


def frame_tokenizer(frame: ArraySpec, config: TokenizerSettings) -> type[Tokenizer]:
    """A grid world's few cells are too small for the built-in convolutions."""
    kind = tokenizer_named(config.tokenizer)
    too_small = min(frame.shape[:2]) < ConvTokenizer.SMALLEST_FRAME
    return PatchTokenizer if too_small and config.tokenizer in ("conv", "impala") else kind


def convolves(spec: ObservationSpec, config: TokenizerSettings) -> bool:
    frames = [part for part in observation_items(spec).values() if part.is_image]
    return any(frame_tokenizer(frame, config).convolves for frame in frames)
