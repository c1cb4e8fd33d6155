"""The processes that train one model together, on either backend."""

import keras
import numpy as np
import tensorflow as tf


def worker_of(strategy: tf.distribute.Strategy) -> tuple[int, int]:
    """This process's number, which is 0 for the chief, and the count of all."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.process_index(), jax.process_count()
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return 0, 1
    resolver = strategy.cluster_resolver
    jobs = resolver.cluster_spec().as_dict()
    chiefs, workers = (len(jobs.get(job, ())) for job in ("chief", "worker"))
    number = (resolver.task_id or 0) + (chiefs if resolver.task_type == "worker" else 0)
    return number, chiefs + workers or 1


def from_each_worker(strategy: tf.distribute.Strategy, value: int) -> np.ndarray:
    """What every worker passed. All must call it at the same point."""
    number, workers = worker_of(strategy)
    if workers == 1:
        return np.array([value])
    if keras.backend.backend() == "jax":
        from jax.experimental.multihost_utils import process_allgather

        halves = np.array([value], np.int64).view(np.uint32)  # JAX would cut it to 32 bits.
        return np.array(process_allgather(halves)).view(np.int64).ravel()
    local = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant(value * (np.arange(workers) == number), tf.int64)
    )
    devices = strategy.num_replicas_in_sync // workers
    return strategy.reduce("SUM", local, axis=None).numpy() // devices


def remote_hosts(strategy: tf.distribute.Strategy) -> int:
    """The count of other machines whose devices this process drives, as on a TPU pod."""
    if not isinstance(strategy, tf.distribute.TPUStrategy | tf.distribute.MirroredStrategy):
        return 0
    devices = map(tf.DeviceSpec.from_string, strategy.extended.worker_devices)
    return len({(d.job, d.task) for d in devices if d.job not in (None, "localhost")})
