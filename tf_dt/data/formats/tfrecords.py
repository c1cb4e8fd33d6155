"""Reads TFRecord files in batches of records, and refuses those that were cut short."""

import gzip
import struct
from collections.abc import Iterator

import tensorflow as tf

from tf_dt.errors import InputError

MAX_RECORD_BYTES = 2**31 - 1
"""Protocol buffers hold no more."""

_BATCH_BYTES = 1 << 20
_BUFFER_BYTES = 256 << 10
_HEADER = struct.Struct("<QI")  # A record's length, and the length's checksum.
_FOOTER_BYTES = 4


def read(path: str, records: int) -> Iterator[tf.Tensor]:
    """Batches from a plain file of about so many `records`. A bad checksum raises."""
    size = max(1, _BATCH_BYTES * records // max(1, tf.io.gfile.stat(path).length))
    dataset = tf.data.TFRecordDataset(path, buffer_size=_BUFFER_BYTES)
    return iter(without_prefetch(dataset.batch(size)))


def read_gzipped(path: str) -> Iterator[bytes]:
    """Single records. TensorFlow's own reader takes some cuts for the end of the file."""
    with tf.io.gfile.GFile(path, "rb") as file, gzip.GzipFile(fileobj=file) as stream:
        while header := stream.read(_HEADER.size):
            length, _ = _HEADER.unpack(header)  # The checksum of gzip covers everything.
            if length > MAX_RECORD_BYTES:
                raise InputError(
                    f"is corrupt or is not a TFRecord file: a record declares {length:,} bytes, "
                    f"and the limit is {MAX_RECORD_BYTES:,}."
                )
            record = stream.read(length)
            if len(stream.read(_FOOTER_BYTES)) != _FOOTER_BYTES:
                raise InputError("is truncated: its last record is incomplete.")
            yield record


def without_prefetch(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Autotuning would buffer whole episodes for each of the many shards that are open."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)
