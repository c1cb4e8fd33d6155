"""Where training runs."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from typing import Literal, TypeAlias, get_args

import keras
import numpy as np
import tensorflow as tf

from tf_dt.errors import InputError, LostWorker, unknown

Kind: TypeAlias = Literal["auto", "one", "gpu", "mirrored", "multi_worker", "tpu"]


def get_strategy(kind: str = "auto") -> tf.distribute.Strategy:
    """The strategy to build and compile a model under. Call it before any other TensorFlow work.

    Args:
        kind: `one` device, whichever is best; one `gpu`; `mirrored` over this machine's GPUs;
            `multi_worker`, over the cluster in `TF_CONFIG`; or this machine's `tpu`. `auto` takes
            the cluster if there is one, and else all GPUs. It never looks for TensorFlow's TPU.

    Raises:
        InputError: The devices are not there.
    """
    if kind not in get_args(Kind):
        raise unknown("strategy", kind, get_args(Kind))
    if keras.backend.backend() == "jax":
        _spread_jax(kind)
        return tf.distribute.get_strategy()
    gpus = len(tf.config.get_visible_devices("GPU"))
    if kind == "auto" and not tf.distribute.has_strategy():
        kind = "multi_worker" if _cluster_size() > 1 else "mirrored" if gpus > 1 else "one"
    if kind == "multi_worker":
        return _multi_worker()
    if kind == "tpu":
        return _tpu()
    if kind == "mirrored":
        devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
        if gpus or len(devices) > 1:
            return tf.distribute.MirroredStrategy([device.name for device in devices])
    if kind in ("gpu", "mirrored") and not gpus:
        raise InputError(f"The strategy '{kind}' needs a GPU, but TensorFlow sees none.")
    return tf.distribute.get_strategy()


def worker_of(strategy: tf.distribute.Strategy) -> tuple[int, int]:
    """This process's number, which is 0 for the chief, and the count of all."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return 0, 1
    resolver = strategy.cluster_resolver
    jobs = resolver.cluster_spec().as_dict()
    chiefs, workers = (len(jobs.get(job, ())) for job in ("chief", "worker"))
    return (resolver.task_id or 0) + chiefs * (
        resolver.task_type == "worker"
    ), chiefs + workers or 1


def from_each_worker(strategy: tf.distribute.Strategy, value: int) -> np.ndarray:
    """What every worker passed. All must call it at the same point."""
    number, workers = worker_of(strategy)
    if workers == 1:
        return np.array([value])
    local = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant(value * (np.arange(workers) == number), tf.int64)
    )
    devices = strategy.num_replicas_in_sync // workers
    return strategy.reduce("SUM", local, axis=None).numpy() // devices


@contextlib.contextmanager
def noticing_lost_workers() -> Iterator[None]:
    errors = tf.errors
    try:
        yield
    except (
        errors.AbortedError,
        errors.CancelledError,
        errors.DeadlineExceededError,
        errors.UnavailableError,
    ) as error:
        if _cluster_size() < 2:
            raise
        raise LostWorker("Lost touch with another worker. The checkpoints are intact.") from error


def _cluster_size() -> int:
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        return sum(len(cluster.get(job, ())) for job in ("chief", "worker"))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"TF_CONFIG is not the JSON of a cluster: {error}") from None


@functools.cache  # A process joins its cluster once.
def _multi_worker() -> tf.distribute.Strategy:
    if not _cluster_size():
        raise InputError("The strategy 'multi_worker' needs a cluster of workers in TF_CONFIG.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (RuntimeError, ValueError, tf.errors.UnknownError) as error:
        raise InputError(f"Cannot join the cluster in TF_CONFIG: {error}") from error


@functools.cache  # Initialising the TPU again would wipe its memory.
def _tpu() -> tf.distribute.Strategy:
    try:
        # The sampler runs in this process, so the TPU must be attached to this machine.
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (RuntimeError, ValueError, tf.errors.OpError) as error:
        raise InputError(
            "TensorFlow finds no TPU on this machine. It needs the tensorflow-tpu package; on "
            f"Colab, set KERAS_BACKEND=jax instead. ({str(error).splitlines()[0]})"
        ) from error


def _spread_jax(kind: str) -> None:
    """Splits each batch over JAX's devices, for all models made from now on."""
    import jax

    platform, count = jax.default_backend(), jax.device_count()
    if kind == "multi_worker" or _cluster_size() > 1:
        raise InputError("Training on several machines needs KERAS_BACKEND=tensorflow.")
    alone_on_a_cpu = (platform, count) == ("cpu", 1)
    if (kind in ("gpu", "tpu") and platform != kind) or (kind == "mirrored" and alone_on_a_cpu):
        raise InputError(f"The strategy '{kind}' cannot run: JAX sees only {jax.devices()}.")
    tf.config.set_visible_devices([], "GPU")  # TensorFlow only feeds it, and needs no GPU memory.
    spread = count > 1 and kind not in ("one", "gpu")
    keras.distribution.set_distribution(keras.distribution.DataParallel() if spread else None)
