"""Graph functions that are made anew for each model or policy."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def graph_function(function: Callable[..., Any], *signature: Any, **options: Any) -> Any:
    """`tf.function` without AutoGraph.

    TensorFlow counts traces by a function's code, and warns of retracing from the fifth model on.
    A partial has no code of its own, so each is counted apart.
    """
    own = functools.partial(function)
    return tf.function(own, list(signature) or None, autograph=False, **options)
