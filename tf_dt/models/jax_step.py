"""The training step on Keras's JAX backend, which traces one program for all devices."""

import itertools
from typing import Any

import jax
import keras

from tf_dt.models import step_input
from tf_dt.specs import Window


class JaxStep:
    """A mixin of `WindowModel`."""

    def train_step(self: Any, state: Any, data: Any) -> Any:
        variables = (
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        )

        def holding(*values: Any, **options: Any) -> keras.StatelessScope:
            leaves = zip(itertools.chain(*variables), itertools.chain(*values), strict=True)
            return keras.StatelessScope(leaves, **options)

        def values_in(scope: keras.StatelessScope) -> tuple[Any, ...]:
            return tuple([scope.get_current_value(v) for v in group] for group in variables)

        weights, others, optimizer, metrics = state
        parts = self.accumulation
        with holding(*state):
            window = step_input.unpack(data)
            window = step_input.for_training(self, window, self.optimizer.iterations)
            counts = step_input.counts_of_a_part(self, window, parts) if parts > 1 else None

        def scaled_loss(weights: Any, others: Any, metrics: Any, part: Window) -> Any:
            with holding(weights, others, optimizer, metrics, collect_losses=True) as scope:
                loss = step_input.part_loss(self, part, counts, training=True) / parts
                scaled = self.optimizer.scale_loss(loss)
            _, others, _, metrics = values_in(scope)
            return scaled, (loss, others, metrics)

        def add_part(carried: Any, part: Window) -> Any:
            sums, *rest = carried
            gradients, (loss, *rest) = jax.grad(scaled_loss, has_aux=True)(weights, *rest, part)
            return (jax.tree.map(jax.numpy.add, sums, (loss, gradients)), *rest), None

        start = jax.tree.map(jax.numpy.zeros_like, (0.0, weights)), list(others), list(metrics)
        if parts == 1:
            ((loss, gradients), others, metrics), _ = add_part(start, window)
        else:
            micro_batches = jax.tree.map(lambda field: _dealt(field, parts), window)
            ((loss, gradients), others, metrics), _ = jax.lax.scan(add_part, start, micro_batches)
        weights, optimizer = self.optimizer.stateless_apply(optimizer, gradients, weights)

        with holding(weights, others, optimizer, metrics) as scope:
            self.after_update(self.optimizer.iterations)
            self.metrics[0].update_state(loss)
            logs = self.get_metrics_result()
        return logs, values_in(scope)

    def replica_count(self) -> int:
        distribution = keras.distribution.distribution()
        return distribution.device_mesh.devices.size if distribution else 1


def _dealt(field: Any, parts: int) -> Any:
    """Rows go to the micro-batches in turn, so that each is spread over all devices."""
    return field.reshape(-1, parts, *field.shape[1:]).swapaxes(0, 1)
