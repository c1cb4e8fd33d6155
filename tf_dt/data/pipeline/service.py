"""The tf.data service: a dispatcher, and input workers that make the batches for a run."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.data.experimental import service

from tf_dt.errors import InputError
from tf_dt.runtime import passes
from tf_dt.runtime.ports import require_free, require_open_port

DEFAULT_PORT = 5050

HEARTBEAT_MS = 2_000
"""While another input worker is down, a worker learns of a new run only by its heartbeat."""

IDLE_JOB_MS = 10_000
"""A pipeline that nobody reads any more keeps its memory budget for this long."""

log = logging.getLogger(__name__)


def serve(*arguments: Any, **options: Any) -> None:
    """Keeps what `running` starts alive until the process is stopped."""
    with running(*arguments, **options):
        threading.Event().wait()


@contextlib.contextmanager
def running(
    port: int | None = None,
    workers: int = 1,
    join: str | None = None,
    host: str = "127.0.0.1",
    open_port: bool = False,
) -> Iterator[None]:
    """Runs a dispatcher and input workers in this process.

    Args:
        port: The dispatcher's port. With `join`, the first worker's, and the others follow it.
        join: The `HOST:PORT` of a dispatcher that is running, in place of a new one.
        host: The name by which the trainers reach this machine.
    """
    require_open_port("The tf.data service, which runs any graph that it is sent,", open_port)
    if join and workers < 1:
        raise InputError("With --join there is no dispatcher, so --workers must be at least 1.")
    with contextlib.ExitStack() as stack:
        if join:
            _refuse_unreachable_name(join, host)
            ports = [port + number if port else 0 for number in range(workers)]
        else:
            ports, port = [0] * workers, port or DEFAULT_PORT
            require_free(port)
            settings = service.DispatcherConfig(
                port, job_gc_check_interval_ms=IDLE_JOB_MS, job_gc_timeout_ms=IDLE_JOB_MS
            )
            stack.callback(service.DispatchServer(settings).stop)
        dispatcher = join or f"127.0.0.1:{port}"
        for own in ports:
            require_free(own)
            settings = service.WorkerConfig(
                dispatcher, f"{host}:%port%", own, heartbeat_interval_ms=HEARTBEAT_MS
            )
            stack.callback(service.WorkerServer(settings).stop)
        log.info(
            "Serving with %d input worker%s, to anyone who can reach this machine. "
            "Train with --set data.service=%s",
            workers, "" if workers == 1 else "s", join or f"{host}:{port}",
        )  # fmt: skip
        yield


def register(address: str, name: str, windows: Callable[[], tf.data.Dataset]) -> None:
    """Sends the graph of `windows()`. Each input worker draws a pass of its own from it."""
    with passes.numbered_by(passes.random):
        dataset = windows()
    options = tf.data.Options()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    # Compressing costs a worker more time than sending does.
    service.register_dataset(
        f"grpc://{address}", dataset.with_options(options), compression=None, dataset_id=name
    )


def read(address: str, name: str) -> tf.data.Dataset:
    """The batches of a registered graph. Readers share them, so no two get the same one."""
    dataset = service.from_dataset_id(
        service.ShardingPolicy.OFF,
        f"grpc://{address}",
        name,
        job_name=name,
        data_transfer_protocol="grpc",
        target_workers="ANY",
    )
    return dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))


def connect(address: str) -> socket.socket:
    """TensorFlow would try a wrong address for an hour, and say nothing."""
    host, _, port = address.rpartition(":")
    try:
        return socket.create_connection((host.strip("[]"), int(port)), timeout=10)
    except (OSError, OverflowError, ValueError) as error:
        raise InputError(
            f"No tf.data service answers at '{address}' ({error}). Start one with "
            "`tf-dt data-service`, and give its address as HOST:PORT."
        ) from error


def _refuse_unreachable_name(dispatcher: str, host: str) -> None:
    with connect(dispatcher) as connection:
        own = connection.getsockname()[0]
    if host == "127.0.0.1" and own not in ("127.0.0.1", "::1"):
        raise InputError(
            "Trainers on other machines could not reach these workers. Give this machine's "
            f"address, such as `--host {own}`."
        )
