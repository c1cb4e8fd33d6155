"""By default TensorFlow and JAX each claim most of a GPU's memory, and a second process fails."""

import os

JAX_PREALLOCATES = "XLA_PYTHON_CLIENT_PREALLOCATE"
TENSORFLOW_GROWS = "TF_FORCE_GPU_ALLOW_GROWTH"


def share_gpu_memory() -> None:
    """Makes this process and its children take GPU memory as they need it. The user's choice wins.

    It changes the whole process, so it is for the command line, before either library starts.
    """
    os.environ.setdefault(TENSORFLOW_GROWS, "true")
    os.environ.setdefault(JAX_PREALLOCATES, "false")
