"""Callbacks that count optimizer steps rather than epochs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from tf_dt.errors import InputError
from tf_dt.runtime.progress import progress


class Overlapping(keras.callbacks.CallbackList):
    """`Periodic` callbacks for `fit`, which get each step's logs as tensors that may not be ready.

    Keras's own list turns the logs into numbers after every step. That waits for the device, which
    then stands idle while Python prepares the next step.
    """

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], model: keras.Model) -> None:
        super().__init__(list(callbacks), add_history=True, model=model)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        for callback in self.callbacks:
            callback.on_train_batch_end(batch, logs)


class Periodic(keras.callbacks.Callback):
    """Calls `fire` at each multiple of `every` steps, and after the last step.

    Attributes:
        last_step: If it is set, a fit that is stopped before it ends without a further call.
    """

    last_step: int | None = None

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
        if self.step > self._fired and self.last_step in (None, self.step):
            self._fire()

    def _fire(self) -> None:
        self._fired = self.step
        self.fire(_Numbers(self._logs))


class _Numbers(Mapping[str, float]):
    """A step's logs. Only reading a value waits for the step."""

    def __init__(self, logs: Mapping[str, Any] | None) -> None:
        self._logs = logs or {}

    def __getitem__(self, name: str) -> float:
        return float(self._logs[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._logs)

    def __len__(self) -> int:
        return len(self._logs)


class Progress(Periodic):
    """A progress bar over the whole run. It stops the run if the loss is no longer a number.

    On JAX it reads the loss of the step before, so that one step is always under way.
    """

    def __init__(self, steps: int) -> None:
        super().__init__(every=1)
        self.steps = steps
        self._lag = int(keras.backend.backend() == "jax")

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._bar = progress("Training", "step", total=self.steps, initial=self.step)
        self._unread: list[tuple[int, Mapping[str, float]]] = []

    def fire(self, logs: Mapping[str, float]) -> None:
        self._unread.append((self.step, logs))
        if len(self._unread) > self._lag:
            self._show(*self._unread.pop(0))

    def on_train_end(self, logs: Any = None) -> None:
        for unread in self._unread:
            self._show(*unread)
        self._bar.close()

    def _show(self, step: int, logs: Mapping[str, float]) -> None:
        if not math.isfinite(loss := logs["loss"]):
            self._bar.close()
            raise InputError(
                f"The loss is {loss} at step {step}. Earlier checkpoints are intact. "
                "Try a lower optimizer.learning_rate in a new run."
            )
        shown = {key: f"{logs[key]:.4g}" for key in ("loss", "action_accuracy") if key in logs}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(step - self._bar.n)
