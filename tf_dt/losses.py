"""Pure, unreduced losses: one float32 value for each prediction."""

from keras import ops

from tf_dt.specs import Tensor


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    """`[..., classes]` logits and `[...]` integer labels to `[...]`."""
    return -ops.sum(ops.one_hot(label, logits.shape[-1]) * ops.log_softmax(logits), axis=-1)


def accuracy(logits: Tensor, label: Tensor) -> Tensor:
    return ops.cast(ops.cast(ops.argmax(logits, axis=-1), "int32") == label, "float32")


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """`[..., size]` to `[...]`, averaged over the last axis."""
    return ops.mean(ops.square(prediction - target), axis=-1)
