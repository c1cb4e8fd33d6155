"""Whether a model would read an environment's observations, and mean its actions, rightly."""

import math
import warnings

import numpy as np

from tf_dt.errors import InputError
from tf_dt.spaces import Part
from tf_dt.specs import (
    ActionSpec,
    ArraySpec,
    DataSpec,
    ObservationSpec,
    Task,
    describe_observation,
    instruction_embedding,
    observation_items,
)

Mismatch = tuple[str, str] | None
"""What the environment has, and what the model was trained on."""


def observation_mismatch(task: Task, observation: ObservationSpec, data: DataSpec) -> Mismatch:
    if (names := data.vector_columns) and observation == ArraySpec((len(names),), "float32"):
        warnings.warn(f"{task.name}'s observation is read as {', '.join(names)}.", stacklevel=1)
        return None
    ours, theirs = observation_items(observation), observation_items(data.observation)
    theirs.pop(instruction_embedding(data.observation), None)  # type: ignore[arg-type]
    declared = {part.name("observation"): part for x in data.tasks for part in x.spaces}
    if not all(key in ours and _fits(ours[key], x, key in declared) for key, x in theirs.items()):
        return f"observations {describe_observation(observation)}", describe_observation(
            data.observation
        )
    for part in task.spaces:
        other = declared.get(name := part.name("observation"))
        comparable = other and other.counts and not other.labels and name in theirs
        if comparable and other and (other.counts, other.starts) != (part.counts, part.starts):
            return f"{name} of {part}", str(other)
    return None


def action_mismatch(task: Task, data: DataSpec) -> Mismatch:
    ours, theirs = task.action, data.action
    assert ours is not None
    declared = any(x.action and x.action.is_complete for x in data.tasks)
    if ours.parts or theirs.parts:
        fits = _takes_all(ours, data, declared)
    else:
        # Data that does not declare its actions may never have used the last ones.
        fewer = ours.discrete and not declared and theirs.size < ours.size
        fits = ours.discrete == theirs.discrete and (theirs.size == ours.size or fewer)
    if not fits:
        return str(ours), str(theirs)
    if ours.names != theirs.names:
        return f"the actions {ours.names or 'unnamed'}", str(theirs.names or "unnamed ones")
    bounds = np.array([ours.low, ours.high])
    if (
        declared
        and np.isfinite(bounds).all()
        and not np.allclose(bounds, [theirs.low, theirs.high])
    ):
        return f"actions from {ours.low} to {ours.high}", f"{theirs.low} to {theirs.high}"
    return None


def with_labels_of(space: ActionSpec, data: DataSpec) -> ActionSpec:
    """An environment's actions, with the model's labels for those parts that are text."""
    labelled = {part.key: part for part in data.action.parts if part.has_text_labels}

    def resolved(part: Part) -> Part:
        is_text = part.kind == "choice" and not part.counts
        return labelled.get(part.key, part) if is_text else part

    return ActionSpec.of(*map(resolved, space.parts)) if space.parts else space


def _fits(ours: ArraySpec, theirs: ArraySpec, declared: bool) -> bool:
    given = theirs.given
    if ours.shape != given.shape and not math.prod(ours.shape) == math.prod(given.shape) == 1:
        return False
    as_numbers = not theirs.frames and (theirs.categories or declared or len(ours.shape) == 4)
    return ours.dtype == given.dtype or bool(
        ours.is_image and given.dtype == "float32" and as_numbers
    )


def _takes_all(ours: ActionSpec, data: DataSpec, declared: bool) -> bool:
    """Every action of the model is one of `ours`, and if they were declared, the reverse."""
    ours, theirs = with_labels_of(ours, data), data.action
    counts = np.array(theirs.column_counts)
    if any(part.kind == "choice" and not part.counts for part in ours.parts):
        return False
    if [bool(x) for x in ours.column_counts] != [bool(x) for x in counts]:
        return False
    if theirs.discrete:
        every = np.flatnonzero(data.playable())
    else:
        every = np.minimum(np.arange(max(counts.max(), 1))[:, None], np.maximum(counts - 1, 0))
    try:
        ours.encode(theirs.decode(every))
    except InputError:
        return False
    return not declared or ours.choices == theirs.choices or any(x.labels for x in theirs.parts)
