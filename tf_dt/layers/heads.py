"""Returns, actions and rewards: how each becomes a token, and how it is predicted."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER, linear_embedding
from tf_dt.ops import losses
from tf_dt.specs import ActionSpec, Tensor


class Field(keras.layers.Layer):
    """Embeds `[batch, time, ...]` values as `[batch, time, width]`. May have an output head."""

    output_suffix: str
    measure_names: tuple[str, ...]

    def __init__(self, outputs: int, width: int, predicted: bool, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        if predicted:
            self.head = keras.layers.Dense(
                outputs, kernel_initializer=EMBEDDING_INITIALIZER, dtype="float32"
            )
            self.head.build((None, width))

    def predict(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)

    def measure(self, prediction: Tensor, value: Tensor) -> dict[str, Tensor]:
        """The `loss` and any metrics, each `[batch, time]`."""
        raise NotImplementedError


class Categorical(Field):
    """A value that `encode` turns into one of `classes`. Predicts logits."""

    output_suffix = "_logits"
    measure_names = ("loss", "accuracy")

    def __init__(
        self,
        classes: int,
        encode: Callable[[Tensor], Tensor],
        width: int,
        predicted: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, width, predicted, **kwargs)
        self.encode = encode
        self.table = self.add_weight((classes, width), EMBEDDING_INITIALIZER, name="table")

    def call(self, value: Tensor) -> Tensor:
        return ops.cast(look_up(self.table, self.encode(value)), self.compute_dtype)

    def measure(self, prediction: Tensor, value: Tensor) -> dict[str, Tensor]:
        label = self.encode(value)
        return {
            "loss": losses.cross_entropy(prediction, label),
            "accuracy": losses.accuracy(prediction, label),
        }


class Continuous(Field):
    """Numbers that the model sees with `low` at -1 and `high` at 1. Predicts in their own units.

    Args:
        low: A scalar, or one bound for each entry of a vector.
        squash: Keep predictions within the bounds, by a tanh.
    """

    output_suffix = ""
    measure_names = ("loss",)

    def __init__(
        self, low: Any, high: Any, width: int, predicted: bool, squash: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(np.size(low), width, predicted, **kwargs)
        self.squash, self.scalar = squash, np.ndim(low) == 0
        self.centre, self.radius = centre_and_radius(low, high)
        self.projection = linear_embedding(np.size(low), width, self.dtype_policy)

    def call(self, value: Tensor) -> Tensor:
        return self.projection(self._standard(value))

    def predict(self, hidden: Tensor) -> Tensor:
        standard = ops.tanh(self.head(hidden)) if self.squash else self.head(hidden)
        return (standard[..., 0] if self.scalar else standard) * self.radius + self.centre

    def measure(self, prediction: Tensor, value: Tensor) -> dict[str, Tensor]:
        return {"loss": losses.squared_error(self._standard(prediction), self._standard(value))}

    def _standard(self, value: Tensor) -> Tensor:
        standard = (value - self.centre) / self.radius
        return standard[..., None] if self.scalar else standard


def for_action(action: ActionSpec, predicted: bool, squash: bool, **kwargs: Any) -> Field:
    if action.discrete:
        return Categorical(action.size, ops.convert_to_tensor, predicted=predicted, **kwargs)
    return Continuous(action.low, action.high, predicted=predicted, squash=squash, **kwargs)


def centre_and_radius(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    radius = np.maximum(np.subtract(high, low, dtype=np.float32) / 2, np.float32(1e-6))
    return np.add(high, low, dtype=np.float32) / 2, radius


def look_up(table: Tensor, index: Tensor) -> Tensor:
    return ops.take(ops.convert_to_tensor(table), index, axis=0)


def return_bucket(value: Tensor, lowest: int, highest: int) -> Tensor:
    """One bucket for each whole number. Returns beyond the range fall in its end buckets."""
    return ops.cast(ops.clip(value, lowest, highest), "int32") - lowest


REWARD_CLASSES = 4


def reward_class(value: Tensor) -> Tensor:
    """The released model's code: 0 for none, 1 for a gain, 3 for a loss. It never uses 2."""
    return ops.cast(value > 0, "int32") + 3 * ops.cast(value < 0, "int32")
