"""Actors and replay in the learner's process. They take turns with it."""

import itertools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.augment import CropRotate
from tf_dt.data.pool import Span, StepPool
from tf_dt.data.source import Episode
from tf_dt.data.windows import as_dataset, augmented, draw_batch
from tf_dt.policies.policy import following
from tf_dt.runtime.progress import progress
from tf_dt.specs import Window
from tf_dt.training.online.experience import ExperienceLog
from tf_dt.training.online.exploration import Actors
from tf_dt.training.online.replay import Replay


class LocalReplay(Replay):
    """Whole episodes in a `StepPool`. They are saved with each checkpoint, for resuming."""

    def start(self, folder: str, save_every: int, augment: CropRotate | None) -> tf.data.Dataset:
        model, settings, start = self.model, self.settings, self.step
        self._pool = StepPool(model.data, model.window_spec, settings.capacity)
        self._lock = threading.Lock()  # With augmentation, tf.data draws ahead.
        keep = None if settings.keep_experience else settings.capacity
        self._log, self._save_every = ExperienceLog(folder, keep), save_every
        policy, self._catch_up = following(model)
        self._actors = Actors(policy, settings, np.random.default_rng([self.seed, start]))
        self._actors.epsilon, self._played_for = settings.epsilon(start), start

        held = sum(map(self._add, self._log.newest(settings.capacity)))
        with progress("Filling the replay", "step", total=settings.first_steps, leave=False) as bar:
            while held < settings.first_steps:
                held += self._play(settings.copies)
                bar.update(min(held, bar.total) - bar.n)

        def batches() -> Iterator[Window]:
            for number in itertools.count(start):
                with self._lock:
                    window = draw_batch(self._pool, self.batch_size, self.seed, number)
                yield window

        chunk = model.steps_per_execution
        dataset = as_dataset(batches, model.data, model.window_spec, self.batch_size, chunk)
        return augmented(dataset, augment, self.seed, start)

    def fire(self, logs: Mapping[str, float]) -> None:
        self._catch_up()
        self._actors.epsilon = self.settings.epsilon(self.step)
        self._play((self.step - self._played_for) * self.settings.update_period)
        self._played_for = self.step
        if self.step % self._save_every == 0:
            self._log.save()

    def on_train_end(self, logs: Any = None) -> None:
        self._log.save()

    def _play(self, steps: float) -> int:
        ended = self._actors.play(steps)
        self._log.add(ended)
        return sum(map(self._add, ended))

    def _add(self, episode: Episode) -> int:
        with self._lock:
            self._pool.add(Span.whole(episode, self.model.window_spec))
        return len(episode)
