"""Callbacks that write to TensorBoard every so many training steps."""

import contextlib
import json
import time
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import keras
import tensorflow as tf
from tensorboard.plugins.hparams.summary_v2 import hparams

from tf_dt.envs.registry import Environment
from tf_dt.errors import unknown
from tf_dt.evaluation.evaluate import evaluate
from tf_dt.evaluation.scores import Scores
from tf_dt.policies.policy import following
from tf_dt.settings import dotted
from tf_dt.specs import Window, observation_items
from tf_dt.training.periodic import Periodic
from tf_dt.training.pictures import attention_pictures, window_pictures

PICTURES = 4


class Summaries(Periodic):
    """Without a `folder` it does its work but writes nothing, as a worker beside the chief must.

    Attributes:
        merit: How good the model was when it was last measured, if this measures it.
    """

    merit: float

    def __init__(self, folder: str | PathLike[str] | None, every: int) -> None:
        super().__init__(every)
        summary = tf.summary
        self.writer = (
            summary.create_file_writer(str(folder)) if folder else summary.create_noop_writer()
        )

    def fire(self, logs: Mapping[str, float]) -> None:
        with self.writer.as_default(self.step):
            self.write(logs)
        self.writer.flush()

    def write(self, logs: Mapping[str, float]) -> None:
        raise NotImplementedError


class LogMetrics(Summaries):
    """Losses and accuracies since the last time, the learning rate, and throughput."""

    def __init__(self, folder: str | PathLike[str] | None, every: int, batch_size: int) -> None:
        super().__init__(folder, every)
        self.batch_size = batch_size

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._since = self.step, time.perf_counter()

    def write(self, logs: Mapping[str, float]) -> None:
        (step, clock), self._since = self._since, (self.step, time.perf_counter())
        rate = (self.step - step) / (self._since[1] - clock)
        for name, value in logs.items():
            tf.summary.scalar(f"train/{name}", value)
        tf.summary.scalar("train/learning_rate", self.model.optimizer.current_rate())
        tf.summary.scalar("throughput/steps_per_second", rate)
        tf.summary.scalar("throughput/windows_per_second", rate * self.batch_size)
        self.model.reset_metrics()


class LogValidation(Summaries):
    """The same metrics on held-out windows. It resets them, so list it after `LogMetrics`."""

    def __init__(
        self, folder: str | PathLike[str] | None, every: int, windows: tf.data.Dataset
    ) -> None:
        super().__init__(folder, every)
        self.windows = windows

    def write(self, logs: Mapping[str, float]) -> None:
        metrics = self.model.evaluate(self.windows, verbose=0, return_dict=True)
        self.merit = -metrics["loss"]
        for name, value in metrics.items():
            tf.summary.scalar(f"validation/{name}", value)
        self.model.reset_metrics()


class LogPictures(Summaries):
    """A few windows as the model gets them and, for a grid of tokens, its attention on them."""

    def __init__(self, folder: str | PathLike[str], window: Window, every: int = 1000) -> None:
        super().__init__(folder, every)
        self.window = keras.tree.map_structure(lambda field: field[:PICTURES], window)

    def write(self, logs: Mapping[str, float]) -> None:
        parts = observation_items(self.model.data.observation)
        keys = [key for key, part in parts.items() if part.is_image]
        for key in keys:
            strips = window_pictures(observation_items(self.window["observation"])[key])
            tf.summary.image(f"windows/{key}", strips, max_outputs=PICTURES)
        if keys and self.model.config.grid > 1 and hasattr(self.model, "attention"):
            tiles = attention_pictures(self.model, self.window)
            tf.summary.image("attention", tiles, max_outputs=PICTURES)


class LogScores(Summaries):
    """Evaluates the model as it trains. `options` are those of `evaluate`.

    An epoch's logs get `score/<environment>` and `score`, which is their mean or, if all have a
    reference, the normalised IQM. If another callback monitors one, every epoch is evaluated.
    """

    def __init__(
        self,
        folder: str | PathLike[str],
        environments: Environment | Sequence[Environment] | None = None,
        every: int = 10_000,
        **options: Any,
    ) -> None:
        super().__init__(folder, every)
        self.environments, self.options = environments, options
        self.scores_each_epoch = set[str]()
        self._latest: tuple[int, dict[str, float]] = -1, {}

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._policy, self._catch_up = following(self.model)
        self._latest = -1, {}
        # One step now finds a wrong environment before the training does.
        trial = self.options | {"episodes": 1, "max_steps": 1}
        known = _as_logs(evaluate(self._policy, self.environments, **trial))
        for name in self.scores_each_epoch - known.keys():
            raise unknown("score to monitor", name, known)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.scores_each_epoch and self._latest[0] != self.step:
            self.fire(logs)
        if self._latest[0] == self.step:
            logs.update(self._latest[1])

    def write(self, logs: Mapping[str, float]) -> None:
        if self._latest[0] != self.step:
            self._catch_up()
            write_scores(scores := evaluate(self._policy, self.environments, **self.options))
            self._latest = self.step, _as_logs(scores)
            self.merit = self._latest[1]["score"]


def _as_logs(scores: Scores) -> dict[str, float]:
    means = {f"score/{name}": game.mean for name, game in scores.games.items()}
    iqms = [
        aggregate["iqm"]["value"]
        for aggregate in scores.summary["aggregates"].values()
        if aggregate["games"] == len(means) > 1
    ]
    return means | {"score": iqms[0] if iqms else sum(means.values()) / len(means)}


def write_settings(folder: str, settings: Mapping[str, Any]) -> None:
    """For TensorBoard's HParams tab, which takes only numbers and text."""
    values = {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in dotted(settings).items()
        if value is not None
    }
    with contextlib.closing(writer := tf.summary.create_file_writer(folder)), writer.as_default():
        hparams(values)


def write_scores(scores: Scores) -> None:
    """Writes to the default summary writer, at its default step."""
    for name, game in scores.summary["games"].items():
        tf.summary.scalar(f"score/{name}", game["mean"])
        if game["normalised"] is not None:
            tf.summary.scalar(f"normalised_score/{name}", game["normalised"])
    for scale, aggregate in scores.summary["aggregates"].items():
        for key in ("iqm", "median"):
            tf.summary.scalar(f"normalised_score/{scale}_{key}", aggregate[key]["value"])
