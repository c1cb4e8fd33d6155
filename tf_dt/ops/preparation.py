"""From a part of an observation to what a window holds. Training and the policy share it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.ops import words
from tf_dt.spaces import listed
from tf_dt.specs import ArraySpec, StoredFrames, Tensor

_HASHES = 2**62


def prepared(name: str, spec: ArraySpec, rows: Tensor, offsets: Sequence[float] = ()) -> tf.Tensor:
    """`rows` of text, labels, frames or numbers as `[rows, *spec.shape]` of `spec.dtype`."""
    rows = tf.convert_to_tensor(rows)
    if spec.words is not None:
        return _word_numbers(rows, spec.words, spec.shape[0])
    if spec.frames:
        return _as_images(rows, spec.frames, spec.shape)
    if rows.dtype == tf.string:
        assert spec.categories
        rows = label_indices(name, rows, spec.categories.labels)
    elif offsets:
        rows = tf.cast(rows, tf.float64) - np.reshape(offsets, spec.shape)
    elif spec.categories and spec.categories.labels and not spec.categories.has_text_labels:
        rows = label_indices(name, rows, spec.categories.labels)
    return tf.cast(rows, spec.dtype)


def label_indices(name: str, values: tf.Tensor, labels: Sequence[Any]) -> tf.Tensor:
    """The int32 place of each value among `labels`. For any other value, the graph fails."""
    if values.dtype != tf.string:
        gaps = tf.abs(tf.cast(values, tf.float64)[..., None] - np.array(labels, np.float64))
        return tf.argmin(gaps, axis=-1, output_type=tf.int32)
    places = _places(values, labels)
    message = [f"{name} should be one of {listed(labels)}, but is", values]
    known = tf.raw_ops.Assert(condition=tf.reduce_all(places >= 0), data=message)
    with tf.control_dependencies([known]):
        return tf.identity(places)


def _word_numbers(texts: tf.Tensor, known: Sequence[str], length: int) -> tf.Tensor:
    distinct, which = tf.unique(tf.reshape(texts, [-1]))
    spaced = tf.strings.regex_replace(tf.strings.lower(distinct, "utf-8"), words.WORD, r" \0 ")
    split = tf.strings.split(tf.strings.regex_replace(spaced, f"[{words.SPACE}]", " "))
    table = split.to_tensor("", shape=(None, length))
    places = _places(table, known)
    numbers = tf.where(places >= 0, places + words.FIRST_WORD, words.UNKNOWN)
    return tf.gather(tf.cast(tf.where(table == "", 0, numbers), tf.float32), which)


def _places(values: tf.Tensor, known: Sequence[str]) -> tf.Tensor:
    """-1 where a string is not known. Unlike a lookup table, constants go wherever a graph does."""
    if not known:
        return tf.fill(tf.shape(values), -1)
    with tf.init_scope():
        hashes = tf.strings.to_hash_bucket_fast(list(known), _HASHES).numpy()
    order = np.argsort(hashes).astype(np.int32)
    sought = tf.strings.to_hash_bucket_fast(tf.reshape(values, [-1]), _HASHES)
    nearest = tf.minimum(tf.searchsorted(hashes[order], sought), len(known) - 1)
    found = tf.where(tf.gather(hashes[order], nearest) == sought, tf.gather(order, nearest), -1)
    return tf.ensure_shape(tf.reshape(found, tf.shape(values)), values.shape)


def _as_images(rows: tf.Tensor, stored: StoredFrames, shape: tuple[int, ...]) -> tf.Tensor:
    # Run eagerly on uint8, oneDNN's transpose logs a false error.
    levels = (tf.cast(rows, tf.float32) - stored.low) * (255 / (stored.high - stored.low))
    levels = tf.transpose(levels, [0, *(axis + 1 for axis in stored.axes)])
    return tf.cast(tf.clip_by_value(tf.reshape(levels, (-1, *shape)) + 0.5, 0, 255), tf.uint8)
