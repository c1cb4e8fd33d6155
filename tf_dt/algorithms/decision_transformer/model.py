"""The Decision Transformer (Chen et al. 2021) and its multi-game form (Lee et al. 2022)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from tf_dt.algorithms.decision_transformer.actor import SequenceActor
from tf_dt.algorithms.decision_transformer.config import SequenceConfig
from tf_dt.errors import InputError, unknown
from tf_dt.layers import (
    AttentionMask,
    Dropout,
    LayerNorm,
    ObservationTokens,
    Tokenizer,
    TokenLayout,
    Transformer,
    heads,
)
from tf_dt.layers.names import named_layers
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER
from tf_dt.layers.transformer import Transformed
from tf_dt.models import supervised
from tf_dt.models.base import WindowModel
from tf_dt.models.data import Data
from tf_dt.models.terms import Term
from tf_dt.ops.views import first_valid, last_steps
from tf_dt.specs import Tensor, Window, WindowSpec

_FORWARD_PASS = "__call__", "call", "checked", "transform", "embed", "has_return", "window_spec"


class SequenceModel(WindowModel, family="sequence"):
    """A transformer over each step's observation, return, action and perhaps reward.

    `model(window)` has `action_logits` or a continuous `action` for each step after the
    `window_spec.history`. With those heads it has `return_logits` or `return`, and `reward_logits`.

    Attributes:
        fields: What embeds and predicts each slot, in the order in which a step reveals them.
    """

    Config = SequenceConfig
    Actor = SequenceActor
    config: SequenceConfig
    takes_structured_actions = True

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        config, dtype = self.config, self.dtype_policy
        self.fields = supervised.make_heads(self, config.width)
        self.return_detail = supervised.make_return_detail(self, config.width)
        self.observation_tokens = ObservationTokens(self.data.observation, config, dtype=dtype)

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
        self.later_actions = supervised.make_later_actions(self, width)
        self._as_made = {path: id(layer) for path, layer in named_layers(self).items()}

    @property
    def window_spec(self) -> WindowSpec:
        return supervised.with_later_actions(self, super().window_spec)

    def call(self, window: Window, training: bool = False) -> dict[str, Tensor]:
        slots = supervised.predicted_slots(self)
        steps, transformed = self.transform(window, slots, training)
        hidden = dict(zip(slots, ops.split(transformed.output, len(slots), axis=1), strict=True))
        return supervised.predictions(self, hidden, steps["valid"])

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        steps = supervised.steps_of(self, window)
        return supervised.terms(self, steps, outputs, self.has_return(steps["valid"]))

    def attention(self, window: Window, slot: str = "action") -> Tensor:
        """What each step's prediction attends to: `[batch, layers, heads, steps, keys]`."""
        if slot not in (slots := supervised.predicted_slots(self)):
            raise unknown("predicted slot", slot, slots)
        return ops.stack(self.transform(window, [slot])[1].attention, axis=1)

    def embed(
        self, steps: Window, observation_tokens: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The sequence `[batch, tokens, width]` and its mask, for a window without history."""
        config, valid = self.config, steps["valid"]
        tokens = {"observation": observation_tokens} | {
            slot: token[:, :, None] for slot, token in supervised.tokens(self, steps).items()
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
            timestep = ops.minimum(
                steps["timestep"] // config.timestep_stride, config.timesteps - 1
            )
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

    def transform(
        self, window: Window, slots: list[str], training: bool = False
    ) -> tuple[Window, Transformed]:
        """The window's steps, and the transformer's outputs where it predicts each of `slots`."""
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

    def runs_in_stages(self) -> bool:
        """Whether its forward pass is still this class's own, which the actor can take apart."""
        layers, kind = named_layers(self), type(self)
        if any(getattr(kind, name) is not getattr(SequenceModel, name) for name in _FORWARD_PASS):
            return False
        return all(
            id(layer := layers.get(path)) == made and vars(layer).keys().isdisjoint(_FORWARD_PASS)
            for path, made in self._as_made.items()
        ) and all(x.is_per_step() for x in layers.values() if isinstance(x, Tokenizer))

    def fields_read(self) -> list[str]:
        timed = ["timestep"] * bool(self.config.timesteps)
        return list(dict.fromkeys(supervised.fields_read(self) + timed))

    def adapt(self, episodes: Data) -> None:
        super().adapt(episodes)
        supervised.adapt(self, episodes)

    def describe_fit(self, episodes: Data) -> list[str]:
        usual = episodes.return_ranges(self.clips_rewards)
        return supervised.describe_clamping(self, episodes) + [
            f"The highest returns of {task} come from luck, with worse choices than most episodes "
            f"have. So the default target is {own.target:g} rather than {usual[task].target:g}."
            for task, own in self.returns.items()
            if task in usual and own.target < usual[task].target
        ]

    def least_bytes_for_a_window(self) -> int:
        tokens = self.config.context * self.layout.step_size
        own = self.transformer.least_bytes(tokens)
        return super().least_bytes_for_a_window() + own

    def unused_settings(self) -> dict[str, str]:
        config, unused = self.config, super().unused_settings() | supervised.unused_settings(self)
        del unused["inference.mask_history"]
        if self.data.action.discrete:
            del unused["inference.repeat_temperature"]
        if config.infers_returns and not config.single_return_token:
            del unused["inference.regenerate_returns"]
        if not config.return_token:
            unused["single_return_token"] = "the model has no return token"
        if not config.timesteps:
            unused["timestep_stride"] = "the model has no table of timesteps"
        return unused

    def _for_each_token(self, table: Tensor, index: Tensor) -> Tensor:
        """Each step's row of a `[rows, 1 or step_size, width]` table, laid out as the sequence."""
        rows = ops.cast(heads.look_up(table, index), self.compute_dtype)
        rows = ops.tile(rows, (1, 1, self.layout.step_size // table.shape[1], 1))
        return ops.reshape(rows, (-1, index.shape[1] * self.layout.step_size, self.config.width))
