"""`Policy`: a model's inference as two compiled graph functions, the same live or loaded."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_dt.errors import InputError, unknown
from tf_dt.models.base import WindowModel
from tf_dt.models.unused import refuse_unused
from tf_dt.policies import boundary
from tf_dt.policies.actor import Actor
from tf_dt.policies.card import PolicyCard
from tf_dt.policies.lookups import Lookups, lookups_of
from tf_dt.policies.own_forms import OwnForms, finite
from tf_dt.policies.portable import fastest
from tf_dt.policies.portable.runner import Runner
from tf_dt.policies.quick_call import QuickCall
from tf_dt.policies.snapshot import Snapshot
from tf_dt.runtime.graphs import graph_function
from tf_dt.runtime.hardware import NARROWEST_FOR_CPU_BFLOAT16, has_accelerator
from tf_dt.specs import (
    DataSpec,
    State,
    Tensor,
    from_observation_items,
    map_observation,
)

PRECISIONS = "auto", "float32", "mixed_bfloat16", "mixed_float16"


@dataclass(frozen=True)
class Policy:
    """Acts on raw observations and raw rewards. `Actor` lists the state's entries.

    Attributes:
        weights: What owns the functions' variables: a `Snapshot`, or the loaded SavedModel.
        asked_runtime: `auto`, `tensorflow` or `litert`.
        numeric: The two functions without the lookups of labels, words and offsets, if it has any.
    """

    initial_state_function: Any
    act_function: Any
    card: PolicyCard
    weights: Any
    asked_runtime: str = "auto"
    numeric: tuple[Any, Any] | None = None

    def __post_init__(self) -> None:
        if self.asked_runtime not in fastest.RUNTIMES:
            raise unknown("runtime", self.asked_runtime, fastest.RUNTIMES)

    @property
    def runtime(self) -> str:
        """What it acts on: `tensorflow`, `litert` or `onnx`."""
        return self._act.runtime if isinstance(self._act, Runner) else "tensorflow"

    def initial_state(self, batch_size: int, seed: int = 0) -> State:
        return self._forms.outward(self.initial_state_function(batch_size, seed))

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        """The next state, whose `action` is to be taken. It has the form of the data's actions.

        Args:
            observation: `[batch, ...]`, or a dict of them; keys beyond the model's are ignored.
            reward: `[batch]`, the raw reward of the previous action.
            is_first: `[batch]`, true where the observation opens an episode.
        """
        state, observation = self._forms.inward(state, observation)
        return self._forms.outward(
            self._act(state, observation, finite("reward", reward), is_first)
        )

    def for_conversion(self) -> tuple["Policy", Lookups]:
        """A policy with the functions that a converter reads, and what they leave to a caller."""
        if not self.numeric:
            return self, {}
        return Policy(*self.numeric, self.card, self.weights), lookups_of(self.card.data)

    @functools.cached_property
    def _forms(self) -> OwnForms:
        return OwnForms(self.card.data)

    @functools.cached_property
    def _act(self) -> Runner | QuickCall:
        if isinstance(self.act_function, Runner):
            return self.act_function
        return fastest.converted(self) or self.on_tensorflow

    @functools.cached_property
    def on_tensorflow(self) -> QuickCall:
        """`act_function` itself, whichever runtime `act` uses."""
        return QuickCall(self.act_function, inline=not (self.card.jpeg or has_accelerator()))


def make_policy(
    model: WindowModel, precision: str = "auto", runtime: str = "auto", **inference: Any
) -> Policy:
    """A policy that runs this very model, on a copy of its present weights.

    Args:
        precision: `float32`, `mixed_bfloat16` or `mixed_float16`. By default a wide transformer
            acts in the precision that it trains in, and any other model in float32.
        runtime: `tensorflow` or `litert`. By default, the faster of those that can run it.
        inference: Overrides of the model's `inference` settings, such as `kappa=0`.
    """
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            "A policy is a TensorFlow graph. Save the model, and load it in a process with "
            "KERAS_BACKEND=tensorflow."
        )
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "auto":
        wide = model.config.transformer_width >= NARROWEST_FOR_CPU_BFLOAT16
        precision = model.dtype_policy.name if wide else "float32"
    own = model.config.model_dump()
    config = model.Config.parse(own, {"inference": inference}, origin="make_policy")
    refuse_unused(model, {"inference": inference}, own, config)
    card = PolicyCard(
        data=model.data,
        returns=dict(model.returns),
        clips_rewards=model.window_spec.clip_rewards,
        infers_returns=config.infers_returns,
        jpeg=bool(model.data.tasks) and all(task.jpeg for task in model.data.tasks),
        inference=config.inference.model_dump(),
        reads_returns=config.reads_returns,
    )
    actor, snapshot = (model.Actor or Actor)(model, config.inference), Snapshot(model, precision)

    @functools.partial(graph_function, jit_compile=True)
    def compiled(state: State, observation: Any, reward: Tensor, is_first: Tensor) -> State:
        with snapshot.in_use():
            return actor.act(state, observation, reward, is_first)

    def functions(lookups: Lookups) -> tuple[Any, Any]:
        def act(state: State, observation: Any, reward: Tensor, is_first: Tensor) -> State:
            if card.jpeg:  # XLA has no JPEG codec.
                observation = map_observation(_through_jpeg, observation)
            arguments = *boundary.inward(card.data, state, observation, lookups), reward, is_first
            return boundary.outward(card.data, compiled(*arguments), lookups)

        def initial_state(batch_size: Tensor, seed: Tensor) -> State:
            return boundary.outward(card.data, actor.initial_state(batch_size, seed), lookups)

        act_function = graph_function(act, *_signature(initial_state(1, 0), card.data, lookups))
        act_function.get_concrete_function()  # Now, before anything in the model can change.
        return graph_function(initial_state, *[tf.TensorSpec((), tf.int32)] * 2), act_function

    numeric = functions(lookups) if (lookups := lookups_of(card.data)) else None
    return Policy(*functions({}), card, snapshot, runtime, numeric)


def following(model: WindowModel) -> tuple[Policy, Callable[[], None]]:
    """A policy, and a quick function that gives it the model's present weights."""
    policy = make_policy(model, runtime="tensorflow")  # LiteRT's weights are constants.
    return policy, graph_function(policy.weights.catch_up)


def _signature(state: State, data: DataSpec, lookups: Lookups) -> list[Any]:
    def batched(name: str, shape: Any, dtype: Any) -> tf.TensorSpec:
        return tf.TensorSpec((None, *shape), dtype, name=re.sub(r"\W", "_", name, flags=re.ASCII))

    parts = {
        name: batched(name.replace("/", "__", 1), x.shape, x.dtype)
        for name, x in boundary.observation_inputs(data, lookups).items()
    }
    return [
        {key: batched(key, x.shape[1:], x.dtype) for key, x in state.items()},
        from_observation_items(parts),
        batched("reward", (), tf.float32),
        batched("is_first", (), tf.bool),
    ]


def _through_jpeg(frames: Tensor) -> Tensor:
    if frames.dtype != tf.uint8 or frames.shape.rank != 4:
        return frames
    channels = frames.shape[-1]
    decoded = tf.map_fn(lambda frame: tf.io.decode_jpeg(tf.io.encode_jpeg(frame), channels), frames)
    return tf.ensure_shape(decoded, frames.shape)
