"""Stopping between two steps, when the user or the machine's owner asks."""

import signal
import threading
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

import keras
import tensorflow as tf

from tf_dt.runtime.workers import from_each_worker, worker_of
from tf_dt.training.periodic import Periodic

SIGNALS = signal.SIGINT, signal.SIGTERM

JAX_WORKERS_ASK_EVERY = 10
"""Asking the other workers waits for the step under way, so that the next cannot overlap it."""


class StopOnSignals(Periodic):
    """Ends `fit` after Ctrl-C or SIGTERM, at the same step on all workers. A second one is fatal.

    It listens within a `with` block, and only on the main thread, where Python delivers signals.

    Attributes:
        received: The signal's number, or 0.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        overlaps = keras.backend.backend() == "jax" and worker_of(strategy)[1] > 1
        super().__init__(every=JAX_WORKERS_ASK_EVERY if overlaps else 1)
        self._strategy = strategy
        self.received, self._handlers = 0, dict[int, Any]()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, kind: Any, error: Any, traceback: TracebackType | None) -> None:
        self._restore()

    def fire(self, logs: Mapping[str, float]) -> None:
        if received := int(from_each_worker(self._strategy, self.received).max()):
            self.received, self.model.stop_training = received, True

    def _note(self, number: int, frame: Any) -> None:
        self.received = number
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
