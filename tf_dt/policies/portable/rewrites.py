"""TensorFlow operations that LiteRT or ONNX lacks, in terms of those that both have."""

import math

import numpy as np
import tensorflow as tf

from tf_dt.policies.portable.inlining import Rewrites

_LEAST_COPIED = 64

# Giles 2010, "Approximating the erfinv function": its polynomials for single precision.
_ERFINV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERFINV_TAIL = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def _masked(bits: tf.Tensor, mask: tf.Tensor) -> tf.Tensor | None:
    """An `and` with a float's sign bit is a comparison, and one with 2^n - 1 a remainder."""
    value = tf.get_static_value(mask)
    if value is None or value.ndim:
        return None
    if value == bits.dtype.min and bits.op.type == "Bitcast":  # Keras's argmax looks for -0.
        real = bits.op.inputs[0]
        return tf.where((real < 0) | (1 / real < 0), mask, tf.zeros_like(mask))
    if not 0 < value < bits.dtype.max or value & (value + 1):
        return None
    return bits % (int(value) + 1)


def _select(condition: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor | None:
    if chosen.dtype == tf.bool:
        return (condition & chosen) | (~condition & otherwise)
    if (bias := _as_bias(condition, chosen, otherwise)) is not None:
        return bias
    blanks = _is_zeros(otherwise) and otherwise.shape in ((), chosen.shape)
    if blanks and (blanked := _blanked(condition, chosen)) is not None:
        return blanked
    if chosen.dtype != tf.uint8:
        return None
    wide = tf.where(condition, tf.cast(chosen, tf.int32), tf.cast(otherwise, tf.int32))
    return tf.cast(wide, tf.uint8)


def _as_bias(visible: tf.Tensor, chosen: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor | None:
    """An attention mask's choice of two constants, by arithmetic: LiteRT is slow on booleans."""
    if not (chosen.shape == otherwise.shape == () and chosen.dtype == tf.float32):
        return None
    shown, hidden = tf.get_static_value(chosen), tf.get_static_value(otherwise)
    if shown != 0 or hidden is None or not np.isfinite(hidden):
        return None
    return hidden - hidden * _as_float(visible)


def _as_float(flags: tf.Tensor) -> tf.Tensor:
    """Casts before the operations that spread and cut them."""
    operation = flags.op
    if operation.type == "LogicalAnd":
        return _as_float(operation.inputs[0]) * _as_float(operation.inputs[1])
    if operation.type == "StridedSlice":
        whole, *bounds = operation.inputs
        masks = {key: operation.get_attr(key) for key in operation.node_def.attr if "mask" in key}
        return tf.strided_slice(_as_float(whole), *bounds, **masks)
    return tf.cast(flags, tf.float32)


def _is_zeros(x: tf.Tensor) -> bool:
    if x.op.type in ("Cast", "Fill"):
        return _is_zeros(x.op.inputs[-1])
    return x.op.type == "ZerosLike" or (x.shape == () and tf.get_static_value(x) == 0)


def _blanked(kept: tf.Tensor, values: tf.Tensor) -> tf.Tensor | None:
    """Copies whole frames or a blank one. LiteRT's own selection takes one number at a time."""
    if not values.shape[1:].is_fully_defined() or kept.shape.rank != values.shape.rank:
        return None
    shape, spanned = values.shape.as_list(), kept.shape.as_list()
    while spanned[-1:] == [1]:
        spanned.pop()
    row = shape[len(spanned) :]
    if not spanned or shape[: len(spanned)] != spanned or (size := math.prod(row)) < _LEAST_COPIED:
        return None
    rows = tf.concat([tf.zeros((1, size), values.dtype), tf.reshape(values, (-1, size))], 0)
    places = tf.reshape(tf.cast(kept, tf.int32), [-1]) * tf.range(1, tf.shape(rows)[0])
    return tf.reshape(tf.gather(rows, places), [-1, *shape[1:]])


def _zeros_like(x: tf.Tensor) -> tf.Tensor | None:
    return tf.cast(tf.zeros(tf.shape(x)), tf.uint8) if x.dtype == tf.uint8 else None


def _concatenate(*inputs: tf.Tensor) -> tf.Tensor | None:
    """Without its empty parts: XNNPACK reads a slice that ends at 0 as one to the very end."""
    *parts, axis = inputs
    filled = [part for part in parts if 0 not in part.shape]
    return tf.concat(filled, axis) if 0 < len(filled) < len(parts) else None


def _erfinv(x: tf.Tensor) -> tf.Tensor:
    spread = -tf.math.log((1 - x) * (1 + x))
    centre = tf.math.polyval(list(np.array(_ERFINV_CENTRE, np.float32)), spread - 2.5)
    tail = tf.math.polyval(list(np.array(_ERFINV_TAIL, np.float32)), tf.sqrt(tf.abs(spread)) - 3)
    return x * tf.where(spread < 5, centre, tail)


SHARED: Rewrites = {
    "BitwiseAnd": _masked,
    "SelectV2": _select,
    "ZerosLike": _zeros_like,
    "ConcatV2": _concatenate,
    "Erfinv": _erfinv,
}
