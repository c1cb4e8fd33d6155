"""Predicting a chunk of actions at each step (Zhao et al. 2023), with any action head."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tf_dt.layers.heads import Head
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models.terms import Term
from tf_dt.ops import actions
from tf_dt.specs import ActionSpec, ComputedField, Tensor, Window

PREFIX = "later_"


class LaterActions(keras.layers.Layer):
    """From a step's hidden state to one for each of the `count` actions after its own.

    The outputs are those of the action head, named with `later_` and `[batch, time, count, ...]`,
    and `later_actions`, the likeliest of them as a window holds actions.
    """

    def __init__(self, count: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count, self.width = count, width
        self.projection = linear_embedding(width, count * width, self.dtype_policy)

    def call(self, hidden: Tensor) -> Tensor:
        changes = ops.reshape(
            self.projection(hidden), (-1, *hidden.shape[1:-1], self.count, self.width)
        )
        return hidden[..., None, :] + changes

    def outputs(self, model: Any, hidden: Tensor) -> dict[str, Tensor]:
        later = model.fields["action"].predict(self(hidden))
        later["actions"] = actions.likeliest(model.action_spec, later, model.data.playable())
        return {PREFIX + name: x for name, x in later.items()}

    def window_fields(self, action: ActionSpec) -> tuple[ComputedField, ...]:
        return tuple(
            ComputedField(PREFIX + name, functools.partial(_later, name, self.count), shape, dtype)
            for name, shape, dtype in [
                ("action", (self.count, *action.shape), action.dtype),
                ("valid", (self.count,), "bool"),
            ]
        )

    def terms(self, head: Head, steps: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        own = {k.removeprefix(PREFIX): x for k, x in outputs.items() if k.startswith(PREFIX)}
        loss = head.measure(own, steps["later_action"])["loss"]
        return {"later_action_loss": Term(loss, steps["later_valid"])}


def _later(name: str, count: int, episode: Window) -> Tensor:
    """For each step, the field's next `count` values, and zeros past the episode's end."""
    values = episode[name]
    beyond = tf.zeros((count, *values.shape[1:]), values.dtype)
    rows = tf.range(tf.shape(values)[0])[:, None] + np.arange(1, count + 1, dtype=np.int32)
    return tf.gather(tf.concat([values, beyond], 0), rows)
