"""An RLDS `tf.data.Dataset`: episodes whose `steps` are a nested data set, or already batched."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.formats import rlds_steps, tfrecords
from tf_dt.data.formats.rlds_parser import Batch, Parser
from tf_dt.data.formats.tfds_features import Feature, Features
from tf_dt.data.source import Item, Unused
from tf_dt.errors import InputError
from tf_dt.ops.canonical import flatten
from tf_dt.specs import Task

_STEPS_IN_A_BATCH = 1024


def recognises(source: Any) -> bool:
    return isinstance(source, tf.data.Dataset)


def read(
    dataset: tf.data.Dataset,
    observation_keys: Sequence[str] | None = None,
    extras: Sequence[str] = (),
) -> Iterator[Item]:
    spec = dataset.element_spec
    if not isinstance(spec, Mapping) or "steps" not in spec:
        raise InputError(
            "its elements have no 'steps', so they are not RLDS episodes. If they are transitions, "
            "use the episodic form of the data."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("it repeats for ever. Pass it without `.repeat()`.")
    every_episode = functools.partial(_episodes, dataset, observation_keys, extras)
    convention = rlds_steps.Standard(Task("rlds"), lambda: (x for _, x in every_episode()))
    for number, (parser, batch) in enumerate(every_episode()):
        if number == 0:
            yield Unused(parser.unused)
            convention.task = Task("rlds", action=parser.action)
        yield from rlds_steps.read(convention, batch)


def _episodes(
    dataset: tf.data.Dataset, observation_keys: Sequence[str] | None, extras: Sequence[str]
) -> Iterator[tuple[Parser, Batch]]:
    """Shapes come from the episodes themselves, since a data set need not declare them."""
    for number, episode in enumerate(tfrecords.without_prefetch(dataset)):
        steps = _all_steps(episode["steps"], extras)
        if not steps:
            continue
        others = flatten({key: x for key, x in episode.items() if key != "steps"})
        whole = {key: x[None] if isinstance(x, tf.Tensor) else None for key, x in others.items()}
        described = _features(steps, "steps/"), _features(whole, "")
        parser = Parser.of(*described, observation_keys, extras)
        stored: dict[str, Any] = {f"steps/{key}": x for key, x in steps.items()} | whole
        columns = {name: x.numpy() for name, x in parser.assemble(stored).items()}
        features = parser.steps + parser.episode
        edges = {name: np.array([0, len(stored[feature.key])]) for name, feature in features}
        yield parser, parser.batch(columns, edges, number)


def _all_steps(steps: Any, extras: Sequence[str]) -> dict[str, Any]:
    """Each field's `[rows, ...]`, or None for one that may vary in shape and is not needed.

    It is empty if a nested data set has no steps.
    """
    if not isinstance(steps, tf.data.Dataset):
        return flatten(steps)
    needed = ("observation", "action", "reward", "is_last", "is_terminal", *extras)
    varying = {
        key: None
        for key, spec in flatten(steps.element_spec).items()
        if not key.startswith(needed)
        and not (isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined())
    }
    if varying:
        steps = steps.map(lambda step: {k: x for k, x in flatten(step).items() if k not in varying})
    batches = [flatten(batch) for batch in steps.batch(_STEPS_IN_A_BATCH)]
    if not batches:
        return {}
    return {key: tf.concat([batch[key] for batch in batches], 0) for key in batches[0]} | varying


def _features(columns: Mapping[str, Any], prefix: str) -> Features:
    return {
        name: Feature(prefix + name, tuple(x.shape[1:]), x.dtype.name)
        if isinstance(x, tf.Tensor) and (x.dtype != tf.string or x.shape.rank == 1)
        else None
        for name, x in columns.items()
    }
