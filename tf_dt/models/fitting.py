"""How every model trains: its terms are masked, reduced and tracked here, on any replicas."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tf_dt.errors import InputError
from tf_dt.models import inputs
from tf_dt.ops import replicas
from tf_dt.runtime.allocator import keep_freed_memory
from tf_dt.runtime.hardware import steps_in_an_execution
from tf_dt.specs import Tensor, Window


class Fitting(keras.Model):
    """The part of training that both backends share. Each adds its own `train_step`.

    Attributes:
        compares_rows: A row's loss depends on the other rows of the global batch.
    """

    compares_rows = False
    steps_per_execution: int

    @property
    def has_quick_steps(self) -> bool:
        """A step takes about as long as returning to Python does."""
        raise NotImplementedError

    def track(self, loss_weights: Mapping[str, float]) -> None:
        self._term_weights = dict(loss_weights)
        self.trackers = [keras.metrics.Mean(name=name) for name in loss_weights]

    def masks(self, window: Window) -> dict[str, Tensor]:
        """Where each term counts. That is known before the forward pass, for the whole batch."""
        raise NotImplementedError

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each loss and metric, unreduced, in the shape of its mask."""
        raise NotImplementedError

    def after_update(self, updates: Tensor) -> None:
        """Runs inside the step, once the optimizer has made `updates` updates."""

    def slowed(self) -> list[tuple[keras.Variable, float]]:
        """Weights that take only a share of the optimizer's step, as at a lower learning rate."""
        return []

    def finish_update(self, before: list[Tensor]) -> None:
        """`before` has what the `slowed` weights were."""
        for (weight, share), old in zip(self.slowed(), before, strict=True):
            weight.assign(old + share * (weight - old))
        self.after_update(self.optimizer.iterations)

    def compile(
        self,
        optimizer: Any = "adam",
        *,
        accumulation: int = 1,
        steps_per_execution: int | None = None,
        **kwargs: Any,
    ) -> None:
        """As in Keras, but with the fastest compiler and `steps_per_execution` by default.

        Args:
            accumulation: Take each replica's batch in this many parts, to save memory. The update
                is that of the whole batch.
            steps_per_execution: An upper limit. No epoch runs past its `steps_per_epoch`.
        """
        if accumulation > 1 and self.compares_rows:
            raise InputError(
                "This model contrasts each window with the whole batch, so the batch cannot be "
                "taken in parts. Use a smaller batch or more devices, and no accumulation."
            )
        keep_freed_memory()
        self.accumulation = accumulation
        steps = steps_per_execution or steps_in_an_execution(self.has_quick_steps)
        super().compile(optimizer, steps_per_execution=steps, **kwargs)
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Chooses the compiler for the machine that loads the model, not the one that saved it."""
        self.compile(**keras.saving.deserialize_keras_object(config) | {"jit_compile": "auto"})

    def fit(self, x: Any = None, **kwargs: Any) -> keras.callbacks.History:
        with inputs.for_fit(self, x, kwargs) as arguments:
            return super().fit(**arguments)

    def evaluate(self, x: Any = None, **kwargs: Any) -> Any:
        with inputs.for_one_pass(self, x, kwargs) as arguments:
            return super().evaluate(**arguments)

    def predict(self, x: Any, **kwargs: Any) -> Any:
        with inputs.for_one_pass(self, x, kwargs) as arguments:
            return super().predict(**arguments)

    def counts(self, window: Window) -> dict[str, Tensor]:
        """How many values each loss is a mean of, over all replicas."""
        masks = self.masks(window)
        names = [name for name, weight in self._term_weights.items() if weight]
        local = ops.stack([ops.sum(ops.cast(masks[name], "float32")) for name in names])
        return dict(zip(names, ops.unstack(ops.maximum(replicas.total(local), 1.0)), strict=True))

    def compute_loss(
        self,
        x: Window,
        y: Mapping[str, Tensor] | None = None,
        y_pred: Any = None,
        sample_weight: None = None,
        training: bool = True,
    ) -> Tensor:
        """The part of the loss that comes from `x`. `y` has the `counts` of the whole batch."""
        masks, terms, counts = self.masks(x), self.terms(x, y_pred), y or self.counts(x)
        loss = 0.0
        for tracker in self.trackers:
            values, counted = terms[tracker.name], ops.cast(masks[tracker.name], "float32")
            tracker.update_state(ops.stop_gradient(values), sample_weight=counted)
            if weight := self._term_weights[tracker.name]:
                loss += weight * ops.sum(values * counted) / counts[tracker.name]
        return loss

    def replica_count(self) -> int:
        raise NotImplementedError
