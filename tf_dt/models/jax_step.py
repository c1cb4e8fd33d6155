"""The training step on Keras's JAX backend, which traces one program for all devices."""

from typing import Any

import jax
import keras

from tf_dt.models.fitting import Fitting
from tf_dt.specs import Window


class JaxStep(Fitting):
    def train_step(self, state: Any, data: Any) -> Any:
        window = keras.utils.unpack_x_y_sample_weight(data)[0]
        weights, others, optimizer, metrics = state
        counts = self.counts(window)
        passes = jax.value_and_grad(self.compute_loss_and_updates, has_aux=True)

        def add_part(carried: Any, part: Window) -> Any:
            sums, others, metrics = carried
            (_, (loss, _, others, metrics)), gradients = passes(
                weights, others, metrics, part, counts, None, True, optimizer
            )
            return (jax.tree.map(jax.numpy.add, sums, (loss, gradients)), others, metrics), None

        start = jax.tree.map(jax.numpy.zeros_like, (0.0, weights)), others, metrics
        if self.accumulation == 1:
            ((loss, gradients), others, metrics), _ = add_part(start, window)
        else:
            ((loss, gradients), others, metrics), _ = jax.lax.scan(
                add_part, start, self._in_parts(window)
            )
        before = dict(zip(map(id, self.trainable_variables), weights, strict=True))
        weights, optimizer = self.optimizer.stateless_apply(optimizer, gradients, weights)

        state = weights, others, optimizer, metrics
        variables = (
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        )
        pairs = [
            p for group in zip(variables, state, strict=True) for p in zip(*group, strict=True)
        ]
        with keras.StatelessScope(pairs) as scope:
            self.finish_update([before[id(weight)] for weight, _ in self.slowed()])
            self._loss_tracker.update_state(loss)
            logs = self.get_metrics_result()
        return logs, tuple([scope.get_current_value(v) for v in group] for group in variables)

    def _in_parts(self, window: Window) -> Window:
        """Rows go to the parts in turn, so that each part is spread over all devices."""
        return jax.tree.map(
            lambda field: field.reshape(-1, self.accumulation, *field.shape[1:]).swapaxes(0, 1),
            window,
        )

    def replica_count(self) -> int:
        distribution = keras.distribution.distribution()
        return distribution.device_mesh.devices.size if distribution else 1
