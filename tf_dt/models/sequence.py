"""The Decision Transformer (Chen et al. 2021) and its multi-game form (Lee et al. 2022)."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
import pydantic
from keras import ops

from tf_dt import atari
from tf_dt.errors import InputError, check_version
from tf_dt.layers import fields
from tf_dt.layers.attention_mask import AttentionMask
from tf_dt.layers.dropout import Dropout
from tf_dt.layers.layout import TokenLayout
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER
from tf_dt.layers.transformer import Transformed, Transformer, layer_norm
from tf_dt.models.base import Term, WindowModel
from tf_dt.models.config import SequenceConfig
from tf_dt.models.hardware import best_precision
from tf_dt.models.observations import ObservationTokens, convolves
from tf_dt.specs import (
    DataSpec,
    ReturnRange,
    Tensor,
    Window,
    WindowSpec,
    blank_window,
    describe_observation,
    observation_items,
)
from tf_dt.views import blank_padding, first_valid, last_steps

FORMAT_VERSION = 1

WINDOW_KEYS = {"return": "return_to_go", "action": "action", "reward": "reward"}


@keras.saving.register_keras_serializable("tf_dt")
class SequenceModel(WindowModel):
    """A transformer over each step's observation, return, action and perhaps reward.

    `model(window)` returns, for each step after the `window_spec.history`, `action_logits` or a
    continuous `action`, and with those heads `return_logits` or `return`, and `reward_logits`.

    Args:
        returns: The returns of each task that it learns from, in the units of training.
    """

    def __init__(
        self,
        data: DataSpec,
        config: SequenceConfig,
        returns: Mapping[str, ReturnRange],
        **kwargs: Any,
    ) -> None:
        if config.atari_frames_only and data.observation != atari.FRAME:
            raise InputError(
                f"This model reads {atari.FRAME} frames, but the data's observations are "
                f"{describe_observation(data.observation)}. The `dt` preset takes any."
            )
        dtype: str = config.precision
        if dtype == "auto":
            parts = observation_items(data.observation).values()
            dtype = best_precision(config.width, any(convolves(part, config) for part in parts))
        slots = _fields(data, config, dtype)
        predicted = [slot for slot, field in slots.items() if hasattr(field, "head")]
        names = [f"{slot}_{name}" for slot in predicted for name in slots[slot].measure_names]
        super().__init__(
            names + ["returns_clamped"] * bool(config.return_range), dtype=dtype, **kwargs
        )
        self.data, self.config, self.returns = data, config, dict(returns)
        self.fields, self.predicted = slots, predicted
        self.observation_tokens = ObservationTokens(data.observation, config, dtype=dtype)

        # A return can only be predicted if it comes after the observation.
        order = ["observation", "return"] if config.return_head else ["return", "observation"]
        sizes = {"observation": self.observation_tokens.size}
        self.layout = TokenLayout(dict.fromkeys([*order, *slots], 1) | sizes)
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
            self.embedding_norm = layer_norm(dtype=dtype)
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
        self.built = True
        self(blank_window(data, 1, self.window_spec.history + 1))  # Creates the layers' weights.

    @property
    def window_spec(self) -> WindowSpec:
        clipped = self.config.clips_rewards_of(self.data)
        return WindowSpec(self.config.context, self.observation_tokens.history, clipped)

    def call(self, window: Window, training: bool = False) -> dict[str, Tensor]:
        steps, transformed = self._transform(window, self.predicted, training)
        hidden = ops.split(transformed.output, len(self.predicted), axis=1)
        return blank_padding(
            {
                slot + self.fields[slot].output_suffix: self.fields[slot].predict(part)
                for slot, part in zip(self.predicted, hidden, strict=True)
            },
            steps["valid"],
        )

    def attention(self, window: Window) -> Tensor:
        """What each step's action attends to: `[batch, layers, heads, steps, tokens]`."""
        return ops.stack(self._transform(window, ["action"], False)[1].attention, axis=1)

    def embed(
        self, steps: Window, observation_tokens: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The sequence `[batch, tokens, width]` and its mask, for a window without history."""
        config, valid = self.config, steps["valid"]
        tokens = {"observation": observation_tokens} | {
            slot: field(steps[WINDOW_KEYS[slot]])[:, :, None] for slot, field in self.fields.items()
        }
        shown = dict.fromkeys(tokens, valid) | {"return": self._has_return(valid)}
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

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        steps = last_steps(self._checked(window), self.observation_tokens.history)
        masks = dict.fromkeys(self.fields, steps["valid"]) | {
            "return": self._has_return(steps["valid"])
        }
        weights = {
            "return": self.config.return_loss_weight,
            "reward": self.config.reward_loss_weight,
        }
        terms = {}
        for slot in self.predicted:
            field = self.fields[slot]
            measures = field.measure(outputs[slot + field.output_suffix], steps[WINDOW_KEYS[slot]])
            for name, values in measures.items():
                weight = weights.get(slot, 1.0) if name == "loss" else 0.0
                terms[f"{slot}_{name}"] = Term(values, masks[slot], weight)
        if self.config.return_range:
            returns = steps["return_to_go"]
            clamped = ops.clip(returns, *self.config.return_range) != returns
            terms["returns_clamped"] = Term(ops.cast(clamped, "float32"), steps["valid"])
        return terms

    def copy(self, **settings: Any) -> Self:
        """A model with these weights, and `settings` changed in its config."""
        config = SequenceConfig.parse(self.config.model_dump(), settings)
        twin = type(self)(self.data, config, self.returns)
        twin.set_weights(self.get_weights())
        return twin

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "data": dataclasses.asdict(self.data),
            "config": self.config.model_dump(),
            "returns": [(task, *dataclasses.astuple(r)) for task, r in self.returns.items()],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_version("The saved model", config["format_version"], FORMAT_VERSION)
        return cls(
            pydantic.TypeAdapter(DataSpec).validate_python(config["data"]),
            SequenceConfig.parse(config["config"]),
            {task: ReturnRange(*bounds) for task, *bounds in config["returns"]},
            name=config["name"],
        )

    def _transform(
        self, window: Window, slots: list[str], training: bool
    ) -> tuple[Window, Transformed]:
        window = self._checked(window)
        steps = last_steps(window, self.observation_tokens.history)
        tokens, visible = self.embed(
            steps, self.observation_tokens(window["observation"]), training
        )
        count = steps["valid"].shape[1]
        read = np.concatenate([self.layout.predictors(slot, count) for slot in slots]).tolist()
        return steps, self.transformer(tokens, visible, read=tuple(read), training=training)

    def _checked(self, window: Window) -> Window:
        """The fields that this model uses, in their proper types, with zeros in the padding."""
        blank = blank_window(self.data, 1, 1)
        used = ["observation", *(WINDOW_KEYS[slot] for slot in self.fields)]
        used += ["timestep"] * bool(self.config.timesteps)
        if missing := [key for key in used if key not in window]:
            raise InputError(f"The window lacks {', '.join(missing)}, which this model reads.")
        kept = {}
        for key in used:
            kept[key] = keras.tree.map_structure(
                functools.partial(_as_field, key), window[key], blank[key]
            )
        valid = ops.cast(window.get("valid", ops.ones_like(kept["return_to_go"])), "bool")
        if self.config.position_embedding and valid.shape[1] > self.window_spec.length:
            raise InputError(
                f"Expected at most {self.window_spec.length} steps, got {valid.shape[1]}."
            )
        return blank_padding(kept, valid) | {"valid": valid}

    def _for_each_token(self, table: Tensor, index: Tensor) -> Tensor:
        """Each step's row of a `[rows, 1 or step_size, width]` table, laid out as the sequence."""
        rows = ops.cast(fields.look_up(table, index), self.compute_dtype)
        rows = ops.tile(rows, (1, 1, self.layout.step_size // table.shape[1], 1))
        return ops.reshape(rows, (-1, index.shape[1] * self.layout.step_size, self.config.width))

    def _has_return(self, valid: Tensor) -> Tensor:
        return first_valid(valid) if self.config.single_return_token else valid


def _as_field(key: str, value: Tensor, blank: np.ndarray) -> Tensor:
    if len(value.shape) != blank.ndim or tuple(value.shape[2:]) != blank.shape[2:]:
        expected = ", ".join(map(str, ["batch", "time", *blank.shape[2:]]))
        raise InputError(f"Expected {key} of shape [{expected}], got {list(value.shape)}.")
    if blank.dtype == np.uint8 and "float" in keras.backend.standardize_dtype(value.dtype):
        raise InputError("Frames must be uint8, from 0 to 255. The model scales them itself.")
    return ops.cast(value, str(blank.dtype))


def _fields(data: DataSpec, config: SequenceConfig, dtype: str) -> dict[str, fields.Field]:
    shared: dict[str, Any] = {"width": config.width, "dtype": dtype}
    slots: dict[str, fields.Field] = {}
    if config.return_range:
        lowest, highest = config.return_range
        bucket = functools.partial(fields.return_bucket, lowest=lowest, highest=highest)
        slots["return"] = fields.Categorical(
            highest - lowest + 1, bucket, predicted=config.return_head, **shared
        )
    else:
        scale = config.return_scale
        slots["return"] = fields.Continuous(-scale, scale, predicted=config.return_head, **shared)
    if data.action.discrete:
        slots["action"] = fields.Categorical(
            data.action.size, ops.convert_to_tensor, predicted=True, **shared
        )
    else:
        low, high = data.action.low, data.action.high
        slots["action"] = fields.Continuous(
            low, high, predicted=True, squash=config.squash_actions, **shared
        )
    if config.reward_head:
        slots["reward"] = fields.Categorical(
            fields.REWARD_CLASSES, fields.reward_class, predicted=True, **shared
        )
    return slots
