"""`WindowModel`: masks, reduces and tracks a subclass's losses, once, on any number of replicas."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import keras
from keras import ops

from tf_dt.errors import InputError
from tf_dt.models.hardware import xla_is_fastest
from tf_dt.specs import Tensor, Window

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if ON_TENSORFLOW:
    import tensorflow as tf


class Term(NamedTuple):
    """An unreduced loss or metric. It counts where `mask` is true; a metric has `weight` 0."""

    values: Tensor
    mask: Tensor
    weight: float = 0.0


class WindowModel(keras.Model):
    """A model that trains on `Window`s, which hold their own labels. Compile it without a loss."""

    def __init__(self, term_names: Iterable[str], **kwargs: Any) -> None:
        # Without autocast, returns and observations reach the model in float32, not bfloat16.
        super().__init__(autocast=False, **kwargs)
        self.trackers = [keras.metrics.Mean(name=name) for name in term_names]

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        """The losses and metrics of a batch, under the `term_names`."""
        raise NotImplementedError

    def compile(self, optimizer: Any = "adam", *, jit_compile: Any = "auto", **kwargs: Any) -> None:
        """As in Keras, except that `jit_compile="auto"` also compiles on a CPU."""
        self._compile_update = False
        if jit_compile == "auto":
            one_device = not ON_TENSORFLOW or self._distribute_strategy is None
            may_compile = one_device and not kwargs.get("run_eagerly")
            jit_compile = may_compile and xla_is_fastest(self)
            # Where the passes are faster without XLA, the optimizer's many small ops still fuse.
            self._compile_update = may_compile and not jit_compile
        super().compile(optimizer, jit_compile=jit_compile, **kwargs)
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Chooses the compiler for the machine that loads the model, not the one that saved it."""
        self.compile(**keras.saving.deserialize_keras_object(config) | {"jit_compile": "auto"})

    def fit(self, x: Any = None, **kwargs: Any) -> keras.callbacks.History:
        _require_steps(x, kwargs, "steps_per_epoch")
        _require_steps(kwargs.get("validation_data"), kwargs, "validation_steps")
        if hasattr(x, "cardinality"):  # Keras warns that it cannot shuffle a tf.data.Dataset.
            kwargs.setdefault("shuffle", False)
        return super().fit(x, **kwargs)

    def evaluate(self, x: Any = None, **kwargs: Any) -> Any:
        _require_steps(x, kwargs, "steps")
        return super().evaluate(x, **kwargs)

    def compute_loss(
        self,
        x: Window,
        y: None = None,
        y_pred: Any = None,
        sample_weight: None = None,
        training: bool = True,
    ) -> Tensor:
        """This replica's part of the loss: its sums over the counts of all replicas."""
        terms = self.terms(x, y_pred)
        loss = 0.0
        for tracker in self.trackers:
            values, mask, weight = terms[tracker.name]
            counted = ops.cast(mask, "float32")
            tracker.update_state(values, sample_weight=counted)
            if weight:
                count = ops.maximum(_sum_over_replicas(ops.sum(counted)), 1.0)
                loss += weight * ops.sum(values * counted) / count
        return loss

    def train_step(self, *state_and_window: Any) -> Any:
        if not ON_TENSORFLOW:
            return super().train_step(*state_and_window)
        (window,) = state_and_window
        with tf.GradientTape() as tape:
            loss = self.compute_loss(window, y_pred=self(window, training=True))
            scaled = self.optimizer.scale_loss(loss)
        self._loss_tracker.update_state(loss * self.distribute_strategy.num_replicas_in_sync)
        weights = self.trainable_weights
        # An embedding's sparse gradient repeats rows, which would spoil the norm that is clipped.
        gradients = [
            tf.zeros_like(weight) if gradient is None else tf.convert_to_tensor(gradient)
            for weight, gradient in zip(weights, tape.gradient(scaled, weights), strict=True)
        ]
        if self.optimizer.global_clipnorm or self.optimizer.clipnorm or self.optimizer.clipvalue:
            gradients = _gather_on_first_replica(gradients)

        def update(gradients: list[Tensor]) -> None:
            self.optimizer.apply(gradients, weights)

        (tf.function(update, jit_compile=True) if self._compile_update else update)(gradients)
        return self.get_metrics_result()

    def get_build_config(self) -> None:
        """Every weight exists once the constructor returns, so there is nothing to build later."""

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Under a strategy, Keras would build by averaging a batch of integers, and drop it."""


def _sum_over_replicas(value: Any) -> Any:
    if not ON_TENSORFLOW or not tf.distribute.has_strategy():
        return value
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


def _gather_on_first_replica(gradients: list[Tensor]) -> list[Tensor]:
    """Keras clips on each replica and then sums. With the whole gradient on one, it clips that."""
    if not tf.distribute.has_strategy():
        return gradients
    first = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
    return [tf.cast(first, "float32") * gradient for gradient in _sum_over_replicas(gradients)]


def _require_steps(data: Any, arguments: Mapping[str, Any], name: str) -> None:
    if arguments.get(name) is None and hasattr(data, "cardinality") and data.cardinality() == -1:
        raise InputError(f"These windows never end. Pass `{name}`, or cut them with `.take(n)`.")
