"""What `fit`, `evaluate` and `predict` do with their data sets before Keras gets them."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import keras

from tf_dt.errors import InputError

Arguments: TypeAlias = dict[str, Any]


@contextlib.contextmanager
def for_fit(model: keras.Model, x: Any, arguments: Arguments) -> Iterator[Arguments]:
    """Yields the arguments for Keras's own `fit`."""
    lengths = [_length(x, arguments, "steps_per_epoch")]
    if (held_out := arguments.get("validation_data")) is not None:
        lengths.append(_length(held_out, arguments, "validation_steps"))
    if hasattr(x, "cardinality"):
        arguments = {"shuffle": False} | arguments  # Keras warns that it cannot shuffle a data set.
        _check_batch(model, keras.tree.flatten(x.element_spec)[0].shape[0])
    with _executions_dividing(model, *lengths):
        yield arguments | {"x": x}


@contextlib.contextmanager
def for_one_pass(model: keras.Model, x: Any, arguments: Arguments) -> Iterator[Arguments]:
    """Yields the arguments for Keras's own `evaluate` or `predict`."""
    with _executions_dividing(model, _length(x, arguments, "steps")):
        yield arguments | {"x": x}


def _check_batch(model: keras.Model, size: int | None) -> None:
    if size and size % (model.replica_count() * model.accumulation):
        raise InputError(
            f"A batch of {size} does not divide among {model.replica_count()} devices with "
            f"accumulation {model.accumulation}."
        )


@contextlib.contextmanager
def _executions_dividing(model: keras.Model, *lengths: int) -> Iterator[None]:
    """Keras would finish an execution past the last step."""
    limit = model.steps_per_execution
    model.steps_per_execution = largest_divisor(limit, *lengths)
    try:
        yield
    finally:
        model.steps_per_execution = limit


def largest_divisor(limit: int, *numbers: int) -> int:
    return max(n for n in range(1, limit + 1) if math.gcd(*numbers) % n == 0)


def _length(data: Any, arguments: Mapping[str, Any], name: str) -> int:
    """The batches in an epoch, or 1 if that is not known."""
    size = int(data.cardinality()) if hasattr(data, "cardinality") else 1
    if size == -1 and arguments.get(name) is None:
        raise InputError(f"These windows never end. Pass `{name}`, or cut them with `.take(n)`.")
    return math.gcd(arguments.get(name) or 0, 0 if size == -1 else max(size, 1))
