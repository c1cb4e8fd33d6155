"""The Decision Transformer (Chen et al. 2021) and its multi-game form (Lee et al. 2022)."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.errors import InputError, unknown
from tf_dt.layers import heads
from tf_dt.layers.attention_mask import AttentionMask
from tf_dt.layers.dropout import Dropout
from tf_dt.layers.layout import TokenLayout
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER
from tf_dt.layers.transformer import LayerNorm, Transformed, Transformer
from tf_dt.models.config import SequenceConfig
from tf_dt.models.encoders import ObservationTokens
from tf_dt.models.supervised import SupervisedModel
from tf_dt.ops.views import first_valid, last_steps
from tf_dt.specs import DataSpec, ReturnRange, Tensor, Window, WindowSpec


@keras.saving.register_keras_serializable("tf_dt")
class SequenceModel(SupervisedModel):
    """A transformer over each step's observation, return, action and perhaps reward.

    It predicts for each step of a window after the `window_spec.history`.
    """

    Config = SequenceConfig
    config: SequenceConfig

    def __init__(
        self,
        data: DataSpec,
        config: SequenceConfig,
        returns: Mapping[str, ReturnRange],
        **kwargs: Any,
    ) -> None:
        super().__init__(data, config, returns, **kwargs)
        dtype = self.dtype_policy
        self.add_fields(config.width)
        self.observation_tokens = ObservationTokens(data.observation, config, dtype=dtype)

        # A return can only be predicted if it comes after the observation.
        order = ["observation", "return"] if config.return_head else ["return", "observation"]
        sizes = {"observation": self.observation_tokens.size}
        slots = [slot for slot in [*order, *self.fields] if slot in sizes or slot in self.fields]
        self.layout = TokenLayout(dict.fromkeys(slots, 1) | sizes)
        self.attention_mask = AttentionMask(self.layout)

        width = config.width
        if config.position_embedding:
            shape = (config.context, self.layout.step_size, width)
            self.positions = self.add_weight(shape, EMBEDDING_INITIALIZER, name="positions")
        if config.timesteps:
            self.times = self.add_weight(
                (config.timesteps, 1, width), EMBEDDING_INITIALIZER, name="times"
            )
        if config.embedding_norm:
            self.embedding_norm = LayerNorm(dtype=dtype)
        self.embedding_dropout = Dropout(config.embedding_dropout, dtype=dtype)
        depth_scaled = {"class_name": "VarianceScaling", "config": {"scale": 2 / config.layers}}
        self.transformer = Transformer(
            config.layers,
            dtype,
            width=width,
            heads=config.heads,
            mlp_width=config.mlp_width or 4 * width,
            activation=config.activation,
            dropout=config.dropout,
            attention_dropout=config.attention_dropout,
            initializer=EMBEDDING_INITIALIZER if config.initializer == "normal" else depth_scaled,
        )
        self.finish_building(self.loss_weights())

    @property
    def window_spec(self) -> WindowSpec:
        return WindowSpec(self.config.context, self.history_steps, self.clips_rewards)

    def encoders(self) -> list[ObservationTokens]:
        return [self.observation_tokens]

    def fields_read(self) -> list[str]:
        return super().fields_read() + ["timestep"] * bool(self.config.timesteps)

    def call(self, window: Window, training: bool = False) -> dict[str, Tensor]:
        steps, transformed = self._transform(window, self.predicted, training)
        hidden = ops.split(transformed.output, len(self.predicted), axis=1)
        return self.predictions(dict(zip(self.predicted, hidden, strict=True)), steps["valid"])

    def attention(self, window: Window, slot: str = "action") -> Tensor:
        """What each step's prediction attends to: `[batch, layers, heads, steps, keys]`."""
        if slot not in self.predicted:
            raise unknown("predicted slot", slot, self.predicted)
        return ops.stack(self._transform(window, [slot], False)[1].attention, axis=1)

    def embed(
        self, steps: Window, observation_tokens: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The sequence `[batch, tokens, width]` and its mask, for a window without history."""
        config, valid = self.config, steps["valid"]
        tokens = {"observation": observation_tokens} | {
            slot: token[:, :, None] for slot, token in self.field_tokens(steps).items()
        }
        shown = dict.fromkeys(tokens, valid) | {"return": self.has_return(valid)}
        sequence = self.layout.interleave(tokens)
        if config.embedding_tanh:
            sequence = ops.tanh(sequence)
        if config.position_embedding:
            # Counting from the first valid step makes the side that is padded irrelevant.
            position = ops.maximum(ops.cumsum(ops.cast(valid, "int32"), axis=1) - 1, 0)
            sequence += self._for_each_token(self.positions, position)
        if config.timesteps:
            timestep = ops.minimum(steps["timestep"], config.timesteps - 1)
            sequence += self._for_each_token(self.times, timestep)
        if config.single_return_token:  # The other return slots stay as queries, but empty.
            sequence *= ops.cast(self.layout.spread(shown), sequence.dtype)[..., None]
        if config.embedding_norm:
            sequence = self.embedding_norm(sequence)

        # A hidden token still predicts from its own embedding, but no query can attend to it.
        hidden = ["return"] * config.is_critic + ["action"] * config.hide_past_actions
        keys = shown | dict.fromkeys(hidden, ops.zeros_like(valid))
        return self.embedding_dropout(sequence, training=training), self.attention_mask(keys)

    def has_return(self, valid: Tensor) -> Tensor:
        return first_valid(valid) if self.config.single_return_token else valid

    def _transform(
        self, window: Window, slots: list[str], training: bool
    ) -> tuple[Window, Transformed]:
        window = self.checked(window)
        length, longest = window["valid"].shape[1], self.window_spec.length
        if self.config.position_embedding and length > longest:
            raise InputError(f"Expected at most {longest} steps, got {length}.")
        steps = last_steps(window, self.history_steps)
        tokens, visible = self.embed(
            steps, self.observation_tokens(window["observation"]), training
        )
        count = steps["valid"].shape[1]
        read = np.concatenate([self.layout.predictors(slot, count) for slot in slots]).tolist()
        return steps, self.transformer(tokens, visible, read=tuple(read), training=training)

    def _for_each_token(self, table: Tensor, index: Tensor) -> Tensor:
        """Each step's row of a `[rows, 1 or step_size, width]` table, laid out as the sequence."""
        rows = ops.cast(heads.look_up(table, index), self.compute_dtype)
        rows = ops.tile(rows, (1, 1, self.layout.step_size // table.shape[1], 1))
        return ops.reshape(rows, (-1, index.shape[1] * self.layout.step_size, self.config.width))
