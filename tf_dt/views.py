"""Pure views of a `Window`, or of any nest of `[batch, time, ...]` tensors."""

from typing import Any

from keras import ops, tree

from tf_dt.specs import Tensor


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


def rotate(fields: Any, shift: Tensor) -> Any:
    """Rolls each row in time, so that its step `shift[row]` comes first."""

    def each(field: Tensor) -> Tensor:
        time = field.shape[1]
        order = (ops.arange(time, dtype="int32")[None] + shift[:, None]) % time
        rows = ops.arange(ops.shape(field)[0], dtype="int32")[:, None] * time + order
        return ops.take(ops.reshape(field, (-1, *field.shape[2:])), rows, axis=0)

    return tree.map_structure(each, fields)
