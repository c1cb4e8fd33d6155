"""Pure views of a `Window`, or of any nest of `[batch, time, ...]` tensors."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from tf_dt.specs import Tensor, Window


def select(condition: Tensor, chosen: Any, otherwise: Any) -> Any:
    """`where` over two nests, with `condition` spanning their leading axes."""

    def each(a: Tensor, b: Tensor) -> Tensor:
        trailing = (None,) * (len(b.shape) - len(condition.shape))
        return ops.where(condition[(..., *trailing)], a, b)

    return tree.map_structure(each, chosen, otherwise)


def blank_padding(fields: Any, valid: Tensor) -> Any:
    """Zeros wherever `valid` is false, whatever was there: multiplying would keep a NaN."""
    return select(valid, fields, tree.map_structure(ops.zeros_like, fields))


def last_steps(fields: Any, skip: int) -> Any:
    return tree.map_structure(lambda field: field[:, skip:], fields)


def first_steps(fields: Any, count: int) -> Any:
    return tree.map_structure(lambda field: field[:, :count], fields)


def first_valid(valid: Tensor) -> Tensor:
    """True at each row's first valid step alone."""
    return ops.logical_and(valid, ops.cumsum(ops.cast(valid, "int32"), axis=1) == 1)


def push(fields: Any, step: Any) -> Any:
    """Drops the oldest step and appends `step`, whose tensors have no time axis."""
    return tree.map_structure(
        lambda old, new: ops.concatenate([old[:, 1:], new[:, None]], axis=1), fields, step
    )


def replace_last(field: Tensor, value: Tensor) -> Tensor:
    return ops.concatenate([field[:, :-1], value[:, None]], axis=1)


def take_steps(fields: Any, steps: Tensor) -> Any:
    """Each row's own `steps`, which are `[batch, count]` indices in time."""

    def each(field: Tensor) -> Tensor:
        rows = ops.arange(ops.shape(field)[0], dtype="int32")[:, None] * field.shape[1] + steps
        return ops.take(ops.reshape(field, (-1, *field.shape[2:])), rows, axis=0)

    return tree.map_structure(each, fields)


def rotate(fields: Any, shift: Tensor) -> Any:
    """Rolls each row in time, so that its step `shift[row]` comes first."""
    time = tree.flatten(fields)[0].shape[1]
    return take_steps(fields, (ops.arange(time, dtype="int32")[None] + shift[:, None]) % time)


class Transition(NamedTuple):
    """From a window's last step to the furthest row of its future. Each field is `[batch, ...]`.

    Attributes:
        reward: The discounted sum of the rewards on the way.
        discount: What the value of `next_observation` is worth now; 0 after a terminal step.
        next_observation: With as much history as the window's own step.
        known: False for the last step before a time-out, if no observation followed it.
    """

    reward: Tensor
    discount: Tensor
    next_observation: Any
    known: Tensor


def transition(window: Window, history: int, discount: float) -> Transition:
    """The n-step transition of windows with one step and a future of n, shorter at an end."""
    taken = ops.cast(window["valid"][:, history + 1 :], "float32")  # Steps whose outcome is seen.
    count = ops.cast(ops.sum(taken, axis=1), "int32")
    powers = np.float32(discount) ** np.arange(taken.shape[1], dtype=np.float32)
    factors = taken * discount * window["discount"][:, history:-1] + (1 - taken)
    rows = count[:, None] + ops.arange(history + 1, dtype="int32")
    return Transition(
        reward=ops.sum(taken * powers * window["reward"][:, history:-1], axis=1),
        discount=ops.prod(factors, axis=1),
        next_observation=take_steps(window["observation"], rows),
        known=count > 0,
    )
