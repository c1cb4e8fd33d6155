"""The parts of `guided_dt`. Each output is an MLP's, plus as much of a transformer's as helps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from tf_dt.algorithms.guided_dt.config import GuidedConfig
from tf_dt.layers import AttentionMask, Encoder, Tokenizer, TokenLayout, Transformer
from tf_dt.layers.heads import look_up
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.specs import DataSpec, Tensor

SMALL = {"class_name": "VarianceScaling", "config": {"scale": 0.003}}
"""For output layers, so that values start flat and the logs' actions equally likely."""


class Split(NamedTuple):
    """An output from the present observation alone, and what the history would add to it."""

    present: Tensor
    past: Tensor


class FourierTokenizer(Tokenizer, name="fourier"):
    """Half linear features and half their sines (Li and Pathak 2021).

    An MLP is slow to learn sharp edges, such as a maze's walls, from a few coordinates. The fewer
    features there are, the higher the frequencies start.
    """

    def build(self, shape: tuple[int, ...]) -> None:
        self.frequency = max(1.0, 10 / shape[-1])
        self.projection = linear_embedding(shape[-1], self.width, self.dtype_policy)

    def encode(self, inputs: Tensor) -> Tensor:
        linear, half = self.projection(inputs), self.width // 2
        return ops.concatenate([linear[:, :half], ops.sin(self.frequency * linear[:, half:])], -1)


class Perceptron(keras.layers.Layer):
    """Hidden layers with a ReLU, and a float32 output layer.

    Args:
        normalise: Apply a layer norm before each ReLU, which bounds how far a critic can
            extrapolate (Ball et al. 2023).
    """

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, normalise: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        sizes, self.normalise = [inputs, *hidden], normalise
        self.hidden = [
            linear_embedding(before, size, self.dtype_policy)
            for before, size in zip(sizes, hidden, strict=False)
        ]
        self.head = keras.layers.Dense(outputs, kernel_initializer=SMALL, dtype="float32")
        for layer, size in zip([*self.hidden, self.head], sizes, strict=True):
            layer.build((None, size))
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        flat = ops.reshape(inputs, (-1, inputs.shape[-1]))  # Plain matrices multiply fastest.
        for layer in self.hidden:
            flat = layer(flat)
            if self.normalise:
                flat -= ops.mean(flat, -1, keepdims=True)
                flat *= ops.rsqrt(ops.mean(ops.square(flat), -1, keepdims=True) + 1e-5)
            flat = ops.relu(flat)
        return ops.reshape(self.head(flat), (-1, inputs.shape[1], self.head.units))


class Memory(keras.layers.Layer):
    """The causal transformer, over a token for each step."""

    def __init__(self, inputs: int, config: GuidedConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        width, dtype = config.width, self.dtype_policy
        self.embedding = linear_embedding(inputs, width, dtype)
        spread = keras.initializers.RandomNormal(stddev=0.3)
        self.positions = self.add_weight((config.context, width), spread, name="positions")
        self.attention_mask = AttentionMask(TokenLayout({"step": 1}))
        self.transformer = Transformer(
            config.layers,
            dtype,
            width=width,
            heads=config.heads,
            mlp_width=2 * width,
            activation="relu",
            initializer={"class_name": "VarianceScaling", "config": {"scale": 1 / 3}},
        )

    def call(self, features: Tensor, valid: Tensor) -> Tensor:
        last = self.positions.shape[0] - 1
        position = ops.clip(ops.cumsum(ops.cast(valid, "int32"), axis=1) - 1, 0, last)
        places = look_up(self.positions, position)
        tokens = self.embedding(features) + ops.cast(places, self.compute_dtype)
        return self.transformer(tokens, self.attention_mask({"step": valid})).output


class Critic(keras.layers.Layer):
    """Twin MLPs on the present, and a small one on the past. Each also reads the action's numbers.

    Their outputs are a state's value and then an advantage for each option of each choice, which
    add up to an action's value (Tavakoli et al. 2018).
    """

    def __init__(self, data: DataSpec, config: GuidedConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.encoder = Encoder(data.observation, config, dtype=self.dtype_policy)
        inputs, action = self.encoder.size, data.action
        shared: dict[str, Any] = {
            "outputs": 1 + sum(action.choices),
            "normalise": True,
            "dtype": self.dtype_policy,
        }
        self.twins = [
            Perceptron(inputs + action.numbers, config.critic_hidden, **shared) for _ in range(2)
        ]
        self.on_past = Perceptron(config.width + action.numbers, [config.width], **shared)
        self.built = True

    def call(self, present: Tensor, past: Tensor, numbers: Tensor = None) -> list[Split]:
        if numbers is not None:
            numbers = ops.cast(numbers, present.dtype)
            present, past = (ops.concatenate([x, numbers], -1) for x in (present, past))
        added = self.on_past(past)
        return [Split(twin(present), added) for twin in self.twins]


class Gate(keras.layers.Layer):
    """The share, from 0 to 1, of the history's part that an output gets.

    A history tells episodes apart, so a transformer can learn their luck by heart. Therefore it
    never trains on some episodes, and the gate trains on those alone.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.share = self.add_weight((), "zeros", name="share", constraint=_within_0_and_1)
        self.built = True

    def call(self, present: Tensor, past: Tensor) -> Tensor:
        return present + ops.stop_gradient(self.share) * past

    def for_learning(self, output: Split, held_out: Tensor, remembers: Tensor) -> Tensor:
        """Other rows than the held-out get all of the history's part, or none for the MLP's sake.

        Args:
            held_out, remembers: Each 0 or 1, in a shape that broadcasts to the output's.
        """
        judged = self.share * ops.stop_gradient(output.past)
        return output.present + held_out * judged + (1 - held_out) * remembers * output.past


def _within_0_and_1(share: Tensor) -> Tensor:
    return ops.clip(share, 0.0, 1.0)


class TypicalSize(keras.layers.Layer):
    """Tracks the mean absolute value of a quantity, by gradient descent.

    Unlike a batch's own mean, it does not depend on how the batch is divided, and is saved.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.logarithm = self.add_weight((), "zeros", name="logarithm")
        self.built = True

    @property
    def size(self) -> Tensor:
        return ops.stop_gradient(ops.exp(self.logarithm))

    def measure(self, values: Tensor) -> Tensor:
        """The values' sizes, with a gradient that moves the estimate towards their mean."""
        size = ops.stop_gradient(ops.abs(values)) + 1e-4
        loss = self.logarithm + size * ops.exp(-self.logarithm)
        return size + loss - ops.stop_gradient(loss)
