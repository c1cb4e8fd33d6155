"""Starts TensorFlow and Keras without the packages that they import for features we never use."""

import gc
import sys
from typing import Any

_UNUSED = "IPython", "matplotlib", "scipy"
"""For Keras's file editor, plots and audio, and for sparse inputs to TensorFlow's old Keras."""


class _Hiding:
    """An import hook. Both libraries take an optional package's absence without a word."""

    def find_spec(self, name: str, *_: Any) -> None:
        # Keras needs JAX only if it loads that as its backend, and JAX then needs SciPy.
        may_need_jax = "keras" in sys.modules and "keras.src.backend.tensorflow" not in sys.modules
        unused = _UNUSED if may_need_jax else (*_UNUSED, "jax")
        if name in unused and "jax" not in sys.modules:
            raise ModuleNotFoundError(name=name)


def start_tensorflow() -> None:
    """It changes the whole process, so it is for the command line. Later imports are as usual."""
    if "tensorflow" in sys.modules:
        return
    sys.meta_path.insert(0, hook := _Hiding())
    gc.disable()  # These objects last, so searching them for garbage is wasted.
    try:
        import tensorflow  # noqa: F401
    finally:
        sys.meta_path.remove(hook)
        gc.freeze()
        gc.enable()
