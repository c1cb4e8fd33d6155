"""The run folder: what is in it, who may write to it, and what is done with a finished one."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import keras
import pydantic
import tensorflow as tf

from tf_dt.errors import InputError, check_version
from tf_dt.evaluation.evaluate import evaluate
from tf_dt.evaluation.scores import FORMAT_VERSION as SCORES_VERSION
from tf_dt.evaluation.scores import Scores
from tf_dt.models.base import WindowModel
from tf_dt.policies.export import CARD, export, load_policy
from tf_dt.policies.policy import make_policy
from tf_dt.runs.config import RunConfig
from tf_dt.runs.lock import locked
from tf_dt.runtime import storage
from tf_dt.training.checkpoints import list_checkpoints
from tf_dt.training.summaries import write_scores

FORMAT_VERSION = 1

FREE_ON_RESUME = {
    *("init", "strategy", "data.sources", "data.memory_budget", "online.replay"),
    *("training.accumulation", "training.steps_per_execution"),
    *(f"training.{name}_every" for name in ("log", "checkpoint", "evaluate")),
}
"""Settings that may change when a run resumes. The data may move: its fingerprint is compared."""


@dataclass(frozen=True)
class Run:
    """A folder or bucket path. It is finished once its policy exists, which is written last."""

    folder: str

    @classmethod
    def at(cls, path: str | PathLike[str]) -> Self:
        return cls(storage.location(path))

    def __truediv__(self, name: str) -> str:
        return f"{self.folder}/{name}"

    @property
    def is_finished(self) -> bool:
        return storage.exists(self / f"policy/{CARD}")

    def refuse_overwriting(self) -> None:
        """Admits an unfinished run, or a folder with nothing in it but the run's `data`."""
        if self.is_finished:
            raise InputError(f"{self.folder} holds a finished run. Choose a new folder.")
        if storage.exists(self / "config.json"):
            self.read_config()
        elif os.path.isfile(self.folder) or set(storage.children(self.folder)) - {"data"}:  # noqa: PTH113
            raise InputError(f"{self.folder} exists and is not a run. Choose a new folder.")

    @contextlib.contextmanager
    def claim(self, config: RunConfig, data_fingerprint: str) -> Iterator[None]:
        """Starts the run or, if `config` is what it was started with, continues it. Alone."""
        with locked(self.folder):
            self.refuse_overwriting()
            wanted = _as_stored(config, data_fingerprint)
            if changes := _differences(self.unfinished_config() or wanted, wanted):
                raise InputError(
                    f"{self.folder} is an unfinished run with other settings: "
                    f"{'; '.join(changes)}. Repeat its command, or choose a new folder."
                )
            for name in ("", "checkpoints", "experience"):
                storage.remove_leftovers(self / name)
            _write_json(self / "config.json", wanted)
            yield

    def unfinished_config(self) -> dict[str, Any] | None:
        """Without a checkpoint there is nothing to continue, and nothing to lose."""
        return self.read_config() if list_checkpoints(self / "checkpoints") else None

    def read_config(self) -> dict[str, Any]:
        """What `config.json` holds, with the default for any setting that it lacks."""
        path = self / "config.json"
        try:
            stored = json.loads(storage.read_text(path))
            version, fingerprint = stored.pop("format_version"), stored.pop("data_fingerprint")
        except (AttributeError, KeyError, OSError, TypeError, ValueError):
            raise InputError(f"{self.folder} is not a run: it has no config.json of one.") from None
        check_version(path, version, FORMAT_VERSION)
        return _as_stored(RunConfig.parse(stored, origin=path), fingerprint)

    def read_scores(self) -> Scores | None:
        """What `evaluate` last stored."""
        path = self / "scores.json"
        if not storage.exists(path):
            return None
        try:
            stored = json.loads(storage.read_text(path))
            version = stored["format_version"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        check_version(path, version, SCORES_VERSION)
        try:
            return pydantic.TypeAdapter(Scores).validate_python(stored)
        except pydantic.ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}.") from error

    def finish(self, model: WindowModel, chief: bool) -> None:
        if not chief:  # Saving reads the metrics of all workers, so each must take part.
            with tempfile.TemporaryDirectory() as scratch:
                model.save(f"{scratch}/model.keras")
            return
        with storage.new_file(self / "model.keras") as path:
            model.save(path)
        if keras.backend.backend() == "tensorflow":
            export(make_policy(model), self / "policy")
        else:  # A process has one backend, and a SavedModel needs TensorFlow's.
            command = [sys.executable, "-m", "tf_dt", "export", "--out", self / "policy"]
            backend = {"KERAS_BACKEND": "tensorflow"}
            subprocess.run([*command, "--", self.folder], env=os.environ | backend, check=True)

    def load_model(self) -> WindowModel:
        path = self / "model.keras"
        if not storage.exists(path):
            state = "is not a finished run" if storage.exists(self.folder) else "does not exist"
            raise InputError(f"{self.folder} {state}.")
        try:
            with storage.local(path) as file:
                return keras.models.load_model(file, compile=False)
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be loaded: {error}") from error

    def evaluate(self, *arguments: Any, **options: Any) -> Scores:
        """Evaluates a run or a bare SavedModel. A writable run keeps and logs the scores."""
        scores = evaluate(load_policy(self.folder), *arguments, **options)
        writable = storage.is_remote(self.folder) or os.access(self.folder, os.W_OK)
        if writable and storage.exists(self / "config.json"):
            _write_json(self / "scores.json", scores.summary)
            writer = tf.summary.create_file_writer(self / "tensorboard")
            with (
                contextlib.closing(writer),
                writer.as_default(self.read_config()["training"]["steps"]),
            ):
                write_scores(scores)
        return scores


def _as_stored(config: RunConfig, data_fingerprint: str) -> dict[str, Any]:
    settings = config.model_dump(mode="json")
    return {"format_version": FORMAT_VERSION, **settings, "data_fingerprint": data_fingerprint}


def _write_json(path: str, value: Any) -> None:
    storage.write_text(path, json.dumps(value, indent=2) + "\n")


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if key in FREE_ON_RESUME or old == new:
        return []
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [f"{key} was {old} and is now {new}"]
    return [
        change
        for name in old | new
        for change in _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    ]
