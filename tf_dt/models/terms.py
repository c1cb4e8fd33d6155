"""A model's losses and metrics, and how they are reduced over a batch that may be divided."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from tf_dt.errors import InputError
from tf_dt.ops import replicas
from tf_dt.specs import Tensor, WindowSpec


class Term(NamedTuple):
    """One loss or metric, unreduced. What is logged and minimised is its mean where `mask` holds.

    Attributes:
        values: `[batch]` or `[batch, steps, ...]`.
        mask: Booleans of the same shape.
        weight: How much it counts in the loss. A metric has 0.
    """

    values: Tensor
    mask: Tensor
    weight: float = 1.0


def check_terms(terms: Mapping[str, Term]) -> None:
    for name, term in terms.items():
        if not isinstance(term, Term) or name == "loss":
            raise InputError(f"`terms` must give a Term, under a name other than 'loss': '{name}'.")
        if not len(term.mask.shape) or tuple(term.values.shape) != tuple(term.mask.shape):
            raise InputError(
                f"The term '{name}' has values of shape {tuple(term.values.shape)} and a mask of "
                f"shape {tuple(term.mask.shape)}. Give both one shape, which leads with the batch."
            )


def count(terms: Mapping[str, Term]) -> dict[str, Tensor]:
    """How many values each loss is a mean of, over all replicas."""
    masks = {name: term.mask for name, term in terms.items() if term.weight}
    if not masks:
        return {}
    local = ops.stack([ops.sum(ops.cast(mask, "float32")) for mask in masks.values()])
    return dict(zip(masks, ops.unstack(ops.maximum(replicas.total(local), 1.0)), strict=True))


def weighted(values: Tensor, sample_weight: Tensor, spec: WindowSpec) -> Tensor:
    """`values` times a weight for each window, or for each of its steps."""
    weight = ops.cast(sample_weight, "float32")
    if len(weight.shape) == 2 and weight.shape[1] == spec.length:
        weight = weight[:, spec.history : spec.history + spec.steps]
    if tuple(weight.shape[1:]) not in [(), (1,), (spec.steps,)]:
        raise InputError(
            f"Sample weights must be [batch], [batch, {spec.steps}] or [batch, {spec.length}], "
            f"got {list(weight.shape)}."
        )
    if len(values.shape) == 1 and len(weight.shape) == 2:
        weight = ops.mean(weight, axis=1)
    return values * weight[(..., *[None] * (len(values.shape) - len(weight.shape)))]
