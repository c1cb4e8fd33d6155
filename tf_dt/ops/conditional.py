"""Assignments that happen only on some steps, on either backend and under any strategy."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from tf_dt.specs import Tensor


def only_if(
    due: Tensor, update: Callable[[Any], None], argument: Any, variables: Sequence[keras.Variable]
) -> None:
    """Runs `update(argument)`, which uses only `variables`. Replicas must agree on `due`."""
    if keras.backend.backend() == "jax":
        import jax

        def updated(values: list[Tensor]) -> list[Tensor]:
            with keras.StatelessScope(zip(variables, values, strict=True)) as scope:
                update(argument)
            return [scope.get_current_value(variable) for variable in variables]

        values = jax.lax.cond(due, updated, list, [variable.value for variable in variables])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return

    import tensorflow as tf

    # Replicas cannot meet inside a branch, so they meet first and all take it together.
    def together(strategy: tf.distribute.Strategy, due: Tensor, argument: Any) -> None:
        def run() -> None:
            strategy.extended.call_for_each_replica(update, (argument,))

        tf.cond(strategy.experimental_local_results(due)[0], run, lambda: None)

    tf.distribute.get_replica_context().merge_call(together, (due, argument))
