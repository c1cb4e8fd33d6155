"""Which precision and which compiler are fastest here."""

import functools
from pathlib import Path

import keras

NARROWEST_FOR_CPU_BFLOAT16 = 256
"""Below this width, a CPU's faster products do not pay for the casts and for giving up XLA."""

STEPS_IN_AN_EXECUTION = 50


def best_precision(width: int, convolves: bool) -> str:
    if keras.backend.backend() == "jax":
        return "mixed_bfloat16" if has_accelerator() else "float32"
    import tensorflow as tf

    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        gains = details.get("compute_capability", (0, 0)) >= (8, 0)
    else:
        without_xla = convolves or width >= NARROWEST_FOR_CPU_BFLOAT16
        gains = has_accelerator() or (without_xla and _cpu_has_bfloat16())
    return "mixed_bfloat16" if gains else "float32"


def xla_is_fastest(model: keras.Model) -> bool:
    """On a CPU, XLA bypasses the oneDNN kernels that make bfloat16 and convolutions fast."""
    if keras.backend.backend() == "jax" or has_accelerator():
        return True
    convolves = any(weight.ndim == 4 for weight in model.trainable_weights)
    return model.compute_dtype == "float32" and not convolves


def steps_in_an_execution(quick_steps: bool) -> int:
    """Returning to Python costs more than a small MLP's step, and leaves a TPU idle."""
    if keras.backend.backend() == "jax":
        return 1  # It dispatches the next step while this one runs.
    return STEPS_IN_AN_EXECUTION if quick_steps or on_tpu_strategy() else 1


def on_tpu_strategy() -> bool:
    import tensorflow as tf

    return isinstance(tf.distribute.get_strategy(), tf.distribute.TPUStrategy)


def has_accelerator() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    import tensorflow as tf

    return on_tpu_strategy() or any(d.device_type != "CPU" for d in tf.config.get_visible_devices())


@functools.cache
def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(info.read_text().split())
