"""What describes a selection of episodes: its `DataSpec` and its fingerprint."""

import dataclasses
import json
from collections.abc import Mapping, Sequence

import numpy as np

from tf_dt.data.indexing.digests import combine, digest
from tf_dt.data.indexing.index import Index
from tf_dt.errors import InputError
from tf_dt.specs import ActionSpec, DataSpec, Task, describe_observation


def data_spec(index: Index, tasks: Sequence[Task], tables: Mapping[str, np.ndarray]) -> DataSpec:
    """`tables` has the selected entries of each task, by its name."""
    assert index.observation is not None
    action = _action_space(index, tasks)
    logged = {name: tuple(index.actions_in(table).tolist()) for name, table in tables.items()}
    offsets = {key: x.offsets for key, x in index.moments.items() if key != "action"}
    return DataSpec(
        index.observation,
        action,
        tuple(tasks),
        logged_actions=logged if action.discrete else {},
        offsets={key: tuple(x.tolist()) for key, x in offsets.items() if x.any()},
        extras=index.extras,
    )


def fingerprint(index: Index, table: np.ndarray) -> str:
    """Covers the selected episodes with their tasks and weights, and the whole source.

    The latter gives the statistics. Task names are left out, since they may be those of files.
    """
    assert index.observation is not None
    tasks = np.frombuffer(b"".join(map(_task_digest, index.tasks)), "<u8")
    weights = (table["weight"] / table["weight"].max()).astype("<f4").view("<u4")
    selected = combine(table["checksum"], tasks[table["task"]], weights)
    specs = [describe_observation(x) for x in (index.observation, index.extras)]
    sorted_digests = (np.sort(x).astype("<u8") for x in (selected, index.entries["checksum"]))
    return digest(*sorted_digests, repr(specs).encode()).hex()


def _task_digest(task: Task) -> bytes:
    """Fields that are not set are left out, so that a new one changes no stored fingerprint."""
    fields = {key: x for key, x in dataclasses.asdict(task).items() if x and key != "name"}
    return digest(json.dumps(fields, sort_keys=True).encode())


def _action_space(index: Index, tasks: Sequence[Task]) -> ActionSpec:
    """The space that the tasks declare, widened to hold the actions of those that do not."""
    declared = {task.action: task.name for task in tasks if task.action}
    if len(declared) > 1:
        spaces = "; ".join(f"{name} has {space!r}" for space, name in declared.items())
        raise InputError(f"These tasks do not share an action space: {spaces}.")
    space, seen = next(iter(declared), None), index.moments["action"]
    assert index.action is not None
    if index.action.dtype == "int32":
        size = int(seen.high[0]) + 1
        silent = [task.name for task in tasks if not task.action]
        if space and silent and (space.names or size > space.size):
            raise InputError(
                f"{silent[0]} does not declare the actions that {declared[space]} has."
            )
        return space or ActionSpec(size, discrete=True)
    if space and space.low and np.isfinite([space.low, space.high]).all():
        return space
    low, high = (tuple(bound.tolist()) for bound in (seen.low, seen.high))
    return ActionSpec(len(low), discrete=False, low=low, high=high)
