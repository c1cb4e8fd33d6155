"""Checks steps against the choices that their task declares, and against their own mask."""

from collections.abc import Iterator

import numpy as np

from tf_dt.data.source import Episode
from tf_dt.errors import InputError
from tf_dt.spaces import Part
from tf_dt.specs import ACTION_MASK, observation_items


def faults(steps: Episode) -> Iterator[tuple[str, int, str]]:
    """For each array with a value that is no choice: its name, the first such row, and why."""
    observed, space = observation_items(steps.observation), steps.task.action
    for part in steps.task.spaces:
        if part.kind == "choice" and (name := part.name("observation")) in observed:
            rows = np.asarray(observed[name]).reshape(len(steps), -1)
            if max(len(part.counts), len(part.starts)) not in (1, rows.shape[1]):
                raise InputError(f"{name} has {rows.shape[1]} numbers, but is declared as {part}.")
            yield from _outside(name, part, rows - part.starts, 0 if part.counts else -np.inf)
    if space and space.structured:
        if steps.action.shape[1:] != space.shape:
            raise InputError(f"the actions have the shape {steps.action.shape[1:]}, not {space}.")
        for part, columns in space.columns():
            if part.kind == "choice":
                yield from _outside(part.name("action"), part, steps.action[:, columns], 0)


def illegal_steps(steps: Episode) -> int:
    mask, space = (
        observation_items(steps.observation).get(f"observation/{ACTION_MASK}"),
        steps.task.action,
    )
    if mask is None or mask.ndim != 2 or mask.dtype.kind != "f":
        return 0
    counts = np.array(
        mask.shape[1:] if steps.action.ndim == 1 else space.column_counts if space else [0]
    )
    if counts.sum() != mask.shape[1]:
        return 0
    columns = np.nan_to_num(steps.action.reshape(len(steps), -1)) + np.cumsum(counts) - counts
    taken = columns[:, counts > 0].clip(0, mask.shape[1] - 1).astype(np.int64)
    return int((np.take_along_axis(mask, taken, 1) == 0).any(axis=1).sum())


def _outside(
    name: str, part: Part, index: np.ndarray, lowest: float
) -> Iterator[tuple[str, int, str]]:
    wrong = (index != index.round()) | (index < lowest) | (index >= (part.counts or np.inf))
    for row in np.flatnonzero(wrong.any(axis=1))[:1].tolist():
        value = (index[row] + part.starts)[wrong[row]][0]
        yield name, row, f"{name} is {value:g}, but should be {part}"
