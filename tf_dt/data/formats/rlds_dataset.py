"""An RLDS `tf.data.Dataset`: episodes whose `steps` are a nested data set, or already batched."""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_dt.data.formats import rlds_steps, tfrecords
from tf_dt.data.source import Episode, Finding
from tf_dt.errors import InputError


def recognises(source: Any) -> bool:
    return isinstance(source, tf.data.Dataset)


def read(dataset: tf.data.Dataset) -> Iterator[Episode | Finding]:
    spec = dataset.element_spec
    if not isinstance(spec, Mapping) or "steps" not in spec:
        raise InputError(
            "its elements have no 'steps', so they are not RLDS episodes. If they are transitions, "
            "use the episodic form of the data."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("it repeats for ever. Pass it without `.repeat()`.")
    if isinstance(spec["steps"], tf.data.DatasetSpec):
        dataset = dataset.flat_map(_batch_steps)
    convention = rlds_steps.convention_for("rlds")
    for episode in tfrecords.without_prefetch(dataset).as_numpy_iterator():
        yield from convention(episode)


def _batch_steps(episode: Mapping[str, Any]) -> tf.data.Dataset:
    """The episode with all its steps in one batch, or nothing if it has no steps."""
    import rlds

    # Counting in larger batches fails when a step's first field is a dict.
    length = rlds.transformations.episode_length(episode[rlds.STEPS], optimization_batch_size=1)
    others = {key: episode[key] for key in rlds_steps.EPISODE_FIELDS if key in episode}
    batches = episode[rlds.STEPS].batch(tf.cast(tf.maximum(length, 1), tf.int64))
    return batches.map(lambda steps: rlds.build_episode(steps, others))
