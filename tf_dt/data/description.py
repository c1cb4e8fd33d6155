"""What describes a selection of episodes: its `DataSpec` and its fingerprint."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.action_space import action_space
from tf_dt.data.indexing.digests import combine, digest
from tf_dt.data.indexing.index import Index
from tf_dt.data.observation_space import is_masked, observation_space
from tf_dt.errors import InputError
from tf_dt.specs import DataSpec, Task, describe_observation, observation_items


def data_spec(index: Index, tasks: Sequence[Task], tables: Mapping[str, np.ndarray]) -> DataSpec:
    """`tables` has the selected entries of each task, by its name."""
    assert index.observation is not None
    action = action_space(index, tasks)
    if action.structured and sum(action.choices) > limits.DISCRETE_ACTIONS:
        raise InputError(
            f"The action's choices have {sum(action.choices):,} options, and the limit is "
            f"{limits.DISCRETE_ACTIONS:,}. Declare the large ones `continuous`."
        )
    observation = observation_space(index, tasks)
    numbers = [k for k, x in observation_items(observation).items() if x.is_numbers]
    logged = {name: tuple(index.actions_in(table).tolist()) for name, table in tables.items()}
    offsets = {key: index.moments[key].offsets for key in numbers}
    return DataSpec(
        observation,
        action,
        tuple(tasks),
        logged_actions=logged if action.discrete else {},
        offsets={key: tuple(x.tolist()) for key, x in offsets.items() if x.any()},
        extras=index.extras,
        masked=is_masked(index, action),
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
    """Fields that are not set are left out, so that a new one changes no stored fingerprint.

    Of the declared parts only labels count, since they say what the stored indices are.
    """
    parts = (*task.spaces, *(task.action.parts if task.action else ()))
    plain: dict[str, Any] = dataclasses.asdict(task)
    plain |= {"spaces": [x.labels for x in parts if x.labels]}
    if task.action and plain["action"].pop("parts") and not task.action.is_complete:
        del plain["action"]
    fields = {key: x for key, x in plain.items() if x and key != "name"}
    return digest(json.dumps(fields, sort_keys=True).encode())
