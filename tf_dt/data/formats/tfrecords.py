"""Reads a TFRecord file one record at a time."""

from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

_BUFFER_BYTES = 256 << 10


def read(path: Path, compression: str = "") -> Iterator[tf.Tensor]:
    """Yields scalar string tensors. A bad checksum or a partial record raises."""
    records = tf.data.TFRecordDataset(str(path), compression, buffer_size=_BUFFER_BYTES)
    return iter(without_prefetch(records))


def without_prefetch(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Autotuning would buffer whole episodes for each of the many shards that are open."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)
