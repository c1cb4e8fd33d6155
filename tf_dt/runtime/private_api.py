"""Every use of a private name of TensorFlow or Keras. Each has a test, and setup.py caps both."""

from typing import Any

import keras


def skip_symbolic_build(model_class: type[keras.Model]) -> None:
    """Under a strategy, Keras would build by averaging a batch of integers, and drop that batch."""
    model_class._maybe_symbolic_build = lambda *args, **kwargs: None


def copy_decay_exclusions(source: keras.Optimizer, target: keras.Optimizer) -> None:
    """An optimizer's config leaves out what `exclude_from_weight_decay` was told."""
    for name in ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"):
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


def call_flat(function: Any, tensors: list[Any]) -> Any:
    """Calls a concrete function on its flattened arguments, without checking or binding them."""
    return function.inference_fn.call_preflattened(tensors + function.captured_inputs)


def called_graph(operation: Any, attribute: str) -> Any:
    """The graph of the function that a call, a loop or a branch names in this attribute."""
    name = operation.get_attr(attribute).name
    return operation.graph._get_function(name).graph
