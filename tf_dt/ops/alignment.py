"""Other data in a model's own terms: its labels, words and scales, not those of that data."""

import dataclasses

import numpy as np

from tf_dt.errors import InputError
from tf_dt.spaces import Part, listed
from tf_dt.specs import (
    ACTION_MASK,
    ActionSpec,
    ArraySpec,
    DataSpec,
    ObservationSpec,
    from_observation_items,
    map_observation,
    observation_items,
)


def read_like(data: DataSpec, model: DataSpec) -> DataSpec:
    """`data`, with whatever the `model` of other data can read of it described as it reads it."""
    theirs = observation_items(model.observation)
    parts = {
        name: theirs[name] if name in theirs and _fits(name, own, theirs[name]) else own
        for name, own in observation_items(data.observation).items()
    }
    masked = model.masked and f"observation/{ACTION_MASK}" in parts
    data = dataclasses.replace(data, observation=from_observation_items(parts), masked=masked)
    if not (tables := action_tables(data, model.action)):
        return data
    ours, is_choice = data.action, np.array(model.action.column_counts) > 0
    action = model.action
    if not action.discrete:
        low, high = np.where(is_choice, [action.low, action.high], [ours.low, ours.high]).tolist()
        action = dataclasses.replace(action, low=tuple(low), high=tuple(high))
    logged = {
        task: tuple(sorted(tables[0][list(taken)].tolist()))
        for task, taken in data.logged_actions.items()
    }
    return dataclasses.replace(data, action=action, logged_actions=logged)


def as_stored(data: DataSpec, stored: ObservationSpec) -> DataSpec:
    """`data`, with each array read as it is stored, but for text, labels and stacks of frames."""

    def plain(read: ArraySpec, own: ArraySpec) -> ArraySpec:
        if read.words is not None or (read.categories and read.categories.labels):
            return read
        return read if own.is_image and len(own.shape) > 3 else own

    observation = map_observation(plain, data.observation, stored)
    return dataclasses.replace(data, observation=observation, masked=False)


def action_tables(data: DataSpec, model: ActionSpec) -> dict[int, np.ndarray]:
    """For each column of the data's action that is a choice, the model's index for each index.

    It is empty if they number their choices alike, or if the actions have different forms.
    """
    ours, theirs = (_entries(spec) for spec in (data.action, model))
    forms = [[(x.key, x.kind == "number") for x in entries] for entries in (ours, theirs)]
    if ours == theirs or forms[0] != forms[1] or not (data.action.parts or model.parts):
        return {}
    tables = {}
    for column, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        if own.kind != "number":
            used = np.flatnonzero(data.playable()) if model.discrete else np.arange(own.counts[0])
            tables[column] = np.zeros(own.counts[0], np.int32)
            name = f"For this model, the action {own.key}".strip()
            tables[column][used] = other.encode(own.decode(used[:, None]), name)[:, 0]
    return tables


def _entries(spec: ActionSpec) -> list[Part]:
    return [
        Part(part.path, part.kind, (), (int(count),), (int(start),), part.labels)
        for part in spec.leaves
        for count, start in zip(part.each(part.counts or (0,)), part.each(part.starts), strict=True)
    ]


def _fits(name: str, own: ArraySpec, model: ArraySpec) -> bool:
    if own.given.shape != model.given.shape:
        return False
    labels, known = (x.categories.labels if x.categories else () for x in (own, model))
    if known and (new := sorted(set(labels) - set(known))):
        raise InputError(
            f"{name} has {listed(new)}, which the model has never seen. It knows {listed(known)}."
        )
    if model.given.is_image:
        return own.given.is_image or own.categories is not None
    return (own.given.dtype == "string") == (model.given.dtype == "string")
