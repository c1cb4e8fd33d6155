"""Choosing returns and actions from logits (Lee et al. 2022, B.3), as pure functions."""

import math

from keras import ops

from tf_dt.specs import Tensor

EXCLUDED = -1e9
"""The logit of a choice that cannot be drawn. Finite, so that arithmetic on it stays finite."""


def expert_bias(logits: Tensor, kappa: float) -> Tensor:
    """Algorithm 1: adds a ramp from 0 at the lowest return to `kappa` at the highest."""
    return logits + ops.linspace(0.0, kappa, logits.shape[-1])


def percentile_cut(logits: Tensor, percentile: float) -> Tensor:
    """Keeps the logits strictly above that percentile of their values, and always the best."""
    if percentile == 0:
        return logits
    # The interpolated percentile lies from this rank's value up to, not at, the next one's.
    rank = math.floor(percentile / 100 * (logits.shape[-1] - 1))
    ascending = ops.sort(logits, axis=-1)
    survives = ops.logical_or(logits > ascending[..., rank, None], logits >= ascending[..., -1:])
    return ops.where(survives, logits, EXCLUDED)


def draw(logits: Tensor, uniform: Tensor, temperature: float = 1.0, best_of: int = 1) -> Tensor:
    """The highest of `best_of` indices drawn from `softmax(logits / temperature)`.

    Args:
        logits: `[batch, choices]`.
        uniform: `[batch]` random numbers in (0, 1).
        temperature: 0 takes the likeliest choice.
    """
    if temperature == 0:
        return ops.cast(ops.argmax(logits, axis=-1), "int32")
    probability = ops.softmax(logits / temperature)
    cumulative = ops.where(probability > 0, ops.cumsum(probability, axis=-1), 0.0)
    # The highest of n uniform numbers is distributed as the nth root of one.
    quantile = uniform[:, None] ** (1 / best_of) * ops.max(cumulative, axis=-1, keepdims=True)
    return ops.cast(ops.argmax(ops.cast(cumulative >= quantile, "int32"), axis=-1), "int32")
