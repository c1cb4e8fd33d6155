"""Which precision and which compiler are fastest here, and what fits in memory."""

import functools
import os
from pathlib import Path

import keras

from tf_dt.errors import InputError

NARROWEST_FOR_CPU_BFLOAT16 = 256
"""Below this width, a CPU's faster products do not pay for the casts and for giving up XLA."""

STEPS_IN_AN_EXECUTION = 50


def best_precision(width: int, convolves: bool) -> str:
    """GPUs have fast bfloat16 from compute capability 8 on, and fast float16 from 7 on."""
    if (capability := _gpu_capability()) is not None:
        return {8: "mixed_bfloat16", 7: "mixed_float16"}.get(min(capability, 8), "float32")
    without_xla = keras.backend.backend() != "jax" and (
        convolves or width >= NARROWEST_FOR_CPU_BFLOAT16
    )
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


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def refuse_beyond_memory(needed: int, what: str, advice: str) -> None:
    """Linux grants such memory, and kills the process without a word once it is used."""
    memory = physical_memory()
    if needed > memory and not has_accelerator():
        raise InputError(
            f"{what} would take at least {needed / 1e9:,.0f} GB, but this machine has "
            f"{memory / 1e9:,.0f} GB. {advice}"
        )


def _gpu_capability() -> int | None:
    """The first GPU's major compute capability, or 0 if it does not say. None without a GPU."""
    if keras.backend.backend() == "jax":
        import jax

        if jax.default_backend() != "gpu":
            return None
        major = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
        return int(major) if major.isdigit() else 0
    import tensorflow as tf

    for gpu in tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_device_details(gpu).get("compute_capability", [0])[0]
    return None


@functools.cache
def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(info.read_text().split())
