"""Returns, actions and rewards: how each becomes a token, and how it is predicted."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from tf_dt.errors import InputError, unknown
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER, linear_embedding
from tf_dt.ops import actions, losses
from tf_dt.ops.actions import centre_and_radius as centre_and_radius
from tf_dt.specs import ActionSpec, Tensor

HEADS: dict[str, type["Head"]] = {}

LOG_DEVIATION_RANGE = -5.0, 1.0
"""Of a Gaussian head, with the action's range as -1 to 1."""


class Head(keras.layers.Layer):
    """Embeds one slot's `[batch, time, ...]` values as tokens and, if `predicted`, predicts them.

    A subclass can be named in the setting `action_head`, by its class name.

    Args:
        slot: `action`, `return` or `reward`. It starts the names of the outputs.
        outputs: The size of `head`, a float32 dense layer on the hidden state.
    """

    discrete: ClassVar[bool]

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        HEADS[name or cls.__name__] = cls

    def __init__(self, slot: str, outputs: int, width: int, predicted: bool, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.slot, self.predicted = slot, predicted
        if predicted:
            self.head = keras.layers.Dense(
                outputs, kernel_initializer=EMBEDDING_INITIALIZER, dtype="float32"
            )
            self.head.build((None, width))

    def predict(self, hidden: Tensor) -> dict[str, Tensor]:
        """The model's outputs for this slot, from `[..., width]` hidden states."""
        raise NotImplementedError

    def measure(self, outputs: Mapping[str, Tensor], value: Tensor) -> dict[str, Tensor]:
        """The `loss` and any metrics of those outputs, each `[batch, time]`."""
        raise NotImplementedError


class Categorical(Head, name="categorical"):
    """A value that `encode` turns into one of `classes`. It predicts `<slot>_logits`."""

    discrete = True

    def __init__(
        self,
        slot: str,
        classes: int,
        width: int,
        predicted: bool = True,
        encode: Callable[[Tensor], Tensor] = ops.convert_to_tensor,
        **kwargs: Any,
    ) -> None:
        super().__init__(slot, classes, width, predicted, **kwargs)
        self.encode = encode
        self.table = self.add_weight((classes, width), EMBEDDING_INITIALIZER, name="table")

    def call(self, value: Tensor) -> Tensor:
        return ops.cast(look_up(self.table, self.encode(value)), self.compute_dtype)

    def predict(self, hidden: Tensor) -> dict[str, Tensor]:
        return {f"{self.slot}_logits": self.head(hidden)}

    def measure(self, outputs: Mapping[str, Tensor], value: Tensor) -> dict[str, Tensor]:
        logits, label = outputs[f"{self.slot}_logits"], self.encode(value)
        return {
            "loss": losses.cross_entropy(logits, label),
            "accuracy": losses.accuracy(logits, label),
        }


class Continuous(Head, name="deterministic"):
    """Numbers that the model sees with `low` at -1 and `high` at 1.

    It predicts `<slot>` in their own units, by the squared error.

    Args:
        low: A scalar, or one bound for each entry of a vector.
        squash: Keep predictions within the bounds, by a tanh.
    """

    discrete = False
    outputs_for_each: ClassVar[int] = 1

    def __init__(
        self,
        slot: str,
        low: Any,
        high: Any,
        width: int,
        predicted: bool = True,
        squash: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(slot, self.outputs_for_each * np.size(low), width, predicted, **kwargs)
        self.squash, self.scalar = squash, np.ndim(low) == 0
        self.centre, self.radius = centre_and_radius(low, high)
        self.projection = linear_embedding(np.size(low), width, self.dtype_policy)

    def call(self, value: Tensor) -> Tensor:
        return self.projection(self.standardised(value))

    def predict(self, hidden: Tensor) -> dict[str, Tensor]:
        return {self.slot: self.in_own_units(self.head(hidden))}

    def measure(self, outputs: Mapping[str, Tensor], value: Tensor) -> dict[str, Tensor]:
        prediction = self.standardised(outputs[self.slot])
        return {"loss": losses.squared_error(prediction, self.standardised(value))}

    def standardised(self, value: Tensor) -> Tensor:
        standard = (value - self.centre) / self.radius
        return standard[..., None] if self.scalar else standard

    def in_own_units(self, output: Tensor) -> Tensor:
        standard = ops.tanh(output) if self.squash else output
        return (standard[..., 0] if self.scalar else standard) * self.radius + self.centre


class Gaussian(Continuous, name="gaussian"):
    """Also predicts `<slot>_deviation` for each entry, by the negative log-likelihood."""

    outputs_for_each = 2

    def predict(self, hidden: Tensor) -> dict[str, Tensor]:
        mean, spread = ops.split(self.head(hidden), 2, axis=-1)
        lowest, highest = LOG_DEVIATION_RANGE
        deviation = ops.exp(lowest + (highest - lowest) * ops.sigmoid(spread + 1)) * self.radius
        return {self.slot: self.in_own_units(mean), f"{self.slot}_deviation": deviation}

    def measure(self, outputs: Mapping[str, Tensor], value: Tensor) -> dict[str, Tensor]:
        # Outputs are zero on padding.
        deviation = outputs[f"{self.slot}_deviation"] / self.radius
        deviation = ops.maximum(deviation, math.exp(LOG_DEVIATION_RANGE[0]))
        error = self.standardised(outputs[self.slot]) - self.standardised(value)
        return {
            "loss": ops.mean(losses.gaussian_surprise(error, deviation), axis=-1),
            "squared_error": ops.mean(ops.square(error), axis=-1),
        }


class Structured(Head, name="structured"):
    """An action of several choices, or of choices and numbers, which are predicted side by side.

    It predicts `action_logits` and, if the action has numbers, `action_numbers` in their own units.
    """

    discrete = False

    def __init__(
        self,
        spec: ActionSpec,
        width: int,
        predicted: bool = True,
        squash: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__("action", spec.features, width, predicted, **kwargs)
        self.spec, self.squash = spec, squash
        self.centre, self.radius = actions.number_scale(spec)
        self.projection = linear_embedding(spec.features, width, self.dtype_policy)

    def call(self, value: Tensor) -> Tensor:
        return self.projection(actions.features(self.spec, value))

    def predict(self, hidden: Tensor) -> dict[str, Tensor]:
        output, options = self.head(hidden), sum(self.spec.choices)
        outputs = {"action_logits": output[..., :options]}
        if self.spec.numbers:
            numbers = ops.tanh(output[..., options:]) if self.squash else output[..., options:]
            outputs["action_numbers"] = numbers * self.radius + self.centre
        return outputs

    def measure(self, outputs: Mapping[str, Tensor], value: Tensor) -> dict[str, Tensor]:
        spec, logits = self.spec, outputs["action_logits"]
        indices, numbers = actions.split(spec, value)
        measures = {
            "loss": actions.cross_entropy(spec, logits, indices) / len(spec.choices),
            "accuracy": ops.mean(ops.cast(actions.best(spec, logits) == indices, "float32"), -1),
        }
        if spec.numbers:
            prediction = (outputs["action_numbers"] - self.centre) / self.radius
            measures["squared_error"] = losses.squared_error(prediction, numbers)
            measures["loss"] += measures["squared_error"]
        return measures


def for_action(action: ActionSpec, name: str = "auto", squash: bool = True, **kwargs: Any) -> Head:
    """The head called `name`, or the plain one for this kind of action."""
    if name != "auto" and name not in HEADS:
        raise unknown("action head", name, HEADS, "Import the module that defines your own.")
    plain = Structured if action.structured else Categorical if action.discrete else Continuous
    kind: Any = HEADS.get(name, plain)
    if kind.discrete != action.discrete or issubclass(kind, Structured) != action.structured:
        raise InputError(f"The action head '{name}' cannot predict {action}.")
    if action.structured:
        return kind(action, squash=squash, **kwargs)
    if action.discrete:
        return kind("action", action.size, **kwargs)
    return kind("action", action.low, action.high, squash=squash, **kwargs)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    return ops.take(ops.convert_to_tensor(table), index, axis=0)


def return_bucket(value: Tensor, lowest: int, highest: int, truncate: bool = False) -> Tensor:
    """The bucket of the nearest whole number. Returns beyond the range fall in its end buckets.

    Args:
        truncate: Round towards zero instead, which makes the bucket of 0 twice as wide.
    """
    whole = value if truncate else ops.floor(value + 0.5)
    return ops.cast(ops.clip(whole, lowest, highest), "int32") - lowest


REWARD_CLASSES = 4


def reward_class(value: Tensor) -> Tensor:
    """The released model's code: 0 for none, 1 for a gain, 3 for a loss. It never uses 2."""
    return ops.cast(value > 0, "int32") + 3 * ops.cast(value < 0, "int32")
