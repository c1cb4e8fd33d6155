"""Between an environment's own forms and a model's numbers, in the policy's graph.

The graph's state is flat, so the parts of a dict or tuple action are its entries `action/<key>`.
The parts that are named in `lookups` come and go as numbers, since the caller looks those up.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_dt.ops.preparation import label_indices, prepared
from tf_dt.policies.lookups import Lookups
from tf_dt.policies.own_forms import EMBEDDING
from tf_dt.spaces import Part
from tf_dt.specs import (
    ArraySpec,
    DataSpec,
    State,
    Tensor,
    from_observation_items,
    instruction_embedding,
    observation_items,
)


def observation_inputs(data: DataSpec, lookups: Lookups) -> dict[str, ArraySpec]:
    """What `act` is given, by the names of `observation_items`."""
    inputs = {}
    for name, spec in observation_items(data.observation).items():
        is_wide = name in data.offsets or (spec.categories and spec.categories.labels)
        wide = is_wide and spec.given.dtype == "float32"
        inputs[name] = ArraySpec(spec.shape, "float64") if wide else spec.given
        if name in lookups:
            inputs[name] = ArraySpec(
                spec.shape, "float32" if "offsets" in lookups[name] else "int32"
            )
    if embedding := instruction_embedding(data.observation):
        inputs.pop(embedding, None)
    return inputs


def inward(
    data: DataSpec, state: State, observation: Tensor, lookups: Lookups
) -> tuple[State, Tensor]:
    """The state and the observation as an actor takes them."""
    state, given = dict(state), observation_items(observation)
    if name := instruction_embedding(data.observation):
        given[name] = state.pop(EMBEDDING)
    parts = {
        name: tf.cast(given[name], spec.dtype)
        if name in lookups
        else prepared(name, spec, given[name], data.offsets.get(name, ()))
        for name, spec in observation_items(data.observation).items()
    }
    if (action := data.action).parts:
        columns = [_encoded(_given(x, lookups), state.pop(x.name("action"))) for x in action.parts]
        joined = tf.concat([tf.cast(column, action.dtype) for column in columns], axis=1)
        state["action"] = tf.reshape(joined, (-1, *action.shape))
    return state, from_observation_items(parts)


def outward(data: DataSpec, state: State, lookups: Lookups) -> State:
    """An actor's state as a policy returns it."""
    state = dict(state)
    if name := instruction_embedding(data.observation):
        shape = observation_items(data.observation)[name].shape
        state[EMBEDDING] = tf.zeros((tf.shape(state["seed"])[0], *shape))
    if data.action.parts:
        rows = state.pop("action")
        rows = rows[:, None] if data.action.discrete else rows
        state |= {
            x.name("action"): _decoded(_given(x, lookups), rows[:, at])
            for x, at in data.action.columns()
        }
    return state


def _given(part: Part, lookups: Lookups) -> Part:
    return dataclasses.replace(part, labels=()) if part.name("action") in lookups else part


def _encoded(part: Part, values: tf.Tensor) -> tf.Tensor:
    columns = tf.reshape(values, (-1, part.size))
    if part.labels:
        return label_indices(part.name("action"), columns, part.labels)
    return columns if part.kind == "number" else columns - np.array(part.starts, np.int32)


def _decoded(part: Part, columns: tf.Tensor) -> tf.Tensor:
    if part.labels:
        columns = tf.gather(np.array(part.labels), tf.cast(columns, tf.int32))
    elif part.kind != "number":
        columns = tf.cast(columns, tf.int32) + np.array(part.starts, np.int32)
    return tf.reshape(columns, (-1, *part.shape))
