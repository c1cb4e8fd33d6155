"""What a step needs from the other replicas under `tf.distribute`.

JAX traces one program for the whole batch, so there, as on one device, there is one replica.
"""

from typing import Any

import keras

from tf_dt.specs import Tensor


def index() -> Tensor:
    context = _context()
    return context.replica_id_in_sync_group if context else 0


def count() -> int:
    context = _context()
    return context.num_replicas_in_sync if context else 1


def total(values: Any) -> Any:
    context = _context()
    return context.all_reduce("SUM", values) if context else values


def gather(rows: Tensor) -> Tensor:
    """The rows of all replicas, in their order. Gradients flow back to each."""
    context = _context()
    return context.all_gather(rows, axis=0) if context else rows


def _context() -> Any:
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    return tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
