"""`WindowModel`: what every algorithm's model is a subclass of."""

import dataclasses
import functools
import random
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pydantic
from keras import ops

from tf_dt.errors import InputError, check_version
from tf_dt.layers.names import named_layers
from tf_dt.layers.observations import ObservationTokens, convolves
from tf_dt.models import adapting, compiling, inputs, registry, terms, unused
from tf_dt.models.config import ModelConfig
from tf_dt.models.data import Data
from tf_dt.models.optimizer import ParameterGroup
from tf_dt.models.terms import Term
from tf_dt.ops import replicas
from tf_dt.ops.actions import centre_and_radius
from tf_dt.ops.views import blank_padding
from tf_dt.runtime.hardware import best_precision, refuse_beyond_memory
from tf_dt.runtime.private_api import skip_symbolic_build
from tf_dt.specs import (
    ActionSpec,
    ArraySpec,
    DataSpec,
    ReturnRange,
    Tensor,
    Window,
    WindowSpec,
    blank_fields,
    describe_observation,
    observation_items,
    standard_fields,
    window_fields,
)

if keras.backend.backend() == "jax":
    from tf_dt.models.jax_step import JaxStep as Step
else:
    from tf_dt.models.tensorflow_step import TensorFlowStep as Step  # type: ignore[assignment]

FORMAT_VERSION = 3

GREY_84 = ArraySpec((84, 84, 1), "uint8")


class _BuiltOnceMade(type):
    """Creates a model's weights once the constructors of all its classes have returned."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        model = super().__call__(*arguments, **keywords)
        model.finish_building()
        return model


class WindowModel(Step, keras.Model, metaclass=_BuiltOnceMade):
    """A model that trains on `Window`s, which hold their own labels. Compile it without a loss.

    A subclass makes its layers in `__init__`, and gives `call` and `terms`. Defining it registers
    it, under its class name or as in `class Mine(WindowModel, family="mine")`.

    Args:
        returns: The returns of each task that it learns from, in the units of training.

    Attributes:
        Config: The class of its settings.
        Actor: The class that runs it in rollouts, if `tf_dt.Actor` will not do.
        compares_rows: A row's loss depends on the other rows of the global batch.
        takes_structured_actions: It handles several choices, or choices beside numbers, as
            `tf_dt.ops.actions` lets it. Otherwise such data is refused.
        output_keys: Those of the dict that `call` returns.
    """

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    Actor: ClassVar[Any] = None
    family: ClassVar[str]
    compares_rows: ClassVar[bool] = False
    takes_structured_actions: ClassVar[bool] = False

    def __init_subclass__(cls, family: str | None = None) -> None:
        super().__init_subclass__()
        cls.family = family or cls.__name__
        registry.register_family(cls)

    def __init__(
        self, data: DataSpec, config: ModelConfig, returns: Mapping[str, ReturnRange], **kwargs: Any
    ) -> None:
        if config.atari_frames_only and data.observation != GREY_84:
            raise InputError(
                f"This model reads {GREY_84} frames, but the data's observations are "
                f"{describe_observation(data.observation)}. Choose a preset that takes any, or set "
                "atari_frames_only = false."
            )
        if data.action.structured and not self.takes_structured_actions:
            raise InputError(
                f"This algorithm takes one choice or one vector as its action, but the data has "
                f"{data.action}. The presets `dt` and `bc` take any action."
            )
        refuse_beyond_memory(4 * config.least_parameters, "The model's weights", "Make it smaller.")
        dtype: str = config.precision
        if dtype == "auto":
            dtype = best_precision(config.transformer_width, convolves(data.observation, config))
        # Without autocast, returns and observations reach the model in float32, not bfloat16.
        super().__init__(autocast=False, dtype=dtype, **kwargs)
        self.data, self.config, self.returns = data, config, dict(returns)

    # What an algorithm gives

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        """Each loss and metric by name, from a window and what `call` made of it."""
        raise NotImplementedError(f"{type(self).__name__} must define `terms`.")

    @property
    def window_spec(self) -> WindowSpec:
        """By default, windows of the config's `context` steps or, if it has none, of one."""
        steps = getattr(self.config, "context", 1)
        return WindowSpec(steps, self.history_steps, self.clips_rewards, data=self.data)

    def fields_read(self) -> list[str]:
        """The fields of a window that `checked` requires, besides `valid`."""
        return [name for name in standard_fields(self.data) if name != "valid"]

    def parameter_groups(self) -> list[ParameterGroup]:
        """Weights with a learning rate or an update period of their own."""
        return []

    def after_update(self, updates: Tensor) -> None:
        """Runs inside the training step, once the optimizer has taken `updates` steps."""

    def adapt(self, episodes: Data) -> None:
        """Takes the statistics of the training data into non-trainable weights."""
        adapting.standardise(self, episodes)

    def transfer_to(self, model: "WindowModel") -> None:
        """Gives these trained weights, statistics included, to a model that starts from them."""
        adapting.copy_weights(self, model)
        adapting.move_means(model, self.data.offsets)

    def unused_settings(self) -> dict[str, str]:
        """Why each setting that would do nothing in this model would not, by dotted key."""
        return unused.shared_unused(self)

    def describe_fit(self, episodes: Data) -> list[str]:
        """Sentences for the start of training, on what the model cannot represent of the data."""
        return []

    def least_bytes_for_a_window(self) -> int:
        """A lower bound on the memory that each window takes in a training step."""
        fields = keras.tree.flatten(blank_fields(standard_fields(self.data), 1, 1))
        return self.window_spec.length * sum(field.nbytes for field in fields)

    # What it can use

    @property
    def history_steps(self) -> int:
        return self.config.frame_stack - 1 if self.reads_images else 0

    @property
    def reads_images(self) -> bool:
        return any(part.is_image for part in observation_items(self.data.observation).values())

    @property
    def clips_rewards(self) -> bool:
        return self.config.clips_rewards_of(self.data)

    @property
    def action_spec(self) -> ActionSpec:
        """The data's actions, with the bounds that the model scales them by."""
        action, bounds = self.data.action, self.config.action_range
        if action.discrete or not bounds:
            return action
        if [len(bound) for bound in bounds] != [action.size] * 2:
            raise InputError(f"action_range must be two lists, each with a bound for {action}.")
        return dataclasses.replace(action, low=bounds[0], high=bounds[1])

    def without_outliers(self, action: Tensor) -> Tensor:
        """Clips actions that lie beyond a given `action_range` by more than half of it."""
        if self.data.action.discrete or not self.config.action_range:
            return action
        centre, radius = centre_and_radius(*self.config.action_range)
        return ops.minimum(ops.maximum(action, centre - 2 * radius), centre + 2 * radius)

    def encoders(self) -> list[ObservationTokens]:
        """Every layer that takes raw observations."""
        return [x for x in named_layers(self).values() if isinstance(x, ObservationTokens)]

    def checked(self, window: Window, keys: list[str] | None = None) -> Window:
        """The fields that this model reads, in their proper types, with zeros in the padding."""
        keys = keys or self.fields_read()
        blank = blank_fields(window_fields(self.data, self.window_spec), 1, 1)
        if missing := [key for key in keys if key not in window]:
            raise InputError(f"The window lacks {', '.join(missing)}, which this model reads.")
        kept = {
            key: keras.tree.map_structure(
                functools.partial(_as_field, key), window[key], blank[key]
            )
            for key in keys
        }
        kept |= {
            key: self.without_outliers(kept[key]) for key in {"action", "later_action"} & {*kept}
        }
        shape = ops.shape(keras.tree.flatten(kept)[0])[:2]
        valid = ops.cast(window["valid"], "bool") if "valid" in window else ops.ones(shape, "bool")
        return blank_padding(kept, valid) | {"valid": valid}

    # Keras's interface

    def finish_building(self) -> None:
        """Runs the model once, which creates its weights and shows its terms."""
        self.built, self.accumulation, self.augment = True, 1, None
        window = blank_fields(
            window_fields(self.data, self.window_spec), 1, self.window_spec.length
        )
        window = keras.tree.map_structure(ops.convert_to_tensor, window)
        outputs = self(window)
        found = self.terms(window, outputs)
        terms.check_terms(found)
        self.output_keys, self.key_seed = tuple(outputs), random.getrandbits(31)
        self._made = tuple((path, type(x).__name__) for path, x in named_layers(self).items())
        self.trackers = [keras.metrics.Mean(name=name) for name in found]

    def compile(
        self,
        optimizer: Any = "adam",
        *refused: Any,
        accumulation: int = 1,
        augment: keras.Layer | None = None,
        steps_per_execution: int | None = None,
        **kwargs: Any,
    ) -> None:
        """As in Keras, but with the fastest compiler and `steps_per_execution` by default.

        Args:
            accumulation: Take each replica's batch in this many micro-batches, to save memory.
                The update is that of the whole batch.
            augment: A `CropRotate` to run inside the training step, on the accelerator.
            steps_per_execution: An upper limit. No epoch runs past its `steps_per_epoch`.
        """
        compiling.refuse_what_cannot_apply(self, refused, kwargs, accumulation, augment)
        # Only its method, since the layer's own random state is no part of the model.
        self.accumulation, self.augment = accumulation, augment and augment.on_observation
        optimizer = compiling.optimizer_for(self, optimizer, kwargs.pop("auto_scale_loss", True))
        steps = steps_per_execution or compiling.steps_per_execution(self)
        super().compile(optimizer, steps_per_execution=steps, auto_scale_loss=False, **kwargs)
        if self.optimizer and not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def get_compile_config(self) -> dict[str, Any]:
        own = {"accumulation": self.accumulation, "augment": self.augment and self.augment.__self__}
        stock = super().get_compile_config()
        return stock and stock | keras.saving.serialize_keras_object(own)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Chooses the compiler for the machine that loads the model, not the one that saved it."""
        self.compile(**keras.saving.deserialize_keras_object(config) | {"jit_compile": "auto"})

    def fit(self, x: Any = None, **kwargs: Any) -> keras.callbacks.History:
        if isinstance(callbacks := kwargs.get("callbacks"), list | tuple):
            kwargs["callbacks"] = compiling.with_scores_first(callbacks)
        with inputs.for_fit(self, x, kwargs) as arguments:
            return super().fit(**arguments)

    def evaluate(self, x: Any = None, **kwargs: Any) -> Any:
        with inputs.for_one_pass(self, x, kwargs) as arguments:
            return super().evaluate(**arguments)

    def predict(self, x: Any, **kwargs: Any) -> Any:
        with inputs.for_predict(self, x, kwargs) as arguments:
            return super().predict(**arguments)

    def compute_loss(
        self,
        x: Window,
        y: None = None,
        y_pred: Any = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The weighted terms, with regularizers and `add_loss`. The step averages it over parts.

        If the batch is divided, `x["counts"]` has the mean of each term's count over its parts.
        """
        if y is not None:
            raise InputError("Windows hold their own labels, so `y` must be None.")
        x = dict(x)
        counts = x.pop("counts", None)
        loss = sum((ops.sum(ops.cast(added, "float32")) for added in self.losses), 0.0)
        found = self.terms(x, y_pred)
        if counts is None:
            counts = {name: n / replicas.count() for name, n in terms.count(found).items()}
        for tracker in self.trackers:
            values, mask, weight = found[tracker.name]
            values, mask = ops.cast(values, "float32"), ops.cast(mask, "bool")
            values = ops.where(mask, values, 0.0)
            if weight and sample_weight is not None:
                values = terms.weighted(values, sample_weight, self.window_spec)
            tracker.update_state(ops.stop_gradient(values), ops.cast(mask, "float32"))
            if weight:
                loss += weight * ops.sum(values) / counts[tracker.name]
        return loss

    def get_config(self) -> dict[str, Any]:
        now = {(path, type(layer).__name__) for path, layer in named_layers(self).items()}
        for path, _ in sorted(now ^ set(self._made))[:1]:
            raise InputError(
                f"The layer {path.rstrip('/')} was replaced or added after the model was made, so "
                "a saved config would load as another model. Make that change in a subclass's "
                "`__init__`, or use `save_weights`."
            )
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "data": dataclasses.asdict(self.data),
            "config": self.config.model_dump(),
            "returns": [(task, *dataclasses.astuple(r)) for task, r in self.returns.items()],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_version("The saved model", version := config["format_version"], FORMAT_VERSION)
        settings = config["config"]
        return cls(
            pydantic.TypeAdapter(DataSpec).validate_python(config["data"]),
            cls.Config.parse(cls.Config.from_version_1(settings) if version == 1 else settings),
            {task: ReturnRange(*bounds) for task, *bounds in config["returns"]},
            name=config["name"],
        )

    def get_build_config(self) -> None:
        """Every weight exists once the constructor returns, so there is nothing to build later."""


skip_symbolic_build(WindowModel)


def _as_field(key: str, value: Tensor, blank: np.ndarray) -> Tensor:
    if len(value.shape) != blank.ndim or tuple(value.shape[2:]) != blank.shape[2:]:
        expected = ", ".join(map(str, ["batch", "time", *blank.shape[2:]]))
        raise InputError(f"Expected {key} of shape [{expected}], got {list(value.shape)}.")
    if blank.dtype == np.uint8 and "float" in keras.backend.standardize_dtype(value.dtype):
        raise InputError("Frames must be uint8, from 0 to 255. The model scales them itself.")
    return ops.cast(value, str(blank.dtype))
