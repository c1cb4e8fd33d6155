"""The networks that the actor-critic methods share."""

from typing import Any

import keras
from keras import ops

from tf_dt.layers import Encoder, Mlp
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models.temporal_difference import ValueConfig
from tf_dt.specs import DataSpec, Tensor


class TwinCritics(keras.layers.Layer):
    """Two MLPs on an observation and an action's features: one-hots, and numbers in [-1, 1].

    Their first layer is the sum of a part for each, so many actions share the observation's part.
    """

    def __init__(self, data: DataSpec, config: ValueConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        dtype, actions = self.dtype_policy, data.action.features
        self.encoders = [Encoder(data.observation, config, (), dtype=dtype) for _ in range(2)]
        size = self.encoders[0].size
        self.action_kernels = [
            self.add_weight(
                (actions, size), keras.initializers.RandomUniform(-0.3, 0.3), name="kernel"
            )
            for _ in range(2)
        ]
        self.mlps = [Mlp(size, config.hidden, dtype=dtype) for _ in range(2)]
        # Values run into the hundreds, where bfloat16 cannot tell a step's reward from none.
        self.heads = [Mlp(self.mlps[0].size, [1], dtype="float32") for _ in range(2)]

    def call(
        self, observation: Any, actions: Tensor, frozen: bool = False, count: int = 2
    ) -> Tensor:
        """`[batch, samples, features]` actions to the `[count, batch, samples]` values."""
        values = []
        for encoder, kernel, mlp, head in zip(
            self.encoders[:count], self.action_kernels, self.mlps, self.heads, strict=False
        ):
            state = encoder(observation)
            if frozen:
                state, kernel = ops.stop_gradient(state), ops.stop_gradient(kernel)
            flat = ops.reshape(ops.cast(actions, state.dtype), (-1, actions.shape[-1]))
            joined = state + ops.reshape(
                ops.matmul(flat, kernel), (-1, actions.shape[1], state.shape[-1])
            )
            values.append(head(mlp(joined, frozen=frozen), frozen=frozen)[..., 0])
        return ops.stack(values)


class StateNetwork(keras.layers.Layer):
    """An MLP from one step's observation to `[batch, 1, outputs]` in float32."""

    def __init__(self, data: DataSpec, config: ValueConfig, outputs: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.encoder = Encoder(data.observation, config, config.hidden, dtype=self.dtype_policy)
        self.head = linear_embedding(self.encoder.size, outputs, "float32")

    def call(self, observation: Any) -> Tensor:
        return self.head(ops.relu(self.encoder(observation))[:, 0])[:, None]
