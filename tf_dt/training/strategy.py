"""Where training runs."""

import contextlib
import functools
import json
import os
import random
import zlib
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import keras
import tensorflow as tf

from tf_dt.errors import InputError, LostWorker, unknown
from tf_dt.runtime.gpu_memory import JAX_PREALLOCATES, TENSORFLOW_GROWS
from tf_dt.runtime.ports import require_open_port
from tf_dt.runtime.workers import from_each_worker, remote_hosts, worker_of

Kind: TypeAlias = Literal["auto", "one", "gpu", "mirrored", "multi_worker", "tpu"]


def get_strategy(
    kind: str = "auto", *, tpu: str | None = None, open_port: bool = False
) -> tf.distribute.Strategy:
    """The strategy to build and compile a model under. Call it before any other TensorFlow work.

    The process then takes GPU memory as it needs it, so that others can share the GPU.

    Args:
        kind: `one` device, whichever is best; one `gpu`; `mirrored` over this machine's GPUs;
            `multi_worker`, over the cluster in `TF_CONFIG`; or a `tpu`. `auto` takes the TPU if
            one is named, else the cluster if there is one, and else all GPUs.
        tpu: The name or `grpc://` address of a TPU pod. The default is this machine's TPU.
        open_port: Allow the port that a cluster or a pod needs. It has no authentication.

    Raises:
        InputError: The devices are not there.
    """
    if kind not in get_args(Kind):
        raise unknown("strategy", kind, get_args(Kind))
    if tpu is not None and kind not in ("auto", "tpu"):
        raise InputError(f"The TPU '{tpu}' was named, but the strategy '{kind}' would not use it.")
    if tpu is not None:
        kind = "tpu"
    elif kind == "auto" and not tf.distribute.has_strategy() and len(_cluster()) > 1:
        kind = "multi_worker"
    if kind == "multi_worker":
        if not _cluster():
            raise InputError("The strategy 'multi_worker' needs a cluster of workers in TF_CONFIG.")
        require_open_port("A worker of the cluster in TF_CONFIG", open_port)
    if keras.backend.backend() == "jax":
        _spread_jax(kind, tpu)
        return tf.distribute.get_strategy()
    gpus = _growing_gpus()
    if kind == "multi_worker":
        return _multi_worker()
    if kind == "tpu":
        if tpu not in (None, "local"):
            require_open_port("The process that drives a TPU pod", open_port)
        return _tpu(tpu or "local")
    if kind == "mirrored" or (kind == "auto" and gpus > 1 and not tf.distribute.has_strategy()):
        devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
        if gpus or len(devices) > 1:
            return tf.distribute.MirroredStrategy([device.name for device in devices])
    if kind in ("gpu", "mirrored") and not gpus:
        raise InputError(f"The strategy '{kind}' needs a GPU, but TensorFlow sees none.")
    return tf.distribute.get_strategy()


def describe_devices(strategy: tf.distribute.Strategy) -> str:
    """Such as `the CPU`, `1 GPU (Tesla T4)` or `16 GPUs (NVIDIA H100) on 2 workers`."""
    if keras.backend.backend() == "jax":
        import jax

        distribution, first = keras.distribution.distribution(), jax.local_devices()[0]
        count = distribution.device_mesh.devices.size if distribution else 1
        kind, name = first.platform.upper(), first.device_kind
    else:
        count, gpus = strategy.num_replicas_in_sync, tf.config.get_visible_devices("GPU")
        kind, name = "GPU" if gpus else "CPU", ""
        if isinstance(strategy, tf.distribute.TPUStrategy):
            kind = "TPU"
        elif gpus:
            name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "")
    words = f"{count} {kind}{'s' * (count > 1)}"
    if kind == "CPU":
        words = "the CPU" if count == 1 else words
    elif name:
        words += f" ({name})"
    if (workers := worker_of(strategy)[1]) > 1:
        return f"{words} on {workers} workers"
    return f"{words} on {hosts} hosts" if (hosts := remote_hosts(strategy)) > 1 else words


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
        if len(_cluster()) < 2:
            raise
        raise LostWorker("Lost touch with another worker. The checkpoints are intact.") from error


def _tf_config() -> Any:
    return json.loads(os.environ.get("TF_CONFIG") or "{}")


def _cluster() -> list[str]:
    """The address of each worker in `TF_CONFIG`, with the chief's first."""
    try:
        jobs = _tf_config().get("cluster", {})
        return [*jobs.get("chief", ()), *jobs.get("worker", ())]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"TF_CONFIG is not the JSON of a cluster: {error}") from None


def _growing_gpus() -> int:
    gpus = tf.config.get_visible_devices("GPU")
    if TENSORFLOW_GROWS not in os.environ:
        # It is refused if TensorFlow has started, or if the user has set a limit.
        with contextlib.suppress(RuntimeError, ValueError):
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
    return len(gpus)


@functools.cache  # A process joins its cluster once.
def _multi_worker() -> tf.distribute.Strategy:
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (RuntimeError, ValueError, tf.errors.UnknownError) as error:
        raise InputError(f"Cannot join the cluster in TF_CONFIG: {error}") from error


@functools.cache  # Initialising the TPU again would wipe its memory.
def _tpu(name: str) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name)
        # With a pod's first host as the default device, logs and exports would be written there.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (ImportError, OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        problem = (
            "TensorFlow finds no TPU on this machine. It needs the tensorflow-tpu package; on "
            "Colab, set KERAS_BACKEND=jax instead."
            if name == "local"
            else f"TensorFlow cannot connect to the TPU '{name}'."
        )
        raise InputError(f"{problem} ({str(error).partition(chr(10))[0]})") from error


def _spread_jax(kind: str, tpu: str | None) -> None:
    """Splits each batch over JAX's devices, for all models made from now on."""
    import jax

    if tpu not in (None, "local"):
        raise InputError(
            "JAX does not connect to a pod by name. Run the same command on each of the pod's "
            "hosts, with `--strategy tpu` and no name."
        )
    if kind == "multi_worker" and not jax.distributed.is_initialized():
        _join_jax_cluster()
    with _jax_not_preallocating():
        platform, count = jax.default_backend(), jax.device_count()
    _agree_on_initial_weights()
    alone_on_a_cpu = (platform, count) == ("cpu", 1)
    if (kind in ("gpu", "tpu") and platform != kind) or (kind == "mirrored" and alone_on_a_cpu):
        raise InputError(f"The strategy '{kind}' cannot run: JAX sees only {jax.devices()}.")
    spread = count > 1 and kind not in ("one", "gpu")
    if jax.process_count() > 1 and not spread:
        raise InputError(f"The strategy '{kind}' cannot run on {jax.process_count()} processes.")
    tf.config.set_visible_devices([], "GPU")  # TensorFlow only feeds it, and needs no GPU memory.
    keras.distribution.set_distribution(keras.distribution.DataParallel() if spread else None)


def _join_jax_cluster() -> None:
    import jax

    addresses, config = _cluster(), _tf_config()
    # That service would swallow SIGTERM, on which `StopOnSignals` saves.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        task = config["task"]
        chiefs = len(config["cluster"].get("chief", ()))
        number = int(task["index"]) + {"chief": 0, "worker": chiefs}[task["type"]]
        jax.distributed.initialize(
            addresses[0],
            len(addresses),
            number,
            cluster_detection_method="deactivate",  # It would ask a cloud's metadata server.
            coordinator_bind_address=addresses[0] if _on_loopback(addresses[0]) else None,
        )
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot join the cluster in TF_CONFIG: {error!r}") from error


def _agree_on_initial_weights() -> None:
    """JAX trusts each process to make the same weights, which Keras seeds from `random`."""
    seeds = from_each_worker(
        tf.distribute.get_strategy(), zlib.crc32(repr(random.getstate()).encode())
    )
    if len(set(seeds)) > 1:
        random.seed(int(seeds[0]))


def _on_loopback(address: str) -> bool:
    return address.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")


@contextlib.contextmanager
def _jax_not_preallocating() -> Iterator[None]:
    """JAX reads the variable once, when it first looks for devices."""
    chosen = JAX_PREALLOCATES in os.environ
    os.environ.setdefault(JAX_PREALLOCATES, "false")
    try:
        yield
    finally:
        if not chosen:
            del os.environ[JAX_PREALLOCATES]
