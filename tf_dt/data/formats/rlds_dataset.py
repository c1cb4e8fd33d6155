"""An RLDS `tf.data.Dataset`: episodes whose `steps` are a nested data set, or already batched."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.formats import fields, rlds_steps, tfrecords
from tf_dt.data.formats.rlds_parser import Columns, Parser
from tf_dt.data.formats.tfds_features import Feature, Features
from tf_dt.data.source import Episode, Finding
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
) -> Iterator[Episode | Finding]:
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
    for number, (parser, columns) in enumerate(every_episode()):
        yield from rlds_steps.read(convention, columns, number)


def _episodes(
    dataset: tf.data.Dataset, observation_keys: Sequence[str] | None, extras: Sequence[str]
) -> Iterator[tuple[Parser, Columns]]:
    """Shapes come from the first episode, since a data set need not declare them."""
    parser = None
    for episode in tfrecords.without_prefetch(dataset):
        steps = _all_steps(episode["steps"])
        if not steps:
            continue
        others = flatten({key: x for key, x in episode.items() if key != "steps"})
        whole = {key: x[None] if isinstance(x, tf.Tensor) else None for key, x in others.items()}
        if parser is None:
            described = _features(steps, "steps/"), _features(whole, "")
            parser = Parser.of(*described, observation_keys, extras, rlds_steps.EPISODE_FIELDS)
        columns = parser.assemble({f"steps/{key}": x for key, x in steps.items()} | whole)
        columns = {name: np.asarray(column) for name, column in columns.items()}
        rows = {name: len(x) for name, x in columns.items() if name not in whole}
        if len(set(rows.values())) > 1:
            raise fields.unequal_lengths(rows)
        yield parser, columns


def _all_steps(steps: Any) -> dict[str, Any]:
    """Each field's `[rows, ...]`, or None if its shape varies. Empty if there are no steps."""
    if not isinstance(steps, tf.data.Dataset):
        return flatten(steps)
    batches = [flatten(batch) for batch in steps.batch(_STEPS_IN_A_BATCH)]
    return {key: tf.concat([batch[key] for batch in batches], 0) for key in next(iter(batches), ())}


def _features(columns: Mapping[str, Any], prefix: str) -> Features:
    return {
        name: Feature(prefix + name, tuple(x.shape[1:]), x.dtype.name)
        if isinstance(x, tf.Tensor) and (x.dtype != tf.string or name == rlds_steps.TASK)
        else None
        for name, x in columns.items()
    }
