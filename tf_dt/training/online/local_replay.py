"""Actors and replay in the learner's process. They take turns with it."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data.pipeline.augment import CropRotate
from tf_dt.data.pipeline.batching import Draws
from tf_dt.data.pipeline.rows import RowFormat
from tf_dt.policies.policy import following
from tf_dt.runtime.progress import progress
from tf_dt.training.online.experience import ExperienceLog
from tf_dt.training.online.exploration import Actors
from tf_dt.training.online.replay import Replay
from tf_dt.training.online.ring import Ring

EPISODES_AT_ONCE = 64  # When the replay is read back


class LocalReplay(Replay):
    """Whole episodes in a `Ring`. They are saved with each checkpoint, for resuming."""

    def start(self, folder: str, save_every: int, augment: CropRotate | None) -> tf.data.Dataset:
        model, settings, start = self.model, self.settings, self.step
        self._ring = Ring(RowFormat(model.data, model.window_spec), settings.capacity)
        keep = None if settings.keep_experience else settings.capacity
        self._log, self._save_every = ExperienceLog(folder, keep), save_every
        policy, self._catch_up = following(model)
        self._actors = Actors(policy, settings, np.random.default_rng([self.seed, start]))
        self._actors.epsilon, self._acted_for = settings.epsilon(start), start

        held, saved = 0, self._log.newest(settings.capacity)
        while episodes := list(itertools.islice(saved, EPISODES_AT_ONCE)):
            self._ring.add(episodes)
            held += sum(map(len, episodes))
        with progress("Filling the replay", "step", total=settings.first_steps, leave=False) as bar:
            while held < settings.first_steps:
                held += self._act(settings.copies)
                bar.update(min(held, bar.total) - bar.n)

        size = self.batch_size
        draws = Draws((self.seed,), size, range(size), model.steps_per_execution)
        return self._ring.windows(draws, augment, start)

    def fire(self, logs: Mapping[str, float]) -> None:
        self._catch_up()
        self._actors.epsilon = self.settings.epsilon(self.step)
        self._act((self.step - self._acted_for) * self.settings.update_period)
        self._acted_for = self.step
        if self.step % self._save_every == 0:
            self._log.save()

    def on_train_end(self, logs: Any = None) -> None:
        self._log.save()

    def _act(self, steps: float) -> int:
        ended = self._actors.run(steps)
        self._log.add(ended)
        self._ring.add(ended)
        return sum(map(len, ended))
