"""The action space of a data set: what its tasks declare, completed from what it holds."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tf_dt.data.indexing.index import Index
from tf_dt.envs.spaces import MOST_WHOLE_NUMBERS
from tf_dt.errors import InputError
from tf_dt.spaces import Part
from tf_dt.specs import ACTION_MASK, ActionSpec, Task


def action_space(index: Index, tasks: Sequence[Task]) -> ActionSpec:
    """The space that the tasks declare, widened to hold the actions of those that do not."""
    declared = {task.action: task.name for task in tasks if task.action}
    if len(declared) > 1:
        spaces = "; ".join(
            f"{name} has {space if space.parts else repr(space)}"
            for space, name in declared.items()
        )
        raise InputError(f"These tasks do not share an action space: {spaces}.")
    space, seen = next(iter(declared), None), index.moments["action"]
    assert index.action is not None
    discrete, silent = index.action.dtype == "int32", [x.name for x in tasks if not x.action]
    size = int(seen.high[0]) + 1
    if space and silent and (space.names or space.parts or (discrete and size > space.size)):
        raise InputError(f"{silent[0]} does not declare the actions that {declared[space]} has.")
    if space and space.is_complete and (discrete or space.low):
        return space
    if discrete:
        # A mask shows the actions that were never taken, too.
        mask = index.moments.get(f"observation/{ACTION_MASK}")
        count = max(size, len(mask.low) if mask else 0)
        part = space.leaves[0] if space else Part.choice("")
        return ActionSpec.of(dataclasses.replace(part, kind="choice", counts=(count,)))
    columns = (space or ActionSpec(len(seen.low), discrete=False)).columns()
    return ActionSpec.of(*(_completed(x, seen.low[at], seen.high[at]) for x, at in columns))


def _completed(part: Part, low: np.ndarray, high: np.ndarray) -> Part:
    if part.counts or (part.low and np.isfinite(part.low + part.high).all()):
        return part
    few = low.min() >= 0 and high.max() < MOST_WHOLE_NUMBERS
    if part.kind == "choice" or (part.kind == "integer" and few):
        counts = tuple((high + 1).astype(int).tolist())
        return dataclasses.replace(part, kind="choice", counts=counts)
    return dataclasses.replace(part, kind="number", low=(*low.tolist(),), high=(*high.tolist(),))
