"""Actors and replay in the learner's process. They take turns with it, so a seed fixes the run."""

import itertools
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt import storage
from tf_dt.acting.policy import following
from tf_dt.data.augment import CropRotate
from tf_dt.data.loading import load_episodes
from tf_dt.data.pool import Span, StepPool
from tf_dt.data.source import Episode
from tf_dt.data.windows import as_dataset, augmented, draw_batch
from tf_dt.online.actors import Actors
from tf_dt.online.replay import Replay
from tf_dt.progress import progress
from tf_dt.specs import Window

MOST_UNSAVED_STEPS = 100_000


class LocalReplay(Replay):
    """Whole episodes in a `StepPool`. They are saved with each checkpoint, for resuming."""

    def start(self, folder: str, save_every: int, augment: CropRotate | None) -> tf.data.Dataset:
        model, settings, start = self.model, self.settings, self.step
        self._pool = StepPool(model.data, model.window_spec, settings.capacity)
        self._lock = threading.Lock()  # With augmentation, tf.data draws ahead.
        self._log, self._save_every = ExperienceLog(folder), save_every
        self._unsaved: list[Episode] = []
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
        if self.step % self._save_every == 0 or sum(map(len, self._unsaved)) > MOST_UNSAVED_STEPS:
            self._save()

    def on_train_end(self, logs: Any = None) -> None:
        self._save()

    def _play(self, steps: float) -> int:
        ended = self._actors.play(steps)
        self._unsaved += ended
        return sum(map(self._add, ended))

    def _add(self, episode: Episode) -> int:
        with self._lock:
            self._pool.add(Span.whole(episode, self.model.window_spec))
        return len(episode)

    def _save(self) -> None:
        if self._unsaved:
            self._log.append(self._unsaved)
            self._unsaved = []
        if not self.settings.keep_experience:
            self._log.trim(self.settings.capacity)


class ExperienceLog:
    """A folder of RLDS data sets, in the order of play. `load_episodes` reads it as one."""

    MARKER = "dataset_info.json"

    def __init__(self, folder: str) -> None:
        self._folder = folder
        found = [re.fullmatch(r"(\d+)_(\d+)_steps", name) for name in storage.children(folder)]
        self._next = 1 + max((int(match[1]) for match in found if match), default=0)
        self._parts = [
            (f"{folder}/{match[0]}", int(match[2]))
            for match in found
            if match and storage.exists(f"{folder}/{match[0]}/{self.MARKER}")
        ]

    def append(self, episodes: list[Episode]) -> None:
        from tf_dt.data.formats.rlds_writer import write_rlds  # TFDS takes seconds to import.

        steps = sum(map(len, episodes))
        path = f"{self._folder}/{self._next:06}_{steps}_steps"
        with storage.staged_folder(path, self.MARKER) as folder:
            write_rlds(episodes, folder)
        self._parts.append((path, steps))
        self._next += 1

    def newest(self, steps: int) -> Iterator[Episode]:
        for path, _ in self._parts[self._first_within(steps) :]:
            with storage.local(path) as folder:
                yield from load_episodes(folder)

    def trim(self, steps: int) -> None:
        for _ in range(self._first_within(steps)):
            storage.remove(self._parts.pop(0)[0])

    def _first_within(self, steps: int) -> int:
        """The number of parts that lie wholly before the last `steps`."""
        ends = np.cumsum([size for _, size in self._parts])
        return int(np.sum(ends <= ends[-1:] - steps))
