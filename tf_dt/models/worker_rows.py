"""How the rows of a global batch reach the workers and their replicas.

A data set whose `auto_shard_policy` is OFF holds only this worker's rows of each batch, as
`windows(worker=...)` does. Any other data set holds global batches, the same on every worker.
"""

import keras
import tensorflow as tf

from tf_dt.runtime.workers import worker_of


def batch_rows(dataset: tf.data.Dataset) -> int | None:
    """The leading dimension of a batch, if it is fixed."""
    shape = tf.nest.flatten(dataset.element_spec)[0].shape
    return shape[0] if shape.rank else None


def has_own_rows(dataset: tf.data.Dataset) -> bool:
    policy = dataset.options().experimental_distribute.auto_shard_policy
    return policy == tf.data.experimental.AutoShardPolicy.OFF


def as_own_rows(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Says that the batches are not to be divided among the workers again."""
    return with_shard_policy(dataset, tf.data.experimental.AutoShardPolicy.OFF)


def with_shard_policy(
    dataset: tf.data.Dataset, policy: tf.data.experimental.AutoShardPolicy
) -> tf.data.Dataset:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = policy
    return dataset.with_options(options)


def own_rows(dataset: tf.data.Dataset, strategy: tf.distribute.Strategy) -> tf.data.Dataset:
    """This worker's rows of each batch, which has a fixed size."""
    if has_own_rows(dataset):
        return dataset
    number, workers = worker_of(strategy)
    rows = (batch_rows(dataset) or 0) // workers

    def cut(field: tf.Tensor | None) -> tf.Tensor | None:
        return None if field is None else field[number * rows : (number + 1) * rows]

    is_tuple = isinstance(dataset.element_spec, tuple)
    return as_own_rows(
        dataset.map(lambda *batch: keras.tree.map_structure(cut, batch if is_tuple else batch[0]))
    )


def for_each_replica(dataset: tf.data.Dataset, replicas: int) -> tf.data.Dataset:
    """Cuts each batch of an endless data set into one for each of a host's replicas."""
    if replicas > 1:
        dataset = dataset.rebatch((batch_rows(dataset) or 0) // replicas, drop_remainder=True)
    return dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
