"""Pure, unreduced losses: one float32 value for each prediction."""

import math

import numpy as np
from keras import ops

from tf_dt.ops.sampling import EXCLUDED
from tf_dt.specs import Tensor


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    """`[..., classes]` logits and `[...]` integer labels to `[...]`."""
    return -ops.sum(ops.one_hot(label, ops.shape(logits)[-1]) * ops.log_softmax(logits), axis=-1)


def accuracy(logits: Tensor, label: Tensor) -> Tensor:
    return ops.cast(ops.cast(ops.argmax(logits, axis=-1), "int32") == label, "float32")


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """`[..., size]` to `[...]`, averaged over the last axis."""
    return ops.mean(ops.square(prediction - target), axis=-1)


def gaussian_surprise(error: Tensor, deviation: Tensor) -> Tensor:
    """The negative log density of each entry."""
    return (ops.square(error / deviation) + math.log(2 * math.pi)) / 2 + ops.log(deviation)


def huber(error: Tensor) -> Tensor:
    """Half the square within 1 of zero, and linear beyond, as DQN clips its error."""
    inner = ops.minimum(ops.abs(error), 1.0)
    return inner * (ops.abs(error) - inner / 2)


def project(positions: Tensor, probabilities: Tensor, support: np.ndarray) -> Tensor:
    """C51's projection: shares each of `[batch, n]` masses between the two nearest atoms.

    Args:
        support: The atoms, evenly spaced. Mass beyond their ends goes to those ends.
    """
    clipped = ops.clip(positions, support[0], support[-1])
    nearness = 1 - ops.abs(clipped[:, None, :] - support[:, None]) / (support[1] - support[0])
    return ops.sum(ops.maximum(nearness, 0.0) * probabilities[:, None, :], axis=-1)


def categorical_td(
    logits_tm1: Tensor, r_t: Tensor, discount_t: Tensor, logits_t: Tensor, support: np.ndarray
) -> Tensor:
    """C51's loss, from the `[batch, atoms]` logits of the action taken and of the next."""
    positions = r_t[:, None] + discount_t[:, None] * support
    target = ops.stop_gradient(project(positions, ops.softmax(logits_t), support))
    return -ops.sum(target * ops.log_softmax(logits_tm1), axis=-1)


def sampled_conservative_gap(q_data: Tensor, q_drawn: Tensor, log_density: Tensor) -> Tensor:
    """CQL's penalty for continuous actions: how far log ∫ exp Q lies above the data's Q.

    With discrete actions the same gap is `cross_entropy(q, action)`.

    Args:
        q_drawn: `[batch, samples]` values of actions that were drawn with `log_density`.
    """
    return ops.logsumexp(q_drawn - log_density, axis=-1) - math.log(q_drawn.shape[-1]) - q_data


def contrast(queries: Tensor, keys: Tensor, usable: Tensor) -> Tensor:
    """InfoNCE's `[queries, keys]` logits. Its loss is their `cross_entropy` at each one's match."""
    return ops.where(usable[None], ops.matmul(queries, ops.transpose(keys)), EXCLUDED)
