"""`WindowModel`: what every model has. It checks its input, and saves itself with its data spec."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pydantic
from keras import ops

from tf_dt.envs.atari import games
from tf_dt.errors import InputError, check_version
from tf_dt.models.config import ModelConfig
from tf_dt.models.encoders import ObservationTokens, convolves
from tf_dt.ops.views import blank_padding
from tf_dt.runtime.hardware import best_precision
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

if keras.backend.backend() == "jax":
    from tf_dt.models.jax_step import JaxStep as Step
else:
    from tf_dt.models.tensorflow_step import TensorFlowStep as Step

FORMAT_VERSION = 1


class WindowModel(Step):
    """A model that trains on `Window`s, which hold their own labels. Compile it without a loss.

    A subclass makes its layers, calls `finish_building`, and gives `masks` and `terms`.

    Args:
        returns: The returns of each task that it learns from, in the units of training.
    """

    Config: ClassVar[type[ModelConfig]]

    def __init__(
        self, data: DataSpec, config: ModelConfig, returns: Mapping[str, ReturnRange], **kwargs: Any
    ) -> None:
        if config.atari_frames_only and data.observation != games.FRAME:
            raise InputError(
                f"This model reads {games.FRAME} frames, but the data's observations are "
                f"{describe_observation(data.observation)}. The presets `dt`, `bc` and `cql` "
                "take any."
            )
        dtype: str = config.precision
        if dtype == "auto":
            parts = observation_items(data.observation).values()
            convolving = any(convolves(part, config) for part in parts)
            dtype = best_precision(config.transformer_width, convolving)
        # Without autocast, returns and observations reach the model in float32, not bfloat16.
        super().__init__(autocast=False, dtype=dtype, **kwargs)
        self.data, self.config, self.returns = data, config, dict(returns)

    def finish_building(self, loss_weights: Mapping[str, float]) -> None:
        """Creates all weights. `loss_weights` has each term's weight; a metric's is 0."""
        self.track(loss_weights)
        self.built = True
        self(blank_window(self.data, 1, self.window_spec.length))

    @property
    def window_spec(self) -> WindowSpec:
        raise NotImplementedError

    def encoders(self) -> list[ObservationTokens]:
        """Every layer that takes raw observations."""
        raise NotImplementedError

    def fields_read(self) -> list[str]:
        """The fields of a window that it needs, besides `valid`."""
        raise NotImplementedError

    @property
    def history_steps(self) -> int:
        return self.encoders()[0].history

    @property
    def clips_rewards(self) -> bool:
        return self.config.clips_rewards_of(self.data)

    @property
    def has_quick_steps(self) -> bool:
        return not (self.encoders()[0].image_keys or self.config.transformer_width)

    def checked(self, window: Window, keys: list[str] | None = None) -> Window:
        """The fields that this model uses, in their proper types, with zeros in the padding."""
        blank, keys = blank_window(self.data, 1, 1), keys or self.fields_read()
        if missing := [key for key in keys if key not in window]:
            raise InputError(f"The window lacks {', '.join(missing)}, which this model reads.")
        kept = {
            key: keras.tree.map_structure(
                functools.partial(_as_field, key), window[key], blank[key]
            )
            for key in keys
        }
        shape = ops.shape(keras.tree.flatten(kept)[0])[:2]
        valid = ops.cast(window["valid"], "bool") if "valid" in window else ops.ones(shape, "bool")
        return blank_padding(kept, valid) | {"valid": valid}

    def copy(self, **settings: Any) -> Self:
        """A model with these weights, and `settings` changed in its config."""
        config = self.Config.parse(self.config.model_dump(), settings)
        twin = type(self)(self.data, config, self.returns)
        twin.set_weights(self.get_weights())
        return twin

    def start_from(self, trained: "WindowModel") -> None:
        """Takes the weights of a model of the same architecture, statistics included."""
        copy_weights(trained, self)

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
            cls.Config.parse(config["config"]),
            {task: ReturnRange(*bounds) for task, *bounds in config["returns"]},
            name=config["name"],
        )

    def get_build_config(self) -> None:
        """Every weight exists once the constructor returns, so there is nothing to build later."""


def copy_weights(source: keras.layers.Layer, target: keras.layers.Layer) -> None:
    theirs, ours = ([(w.name, tuple(w.shape)) for w in x.weights] for x in (source, target))
    if theirs != ours:
        old, new = next(
            (pair for pair in zip(theirs, ours, strict=False) if pair[0] != pair[1]),
            (f"{len(theirs)} arrays of weights", len(ours)),
        )
        raise InputError(
            f"The model to start from does not have this architecture: it has {old} where this "
            f"one has {new}."
        )
    target.set_weights(source.get_weights())


def _as_field(key: str, value: Tensor, blank: np.ndarray) -> Tensor:
    if len(value.shape) != blank.ndim or tuple(value.shape[2:]) != blank.shape[2:]:
        expected = ", ".join(map(str, ["batch", "time", *blank.shape[2:]]))
        raise InputError(f"Expected {key} of shape [{expected}], got {list(value.shape)}.")
    if blank.dtype == np.uint8 and "float" in keras.backend.standardize_dtype(value.dtype):
        raise InputError("Frames must be uint8, from 0 to 255. The model scales them itself.")
    return ops.cast(value, str(blank.dtype))
