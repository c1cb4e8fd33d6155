"""`Policy`: a model's play as two compiled graph functions, the same live or loaded."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.models.base import WindowModel
from tf_dt.policies.actors import actor_for
from tf_dt.policies.card import PolicyCard
from tf_dt.policies.quick_call import QuickCall
from tf_dt.runtime.allocator import keep_freed_memory
from tf_dt.runtime.hardware import NARROWEST_FOR_CPU_BFLOAT16, has_accelerator
from tf_dt.specs import State, Tensor, map_observation


@dataclass(frozen=True)
class Policy:
    """Plays from raw observations and raw rewards. `WindowActor` lists the state's entries.

    Attributes:
        weights: What owns the functions' variables: the model, or the loaded SavedModel.
    """

    initial_state_function: tf.types.experimental.PolymorphicFunction
    act_function: tf.types.experimental.PolymorphicFunction
    card: PolicyCard
    weights: Any

    def __post_init__(self) -> None:
        keep_freed_memory()

    def initial_state(self, batch_size: int, seed: int = 0) -> State:
        return dict(self.initial_state_function(batch_size, seed))

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        """The next state, whose `action` is to be played.

        Args:
            observation: `[batch, ...]`, or a dict of them; keys beyond the model's are ignored.
            reward: `[batch]`, the raw reward of the previous action.
            is_first: `[batch]`, true where the observation opens an episode.
        """
        if isinstance(wanted := self.card.data.observation, Mapping):
            observation = {key: observation[key] for key in wanted}
        return dict(self._act(dict(state), observation, reward, is_first))

    @functools.cached_property
    def _act(self) -> QuickCall:
        return QuickCall(self.act_function, inline=not (self.card.jpeg or has_accelerator()))


def make_policy(model: WindowModel, precision: str = "auto", **inference: Any) -> Policy:
    """A policy with a copy of the model's present weights.

    Args:
        precision: `float32` or `mixed_bfloat16`. By default a wide transformer plays as it trains,
            and any other model in float32.
        inference: Overrides of the model's `inference` settings, such as `kappa=0`.
    """
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            "A policy is a TensorFlow graph. Save the model, and load it in a process with "
            "KERAS_BACKEND=tensorflow."
        )
    if precision == "auto":
        wide = model.config.transformer_width >= NARROWEST_FOR_CPU_BFLOAT16
        precision = model.dtype_policy.name if wide else "float32"
    model = model.copy(precision=precision, inference=inference)
    card = PolicyCard(
        data=model.data,
        returns=dict(model.returns),
        clips_rewards=model.window_spec.clip_rewards,
        infers_returns=model.config.infers_returns,
        jpeg=bool(model.data.tasks) and all(task.jpeg for task in model.data.tasks),
        inference=model.config.inference.model_dump(),
        reads_returns=model.config.reads_returns,
    )
    actor = actor_for(model)
    compiled = tf.function(actor.act, jit_compile=True, autograph=False)

    def act(state: State, observation: Any, reward: Tensor, is_first: Tensor) -> State:
        if card.jpeg:  # XLA has no JPEG codec.
            observation = map_observation(_through_jpeg, observation)
        return compiled(state, observation, reward, is_first)

    def batched(name: str, shape: Any, dtype: Any) -> tf.TensorSpec:
        return tf.TensorSpec((None, *shape), dtype, name=re.sub(r"\W", "_", name, flags=re.ASCII))

    parts = model.data.observation
    signature = [
        {key: batched(key, x.shape[1:], x.dtype) for key, x in actor.initial_state(1, 0).items()},
        {key: batched(f"observation__{key}", x.shape, x.dtype) for key, x in parts.items()}
        if isinstance(parts, Mapping)
        else batched("observation", parts.shape, parts.dtype),
        batched("reward", (), tf.float32),
        batched("is_first", (), tf.bool),
    ]
    return Policy(
        tf.function(actor.initial_state, [tf.TensorSpec((), tf.int32)] * 2, autograph=False),
        tf.function(act, signature, autograph=False),
        card,
        model,
    )


def following(model: WindowModel) -> tuple[Policy, Callable[[], None]]:
    """A policy, and a quick function that gives it the model's present weights."""
    policy = make_policy(model)

    @tf.function(autograph=False)
    def catch_up() -> None:
        for copy, weight in zip(policy.weights.weights, model.weights, strict=True):
            copy.assign(weight)

    return policy, catch_up


def _through_jpeg(frames: Tensor) -> Tensor:
    if frames.dtype != tf.uint8:
        return frames
    channels = frames.shape[-1]
    decoded = tf.map_fn(lambda frame: tf.io.decode_jpeg(tf.io.encode_jpeg(frame), channels), frames)
    return tf.ensure_shape(decoded, frames.shape)
