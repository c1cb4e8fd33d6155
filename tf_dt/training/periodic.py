"""Callbacks that count optimizer steps rather than epochs."""

import math
from collections.abc import Mapping
from typing import Any

import keras

from tf_dt.errors import InputError
from tf_dt.runtime.progress import progress


class Periodic(keras.callbacks.Callback):
    """Calls `fire` at each multiple of `every` steps, and after the last step."""

    def __init__(self, every: int) -> None:
        super().__init__()
        self.every = every

    def fire(self, logs: Mapping[str, float]) -> None:
        raise NotImplementedError

    def on_train_begin(self, logs: Any = None) -> None:
        self.step = self._fired = int(self.model.optimizer.iterations.numpy())

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch_start = self.step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step, self._logs = self._epoch_start + batch + 1, logs
        if self.step // self.every > self._fired // self.every:
            self._fire()

    def on_train_end(self, logs: Any = None) -> None:
        if self.step > self._fired:
            self._fire()

    def _fire(self) -> None:
        self._fired = self.step
        self.fire(self._logs)


class Progress(Periodic):
    """A progress bar over the whole run. It stops the run if the loss is no longer a number."""

    def __init__(self, steps: int) -> None:
        super().__init__(every=1)
        self.steps = steps

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._bar = progress("Training", "step", total=self.steps, initial=self.step)

    def fire(self, logs: Mapping[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            self._bar.close()
            raise InputError(
                f"The loss is {logs['loss']} at step {self.step}. Earlier checkpoints are intact. "
                "Try a lower optimizer.learning_rate in a new run."
            )
        shown = {key: f"{logs[key]:.4g}" for key in ("loss", "action_accuracy") if key in logs}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(self.step - self._bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()
