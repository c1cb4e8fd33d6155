"""The run folder: what is in it, who may write to it, and what is done with a finished one."""

import contextlib
import json
import logging
import os
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import keras
import tensorflow as tf

from tf_dt.data.episodes import Episodes
from tf_dt.data.fingerprint_v1 import fingerprint_v1
from tf_dt.errors import InputError, check_version
from tf_dt.evaluation.evaluate import evaluate
from tf_dt.evaluation.scores import Scores
from tf_dt.models.base import WindowModel
from tf_dt.models.registry import DEFAULT_FAMILY, families
from tf_dt.policies import exported
from tf_dt.policies.checkpoint_file import BEST, list_checkpoints, split_name
from tf_dt.policies.export import export_stored, load_policy
from tf_dt.policies.model_file import MODEL, load_model
from tf_dt.policies.policy import make_policy
from tf_dt.runs import evaluations, stored_estimates
from tf_dt.runs.config import RunConfig, migrate
from tf_dt.runs.curves import drop_events_after
from tf_dt.runs.differences import differences
from tf_dt.runs.lock import locked
from tf_dt.runs.monitoring import EvaluationSettings
from tf_dt.runtime import storage
from tf_dt.runtime.scratch import noticing_full_disk
from tf_dt.training.summaries import write_scores

FORMAT_VERSION = 2

FREE_ON_RESUME = {
    *("format_version", "init", "strategy", "tpu", "open_port", "online.replay"),
    *("data.sources", "data.memory_budget", "data.service", "augment.on_device"),
    *("training.accumulation", "training.steps_per_execution"),
    *(f"training.{name}_every" for name in ("log", "checkpoint", "validate", "evaluate")),
    *("training.keep_all", "training.estimate"),
}
"""Settings that may change when a run resumes. The data may move: its fingerprint is compared."""

RESULTS = (MODEL, "policy", evaluations.MAIN, evaluations.FOLDER, stored_estimates.FOLDER)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A folder or bucket path."""

    folder: str

    @classmethod
    def at(cls, path: str | PathLike[str]) -> Self:
        return cls(storage.location(path))

    @classmethod
    def holding(cls, name: str) -> Self:
        """The run of a name that may end in a checkpoint, as `RUN@best` does."""
        return cls(split_name(storage.location(name))[0])

    def __truediv__(self, name: str) -> str:
        return f"{self.folder}/{name}"

    @property
    def is_finished(self) -> bool:
        """It has its policy, which is written last, or results that no checkpoint could restore."""
        return storage.exists(self / f"policy/{exported.CARD}") or bool(
            self._results() and not list_checkpoints(self / "checkpoints")
        )

    def refuse_overwriting(self) -> None:
        """Admits an unfinished run, or a folder with nothing in it but the run's `data`."""
        if self.is_finished:
            raise InputError(f"{self.folder} holds a finished run. Choose a new folder.")
        if storage.exists(self / "config.json"):
            self.read_config()
        elif os.path.isfile(self.folder) or set(storage.children(self.folder)) - {"data"}:  # noqa: PTH113
            raise InputError(f"{self.folder} exists and is not a run. Choose a new folder.")

    @contextlib.contextmanager
    def claim(self, config: RunConfig, episodes: Episodes) -> Iterator[None]:
        """Starts the run or, if its settings and data are unchanged, continues it. Alone."""
        with locked(self.folder), noticing_full_disk(self.folder):
            self.refuse_overwriting()
            if self.refuse_changes(config, episodes) and storage.exists(self / "experience"):
                self._set_aside(["experience"])  # Or it would fill this run's replay.
            for name in ("", "checkpoints", "experience", "tensorboard"):
                storage.remove_leftovers(self / name)
            wanted = _as_stored(config, episodes)
            checked = wanted | {"checksum": _checksum(wanted)}
            storage.write_text(self / "config.json", json.dumps(checked, indent=2) + "\n")
            yield

    def refuse_changes(self, config: RunConfig, episodes: Episodes) -> bool:
        """Whether an earlier attempt had other settings or data. One with checkpoints may not."""
        changes = self.changes(config, episodes)
        if changes and list_checkpoints(self / "checkpoints"):
            raise InputError(
                f"{self.folder} is an unfinished run with other settings: "
                f"{'; '.join(changes)}. Repeat its command, or choose a new folder."
            )
        return bool(changes)

    def rewind(self, step: int) -> None:
        """Clears what an earlier attempt left beyond the step from which training continues."""
        if self._results() and step < self.read_config()["training"]["steps"]:
            self._set_aside(self._results())
        drop_events_after(step, self / "tensorboard")
        if not step and storage.exists(best := self / f"checkpoints/{BEST}"):
            storage.remove(best)

    def began_with(self, episodes: Episodes) -> bool:
        stored = self.read_config()
        found = fingerprint_v1(episodes) if stored["format_version"] == 1 else episodes.fingerprint
        return found == stored["data_fingerprint"]

    def unfinished_config(self) -> dict[str, Any] | None:
        """Without a checkpoint there is nothing to continue, and nothing to lose."""
        return self.read_config() if list_checkpoints(self / "checkpoints") else None

    def read_config(self) -> dict[str, Any]:
        """What `config.json` holds, under today's names, with the default for what it lacks."""
        path = self / "config.json"
        if not storage.exists(path):
            raise InputError(f"{self.folder} is not a run: it has no config.json.")
        try:
            stored = json.loads(storage.read_text(path))
            expected, found = stored.pop("checksum", None), _checksum(stored)
            version, fingerprint = stored.pop("format_version"), stored.pop("data_fingerprint")
            check_version(path, version, FORMAT_VERSION)
            # Only an algorithm can check its own settings, and a user's may not be imported.
            if stored["model"].get("family", DEFAULT_FAMILY) in families():
                config = RunConfig.parse(migrate(stored, version), origin=path)
                stored = config.model_dump(mode="json")
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.folder} is not a run, or its config.json is damaged ({error!r})."
            ) from error
        if expected not in (None, found):
            log.warning("%s was edited or damaged after the run wrote it.", path)
        return {"format_version": version, **stored, "data_fingerprint": fingerprint}

    def finish(self, model: WindowModel, chief: bool) -> None:
        if not chief:  # Saving reads the metrics of all workers, so each must take part.
            with tempfile.TemporaryDirectory() as scratch:
                model.save(f"{scratch}/{MODEL}")
            return
        with storage.new_file(self / MODEL) as path:
            model.save(path)
        if keras.backend.backend() == "tensorflow":
            exported.export(make_policy(model), self / "policy")
        else:
            export_stored(self.folder, self / "policy")

    def load_model(self) -> WindowModel:
        return load_model(self.folder)

    def evaluate(self, *arguments: Any, **options: Any) -> Scores:
        """Evaluates a run's model, or an exported policy, and calls `keep`."""
        scores = evaluate(load_policy(self.folder), *arguments, **options)
        self.keep(scores)
        return scores

    def evaluation_options(self) -> dict[str, Any]:
        """The arguments of `evaluate` for the scores after training, if the run asks for any."""
        table = self.read_config().get("evaluation")
        return EvaluationSettings.parse(table).options if table else {}

    def keep(self, scores: Scores) -> None:
        """Stores and logs an evaluation, if this is a run that can be written to."""
        if not any(storage.exists(self / name) for name in ("config.json", MODEL)):
            return
        if not (storage.is_remote(self.folder) or os.access(self.folder, os.W_OK)):
            log.warning("%s is read-only, so these scores are not stored.", self.folder)
            return
        name, is_main = evaluations.store_evaluation(self.folder, scores)
        main = "and as scores.json" if is_main else "while scores.json keeps a larger evaluation"
        log.info("Stored as %s%s.", self / name, "" if scores.variant else f", {main}")
        if storage.exists(self / "config.json"):
            training = self.read_config()["training"]
            # A second value at the last step would hide the first, so it gets a curve of its own.
            apart = not is_main or training.get("evaluate_every")
            board = self / (f"tensorboard/{name.removesuffix('.json')}" if apart else "tensorboard")
            with noticing_full_disk(board):
                writer = tf.summary.create_file_writer(board)
                step = scores.policy.get("step", training["steps"])
                with contextlib.closing(writer), writer.as_default(step):
                    write_scores(scores)

    def _results(self) -> list[str]:
        return [name for name in RESULTS if storage.exists(self / name)]

    def _set_aside(self, names: list[str]) -> None:
        folder = self / f"superseded/{len(storage.children(self / 'superseded')) + 1}"
        for name in names:
            storage.move(self / name, f"{folder}/{name}")
        log.info("Moved an earlier attempt's %s to %s.", ", ".join(names), folder)

    def changes(self, config: RunConfig, episodes: Episodes) -> list[str]:
        """How these differ from what the run began with, in all that affects its results."""
        if not storage.exists(self / "config.json"):
            return []
        stored, wanted = self.read_config(), _as_stored(config, episodes)
        if wanted["data_fingerprint"] and self.began_with(episodes):
            wanted = wanted | {"data_fingerprint": stored["data_fingerprint"]}
        return [
            "the episodes are not those that it began with"
            if key == "data_fingerprint"
            else f"{key} was {old} and is now {new}"
            for key, (old, new) in differences([stored, wanted]).items()
            if key not in FREE_ON_RESUME
        ]


def _as_stored(config: RunConfig, episodes: Episodes) -> dict[str, Any]:
    settings = config.model_dump(mode="json")
    data_fingerprint = "" if config.online else episodes.fingerprint
    return {"format_version": FORMAT_VERSION, **settings, "data_fingerprint": data_fingerprint}


def _checksum(stored: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(stored, sort_keys=True).encode())
