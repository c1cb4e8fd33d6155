"""What `fit`, `evaluate` and `predict` do with their data sets before Keras gets them."""

import contextlib
import dataclasses
import math
import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.models import worker_rows
from tf_dt.runtime import passes
from tf_dt.runtime.workers import remote_hosts, worker_of

Arguments: TypeAlias = dict[str, Any]


@dataclasses.dataclass
class _Past:
    """What a model's earlier calls in this process have used.

    Attributes:
        step: The step at which its latest training pass began.
        executions: The `steps_per_execution` that each of Keras's functions was made for.
    """

    step: int = -1
    executions: dict[str, int] = dataclasses.field(default_factory=dict)


_pasts: "weakref.WeakKeyDictionary[keras.Model, _Past]" = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def for_fit(model: keras.Model, x: Any, arguments: Arguments) -> Iterator[Arguments]:
    """Yields the arguments for Keras's own `fit`. Each pass over `x` draws new batches."""
    arguments = arguments | {"x": x}
    lengths = [_length(x, arguments, "steps_per_epoch")]
    if isinstance(x, tf.data.Dataset | tf.distribute.DistributedDataset):
        arguments.setdefault("shuffle", False)  # Keras warns that it cannot shuffle a data set.
    with contextlib.ExitStack() as stack:
        with _pass_for_other_hosts(model, arguments.get("callbacks")):
            spread = _spread(model, arguments, "x", "steps_per_epoch", model.accumulation)
            stack.enter_context(spread)
        if (held_out := arguments.get("validation_data")) is not None:
            lengths.append(_length(held_out, arguments, "validation_steps"))
            with passes.repeating_the_first():
                spread = _spread(model, arguments, "validation_data", "validation_steps")
                stack.enter_context(spread)
        stack.enter_context(_executions_dividing(model, "train_function", *lengths))
        new_passes = _NewPasses(stack.enter_context(contextlib.ExitStack()), arguments["x"])
        if isinstance(callbacks := arguments.get("callbacks"), keras.callbacks.CallbackList):
            new_passes.set_model(model)
            callbacks.callbacks.append(new_passes)
            stack.callback(callbacks.callbacks.remove, new_passes)
        else:
            arguments["callbacks"] = [*keras.tree.flatten(callbacks or []), new_passes]
        yield arguments


@contextlib.contextmanager
def for_one_pass(
    model: keras.Model, x: Any, arguments: Arguments, function: str = "test_function"
) -> Iterator[Arguments]:
    """Yields the arguments for Keras's own `evaluate`. Every call gets the same batches."""
    arguments = arguments | {"x": x}
    length = _length(x, arguments, "steps")
    with (
        passes.repeating_the_first(),
        _spread(model, arguments, "x", "steps"),
        _executions_dividing(model, function, length if function == "test_function" else 1),
    ):
        yield arguments


def for_predict(
    model: keras.Model, x: Any, arguments: Arguments
) -> contextlib.AbstractContextManager[Arguments]:
    """As `for_one_pass`, but a batch at a time, since Keras traces a graph for each of several."""
    return for_one_pass(model, x, arguments, "predict_function")


def largest_divisor(limit: int, *numbers: int) -> int:
    common = math.gcd(*numbers)
    return max(n for n in range(1, limit + 1) if common % n == 0)


class _NewPasses(keras.callbacks.Callback):
    """Ties each pass to the optimizer's step, which `BackupAndRestore` has restored by then."""

    def __init__(self, stack: contextlib.ExitStack, data: Any) -> None:
        super().__init__()
        self._stack, self._begun = stack, False
        self._one_pass = _cardinality(data) == tf.data.INFINITE_CARDINALITY

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._one_pass and self._begun:
            return
        self._stack.close()
        self._stack.enter_context(_next_pass(self.model))
        self._begun = True


def _next_pass(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    past = _pasts.setdefault(model, _Past())
    # A new optimizer counts from 0 again, but the model has seen those batches.
    past.step = max(int(model.optimizer.iterations.numpy()), past.step + 1)
    return passes.training_from(past.step)


def _pass_for_other_hosts(
    model: keras.Model, callbacks: Any
) -> contextlib.AbstractContextManager[None]:
    """A pod's hosts get a copy of the graph before any callback runs, and count on from there."""
    if not remote_hosts(getattr(model, "distribute_strategy", None)):
        return contextlib.nullcontext()
    for callback in keras.tree.flatten(callbacks):
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            callback.set_model(model)
            callback.on_train_begin()
    return _next_pass(model)


@contextlib.contextmanager
def _spread(
    model: keras.Model, arguments: Arguments, name: str, steps: str, accumulation: int = 0
) -> Iterator[None]:
    """Replaces the data set `arguments[name]` with one that gives each replica its own rows.

    Args:
        accumulation: The micro-batches in a training step, or 0 for no training.
    """
    data = arguments[name]
    strategy = getattr(model, "distribute_strategy", None)  # A model on JAX has none.
    workers = worker_of(strategy)[1]
    if not isinstance(data, tf.data.Dataset):
        yield
        return
    size, replicas = worker_rows.batch_rows(data), model.replica_count()
    total = size * workers if size and worker_rows.has_own_rows(data) else size
    if total and (accumulation or workers > 1) and total % (replicas * max(accumulation, 1)):
        raise InputError(
            f"A batch of {total} does not divide among {replicas} devices with "
            f"accumulation {max(accumulation, 1)}."
        )
    if workers == 1 or not total:
        arguments[name] = _divided_by_tensorflow(data, strategy)
        yield
    elif strategy is None:
        arguments[name] = worker_rows.own_rows(data, strategy)
        with _keras_not_sharding():
            yield
    else:
        own = worker_rows.own_rows(data, strategy)
        if (batches := _cardinality(data)) == tf.data.UNKNOWN_CARDINALITY:
            if replicas > workers:
                own = own.rebatch(total // replicas, drop_remainder=True)
        else:
            # Keras would count each replica's part as a batch. Endless data also spares the
            # workers asking each other, before every step, whether any has run out.
            wanted = arguments.get(steps) or batches
            arguments[steps] = wanted if batches < 0 else min(wanted, batches)
            own = worker_rows.for_each_replica(own.repeat(), replicas // workers)
        arguments[name] = strategy.distribute_datasets_from_function(lambda _: own)
        yield


def _divided_by_tensorflow(data: tf.data.Dataset, strategy: tf.distribute.Strategy | None) -> Any:
    if strategy is None or not (remote_hosts(strategy) or worker_of(strategy)[1] > 1):
        return data
    if not worker_rows.has_own_rows(
        data
    ):  # By default, each host would read its share of the files.
        data = worker_rows.with_shard_policy(data, tf.data.experimental.AutoShardPolicy.DATA)
    return strategy.experimental_distribute_dataset(data)


@contextlib.contextmanager
def _keras_not_sharding() -> Iterator[None]:
    distribution = keras.distribution.distribution()
    old, distribution.auto_shard_dataset = distribution.auto_shard_dataset, False
    try:
        yield
    finally:
        distribution.auto_shard_dataset = old


@contextlib.contextmanager
def _executions_dividing(model: keras.Model, function: str, *lengths: int) -> Iterator[None]:
    """Keras would finish an execution past the last step."""
    limit = model.steps_per_execution
    model.steps_per_execution = steps = largest_divisor(limit, *lengths)
    made_for = _pasts.setdefault(model, _Past()).executions
    if keras.backend.backend() == "jax" and made_for.get(function) != steps:
        setattr(model, function, None)  # It was compiled for a fixed count of steps.
    made_for[function] = steps
    try:
        yield
    finally:
        model.steps_per_execution = limit


def _cardinality(data: Any) -> int:
    if isinstance(data, tf.distribute.DistributedDataset):
        return int(data.cardinality)
    return int(
        data.cardinality() if isinstance(data, tf.data.Dataset) else tf.data.UNKNOWN_CARDINALITY
    )


def _length(data: Any, arguments: Arguments, name: str) -> int:
    """A number that divides the batches in every epoch."""
    size = _cardinality(data)
    if size == tf.data.INFINITE_CARDINALITY and arguments.get(name) is None:
        raise InputError(f"These windows never end. Pass `{name}`, or cut them with `.take(n)`.")
    endless = size == tf.data.INFINITE_CARDINALITY
    return math.gcd(arguments.get(name) or 0, 0 if endless else max(size, 1))
