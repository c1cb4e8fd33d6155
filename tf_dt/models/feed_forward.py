"""Upside-down RL (Lee et al. 2022, D) and, without the return, BC on a representation (C)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
from keras import ops

from tf_dt.layers.mlp import Mlp
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models.base import WindowModel, copy_weights
from tf_dt.models.config import FeedForwardConfig
from tf_dt.models.encoders import Encoder, ObservationTokens
from tf_dt.models.supervised import SupervisedModel
from tf_dt.ops.views import last_steps
from tf_dt.specs import DataSpec, ReturnRange, Tensor, Window, WindowSpec


@keras.saving.register_keras_serializable("tf_dt")
class FeedForwardModel(SupervisedModel):
    """An MLP for each slot, which reads one step's features and the tokens before that slot."""

    Config: ClassVar[type[FeedForwardConfig]] = FeedForwardConfig
    config: FeedForwardConfig

    def __init__(
        self,
        data: DataSpec,
        config: FeedForwardConfig,
        returns: Mapping[str, ReturnRange],
        **kwargs: Any,
    ) -> None:
        super().__init__(data, config, returns, **kwargs)
        dtype, (first, *later) = self.dtype_policy, config.head_layers
        width = config.head_layers[-1]
        self.encoder = Encoder(data.observation, config, config.hidden, dtype=dtype)
        self.add_fields(width)
        inputs = {slot: self.encoder.size + n * width for n, slot in enumerate(self.fields)}
        self.joins = {slot: linear_embedding(inputs[slot], first, dtype) for slot in self.predicted}
        self.mlps = {slot: Mlp(first, later, dtype=dtype) for slot in self.predicted}
        self.add_objective()
        self.finish_building(self.loss_weights())

    def add_objective(self) -> None:
        """Makes the layers of a subclass."""

    @property
    def window_spec(self) -> WindowSpec:
        return WindowSpec(1, self.history_steps, self.clips_rewards)

    def encoders(self) -> list[ObservationTokens]:
        return [self.encoder.tokens]

    def call(self, window: Window) -> dict[str, Tensor]:
        window = self.checked(window)
        steps = last_steps(window, self.history_steps)
        return self.outputs_for(self.encoder(window["observation"]), steps)

    def outputs_for(self, features: Tensor, steps: Window) -> dict[str, Tensor]:
        if self.config.freeze_encoder:
            features = ops.stop_gradient(features)
        hidden = {slot: self.hidden_for(slot, features, steps) for slot in self.predicted}
        return self.predictions(hidden, steps["valid"])

    def hidden_for(self, slot: str, features: Tensor, steps: Window) -> Tensor:
        """What the head of `slot` reads."""
        earlier = list(self.field_tokens(steps).values())[: list(self.fields).index(slot)]
        joined = self.joins[slot](ops.concatenate([ops.relu(features), *earlier], axis=-1))
        return ops.relu(self.mlps[slot](joined))

    def start_from(self, trained: WindowModel) -> None:
        """From a pretrained representation it takes the encoder alone."""
        if trained.config.family == "representation" != self.config.family:
            copy_weights(trained.encoder, self.encoder)
        else:
            super().start_from(trained)
