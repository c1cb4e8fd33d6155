"""Any action as choices and numbers, and the mask of legal choices. Leading axes are free.

Logits, values and masks have the options of all choices side by side: `[..., sum(spec.choices)]`.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from tf_dt.ops import losses
from tf_dt.ops.sampling import EXCLUDED
from tf_dt.specs import ACTION_MASK, ActionSpec, DataSpec, Tensor, Window


def split(spec: ActionSpec, action: Tensor) -> tuple[Tensor, Tensor]:
    """int32 `[..., len(spec.choices)]` indices, and `[..., spec.numbers]` numbers from -1 to 1."""
    columns = ops.convert_to_tensor(action)
    columns = columns[..., None] if spec.discrete else columns
    is_choice, (centre, radius) = np.array(spec.column_counts) > 0, number_scale(spec)
    numbers = ops.cast(_take(columns, np.flatnonzero(~is_choice)), "float32")
    return ops.cast(_take(columns, np.flatnonzero(is_choice)), "int32"), (numbers - centre) / radius


def join(spec: ActionSpec, indices: Tensor, numbers: Tensor) -> Tensor:
    """Undoes `split`. The half that the action lacks may be None."""
    if not spec.numbers:
        return in_columns(spec, indices, None)
    centre, radius = number_scale(spec)
    return in_columns(spec, indices, numbers * radius + centre)


def in_columns(spec: ActionSpec, indices: Tensor, numbers: Tensor) -> Tensor:
    """As `join`, from numbers in their own units."""
    if spec.discrete:
        return ops.cast(indices[..., 0], "int32")
    halves = [indices] * bool(spec.choices) + [numbers] * bool(spec.numbers)
    order = np.argsort(np.array(spec.column_counts) == 0, kind="stable")
    return _take(_side_by_side([ops.cast(x, "float32") for x in halves]), np.argsort(order))


def features(spec: ActionSpec, action: Tensor) -> Tensor:
    """`[..., spec.features]`: each choice one-hot, and then the numbers from -1 to 1."""
    indices, numbers = split(spec, action)
    halves = [one_hots(spec, indices)] if spec.choices else []
    return _side_by_side(halves + [numbers] * bool(spec.numbers))


def one_hots(spec: ActionSpec, indices: Tensor) -> Tensor:
    options = np.concatenate([np.arange(count, dtype=np.int32) for count in spec.choices])
    if len(spec.choices) > 1:
        indices = _take(indices, np.repeat(np.arange(len(spec.choices)), spec.choices))
    return ops.cast(ops.equal(indices, options), "float32")


def legal(data: DataSpec, observation: Any, playable: Tensor = None) -> Tensor:
    """The options that the observation's mask allows, of those that are `playable`.

    Where that leaves a choice no option, the mask alone holds. Where the mask itself is empty, as
    on padding or after a game's last move, it is passed over.

    Args:
        playable: By default, what the data has logged. Without a mask it is returned as it is.
    """
    playable = data.playable() if playable is None else playable
    if not data.masked:
        return playable
    mask, kept = observation[ACTION_MASK] > 0, []
    for allowed, known in zip(*(per_choice(data.action, x) for x in (mask, playable)), strict=True):
        kept.append(_unless_empty(ops.logical_and(allowed, known), _unless_empty(allowed, known)))
    return _side_by_side(kept)


def masked(logits: Tensor, legal: Tensor, also: Tensor = None) -> Tensor:
    """Logits or values with the illegal options excluded.

    Args:
        also: One-hots of options to keep in any case. A loss must keep the logged action.
    """
    return ops.where(legal if also is None else ops.logical_or(legal, also > 0), logits, EXCLUDED)


def among_legal(data: DataSpec, steps: Window, logits: Tensor) -> Tensor:
    """Logits for a loss on the logged actions of `steps`, without what their masks forbid."""
    if not data.masked:
        return logits
    logged = one_hots(data.action, split(data.action, steps["action"])[0])
    return masked(logits, legal(data, steps["observation"], np.ones_like(data.playable())), logged)


def per_choice(spec: ActionSpec, options: Tensor) -> list[Tensor]:
    if len(spec.choices) == 1:
        return [options]
    edges = itertools.accumulate(spec.choices, initial=0)
    return [options[..., start:stop] for start, stop in itertools.pairwise(edges)]


def probabilities(spec: ActionSpec, logits: Tensor) -> Tensor:
    return _side_by_side([ops.softmax(x) for x in per_choice(spec, logits)])


def best(spec: ActionSpec, logits: Tensor) -> Tensor:
    """The index of each choice's highest logit or value."""
    indices = [ops.cast(ops.argmax(x, axis=-1), "int32") for x in per_choice(spec, logits)]
    return ops.stack(indices, axis=-1)


def cross_entropy(spec: ActionSpec, logits: Tensor, indices: Tensor) -> Tensor:
    """Summed over the choices, which are independent given the logits."""
    choices = enumerate(per_choice(spec, logits))
    return sum(losses.cross_entropy(x, indices[..., number]) for number, x in choices)


def predicted_numbers(spec: ActionSpec, outputs: Mapping[str, Tensor]) -> Tensor:
    """The continuous part of a head's outputs, in its own units; None if there is none."""
    return outputs["action_numbers" if spec.structured else "action"] if spec.numbers else None


def predicted_features(spec: ActionSpec, outputs: Mapping[str, Tensor], legal: Tensor) -> Tensor:
    """As `features`, from a head's outputs and with probabilities, so that gradients pass."""
    halves = [probabilities(spec, masked(outputs["action_logits"], legal))] if spec.choices else []
    if spec.numbers:
        centre, radius = number_scale(spec)
        halves.append((predicted_numbers(spec, outputs) - centre) / radius)
    return _side_by_side(halves)


def likeliest(spec: ActionSpec, outputs: Mapping[str, Tensor], legal: Tensor) -> Tensor:
    """The likeliest legal action of a head's outputs, as a window holds it."""
    indices = best(spec, masked(outputs["action_logits"], legal)) if spec.choices else None
    return in_columns(spec, indices, predicted_numbers(spec, outputs))


def number_bounds(spec: ActionSpec) -> np.ndarray:
    """`[2, spec.numbers]`: the lowest and the highest of each continuous column."""
    bounds = np.array([spec.low, spec.high], np.float64)
    return bounds if spec.discrete else bounds[:, np.array(spec.column_counts) == 0]


def number_scale(spec: ActionSpec) -> tuple[np.ndarray, np.ndarray]:
    return centre_and_radius(*number_bounds(spec))


def centre_and_radius(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    radius = np.subtract(high, low, dtype=np.float32) / 2
    return np.add(high, low, dtype=np.float32) / 2, np.where(radius > 0, radius, np.float32(1e-6))


def _take(columns: Tensor, places: np.ndarray) -> Tensor:
    if np.all(np.diff(places) == 1):
        start = int(places[0]) if len(places) else 0
        return columns[..., start : start + len(places)]
    return ops.take(columns, places.astype(np.int32), axis=-1)


def _side_by_side(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else ops.concatenate(tensors, axis=-1)


def _unless_empty(wanted: Tensor, otherwise: Tensor) -> Tensor:
    empty = ops.logical_not(ops.any(wanted, axis=-1, keepdims=True))
    return ops.logical_or(wanted, ops.logical_and(empty, otherwise))
