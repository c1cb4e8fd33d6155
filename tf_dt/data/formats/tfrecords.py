"""Reads TFRecord files in batches of records, and refuses those that were cut short."""

import gzip
import struct
from collections.abc import Iterator

import tensorflow as tf

from tf_dt.errors import InputError

MAX_RECORD_BYTES = 2**31 - 1
"""Protocol buffers hold no more."""

_BATCH_BYTES = 1 << 20
_CHUNK_BYTES = 256 << 10
_HEADER = struct.Struct("<QI")  # A record's length, and the length's checksum.
_FOOTER_BYTES = 4


def count(path: str) -> int:
    """The records of a plain file. TensorFlow's reader would crash on a huge declared length."""
    size = tf.io.gfile.stat(path).length
    records = offset = 0
    with tf.io.gfile.GFile(path, "rb") as file:
        while offset + _HEADER.size <= size:
            file.seek(offset)
            chunk, at = file.read(_CHUNK_BYTES), 0
            while at == 0 or at + _HEADER.size <= len(chunk):
                at += _HEADER.size + _HEADER.unpack_from(chunk, at)[0] + _FOOTER_BYTES
                records += 1
            offset += at
    if offset != size:
        raise InputError(
            f"is truncated or corrupt: it has {size:,} bytes, and its records declare {offset:,}."
        )
    return records


def read(path: str, records: int, wanted: range) -> Iterator[tf.Tensor]:
    """Batches of the `wanted` among a plain file's `records`. A bad checksum raises."""
    size = max(1, _BATCH_BYTES * records // tf.io.gfile.stat(path).length)
    dataset = tf.data.TFRecordDataset(path)
    return iter(without_prefetch(dataset.skip(wanted.start).take(len(wanted)).batch(size)))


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
