"""The run folder: what is in it, who may write to it, and what is done with a finished one."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import filelock
import keras
import tensorflow as tf

from tf_dt.acting.evaluation import evaluate
from tf_dt.acting.export import export, load_policy
from tf_dt.acting.policy import make_policy
from tf_dt.acting.scores import Scores
from tf_dt.errors import InputError, check_version
from tf_dt.folders import new_file
from tf_dt.models.sequence import SequenceModel
from tf_dt.training.checkpoints import list_checkpoints
from tf_dt.training.summaries import write_scores

FORMAT_VERSION = 1
LOCK = ".lock"

FREE_ON_RESUME = {"data.sources", "data.memory_budget", "init"} | {
    f"training.{name}_every" for name in ("log", "checkpoint", "evaluate")
}
"""Settings that may change when a run resumes. The data may move: its fingerprint is compared."""


@dataclass(frozen=True)
class Run:
    """A run is finished once its `policy` exists, which is written last."""

    folder: Path

    @classmethod
    def at(cls, path: str | PathLike[str]) -> Self:
        if "://" in str(path):
            raise InputError(f"{path} is remote. A run must be a local folder.")
        return cls(Path(path).expanduser())

    @property
    def config(self) -> Path:
        return self.folder / "config.json"

    @property
    def model(self) -> Path:
        return self.folder / "model.keras"

    @property
    def policy(self) -> Path:
        return self.folder / "policy"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def tensorboard(self) -> Path:
        return self.folder / "tensorboard"

    def refuse_overwriting(self) -> None:
        """Admits an unfinished run, or a folder with nothing in it but the run's `data`."""
        if self.policy.exists():
            raise InputError(f"{self.folder} holds a finished run. Choose a new folder.")
        if self.config.exists():
            self.read_config()
        elif self.folder.is_file() or {p.name for p in self.folder.glob("[!.]*")} - {"data"}:
            raise InputError(f"{self.folder} exists and is not a run. Choose a new folder.")

    @contextlib.contextmanager
    def claim(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Starts the run or, if `config` is what it was started with, continues it. Alone."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is training {self.folder}.") from None
        with lock:
            self.refuse_overwriting()
            wanted = {"format_version": FORMAT_VERSION, **config}
            # Without a checkpoint there is nothing to continue, and nothing to lose.
            resuming = self.config.exists() and list_checkpoints(self.checkpoints)
            if resuming and (changes := _differences(self.read_config(), wanted)):
                raise InputError(
                    f"{self.folder} is an unfinished run with other settings: "
                    f"{'; '.join(changes)}. Repeat its command, or choose a new folder."
                )
            _write_json(self.config, wanted)
            yield

    def read_config(self) -> dict[str, Any]:
        try:
            config = json.loads(self.config.read_text(encoding="utf-8"))
            version = config["format_version"]
        except (KeyError, OSError, TypeError, ValueError):
            raise InputError(f"{self.folder} is not a run: it has no config.json of one.") from None
        check_version(str(self.config), version, FORMAT_VERSION)
        return config

    def finish(self, model: SequenceModel) -> None:
        with new_file(self.model) as path:
            model.save(path)
        export(make_policy(model), self.policy)

    def load_model(self) -> SequenceModel:
        if not self.model.is_file():
            state = "is not a finished run" if self.folder.exists() else "does not exist"
            raise InputError(f"{self.folder} {state}.")
        try:
            return keras.models.load_model(self.model, compile=False)
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise InputError(f"{self.model} cannot be loaded: {error}") from error

    def evaluate(self, *arguments: Any, **options: Any) -> Scores:
        """Evaluates a run or a bare SavedModel. A writable run keeps and logs the scores."""
        scores = evaluate(load_policy(self.folder), *arguments, **options)
        if self.config.exists() and os.access(self.folder, os.W_OK):
            _write_json(self.folder / "scores.json", scores.summary)
            writer = tf.summary.create_file_writer(str(self.tensorboard))
            with (
                contextlib.closing(writer),
                writer.as_default(self.read_config()["training"]["steps"]),
            ):
                write_scores(scores)
        return scores


def _write_json(path: Path, value: Any) -> None:
    with new_file(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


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
