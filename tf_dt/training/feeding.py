"""The batches of a run, made where they are needed: here, on a pod's hosts, or by a service."""

import logging
import secrets
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_dt.data.episodes import Episodes
from tf_dt.data.pipeline import service as data_service
from tf_dt.data.pipeline.windows import decoded_bytes
from tf_dt.errors import InputError
from tf_dt.models import worker_rows
from tf_dt.runtime import passes
from tf_dt.runtime.workers import from_each_worker, remote_hosts, worker_of
from tf_dt.specs import Window, WindowSpec

MOST_IN_A_GRAPH = 1_500_000_000
"""Bytes of data. A graph that is sent elsewhere must fit protobuf's 2 GB, so more is streamed."""

log = logging.getLogger(__name__)


def training_batches(
    episodes: Episodes,
    window_spec: WindowSpec,
    batch_size: int,
    augment: Any,
    strategy: tf.distribute.Strategy,
    *,
    seed: int,
    start: int,
    memory_budget: int,
    service: str | None = None,
) -> tf.data.Dataset | tf.distribute.DistributedDataset:
    """What `fit` takes under `strategy`. All workers must call it at the same point.

    Args:
        batch_size: Of the global batch. Each worker or host makes only its own rows.
        service: The `HOST:PORT` of a tf.data service that makes the batches.
    """
    number, workers = worker_of(strategy)
    hosts = remote_hosts(strategy)
    readers = hosts or workers
    if batch_size % (devices := max(readers, strategy.num_replicas_in_sync)):
        raise InputError(f"A batch of {batch_size} does not divide among {devices} devices.")
    if (service or hosts) and (size := decoded_bytes(episodes, window_spec)) > MOST_IN_A_GRAPH:
        memory_budget = min(memory_budget, size - 1)

    def windows(size: int, worker: tuple[int, int] = (0, 1)) -> tf.data.Dataset:
        return episodes.windows(
            window_spec,
            size,
            augment,
            seed=seed,
            start=start,
            memory_budget=memory_budget,
            worker=worker,
        )

    if service:
        name = _register(service, strategy, lambda: windows(batch_size // readers))
        log.info("Reading batches from %s. Training waits while it has no input worker.", service)

    def own_rows(reader: int) -> tf.data.Dataset:
        if not service:
            return windows(batch_size, (reader, readers))
        dataset = data_service.read(service, name).prefetch(2)
        return worker_rows.as_own_rows(dataset) if readers > 1 else dataset

    if not hosts:
        return own_rows(number)

    def on_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
        dataset = _sent_to_current_device(lambda: own_rows(context.input_pipeline_id))
        return worker_rows.for_each_replica(dataset, context.num_replicas_in_sync // hosts)

    return strategy.distribute_datasets_from_function(on_host)


def first_rows(batches: tf.data.Dataset | tf.distribute.DistributedDataset) -> Window:
    """The first batch, or the first replica's part of it."""

    def first(field: Any) -> tf.Tensor:
        return field.values[0] if isinstance(field, tf.distribute.DistributedValues) else field

    with passes.repeating_the_first():
        return tf.nest.map_structure(first, next(iter(batches)))


def _register(
    service: str, strategy: tf.distribute.Strategy, windows: Callable[[], tf.data.Dataset]
) -> str:
    """The chief sends the graph, under a new name that all workers then know."""
    data_service.connect(service).close()
    name = f"tf_dt_{from_each_worker(strategy, secrets.randbits(48))[0]:012x}"
    if worker_of(strategy)[0] == 0:
        data_service.register(service, name, windows)
    from_each_worker(strategy, 0)  # The others wait until it is there.
    return name


def _sent_to_current_device(make: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """Makes a data set's graph on this machine, which has the index, and runs it on the host."""
    with (
        tf.device("/job:localhost/replica:0/task:0/device:CPU:0"),
        passes.numbered_by(passes.first),
    ):
        dataset = make()
        graph = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(dataset),
            external_state_policy=tf.data.experimental.ExternalStatePolicy.IGNORE.value,
            strip_device_assignment=True,
        )
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    return tf.data.experimental.from_variant(variant, dataset.element_spec)
