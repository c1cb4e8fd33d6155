"""What a report reads from each run. Nothing in a run is changed, and no code from it runs."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import optree
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tf_dt.errors import InputError
from tf_dt.evaluation.scores import Scores
from tf_dt.evaluation.video import save_gif
from tf_dt.policies.policy import make_policy
from tf_dt.runs.folder import Run
from tf_dt.runtime import storage

GIF_STEPS = 300

Curve: TypeAlias = dict[int, float]


@dataclass(frozen=True)
class Record:
    """One run.

    Attributes:
        settings: By dotted key. Paths are cut to their last part, since pages get passed around.
        curves: TensorBoard's scalars, by tag.
    """

    name: str
    run: Run
    settings: dict[str, Any]
    curves: dict[str, Curve]
    scores: Scores | None

    @property
    def steps_taken(self) -> int:
        logged = max(self.curves.get("train/loss", [0]))
        return self.settings["training.steps"] if self.run.is_finished else logged

    def gif(self) -> bytes | None:
        """A model of frames in play. It is built from its weights: a SavedModel is a program."""
        if not self.run.is_finished:
            return None
        model = self.run.load_model()
        if not (model.encoders()[0].image_keys and any(t.environment for t in model.data.tasks)):
            return None
        with tempfile.TemporaryDirectory() as folder:
            save_gif(make_policy(model), f"{folder}/play.gif", max_steps=GIF_STEPS)
            return Path(folder, "play.gif").read_bytes()


def read_records(paths: Sequence[str | PathLike[str]]) -> list[Record]:
    """Each is named by the part of its path that tells it from the others."""
    if not paths:
        raise InputError("Name at least one run.")
    runs = {os.path.abspath(run.folder): run for run in map(Run.at, paths)}  # noqa: PTH100
    parent = os.path.commonpath([Path(path).parent for path in runs])
    return [_read(os.path.relpath(path, parent), run) for path, run in runs.items()]


def _read(name: str, run: Run) -> Record:
    if not storage.exists(run.folder):
        raise InputError(f"{run.folder} does not exist.")
    keys, values, _ = optree.tree_flatten_with_path(
        run.read_config(), lambda value: not isinstance(value, dict), none_is_leaf=True
    )
    settings = dict(zip(map(".".join, keys), values, strict=True))
    settings["data.sources"] = [Path(source).name for source in settings["data.sources"]]
    settings["init"] = settings["init"] and Path(settings["init"]).name
    settings.pop("online.replay", None)
    return Record(name, run, settings, _curves(run / "tensorboard"), run.read_scores())


def _curves(folder: str) -> dict[str, Curve]:
    if not storage.exists(folder):
        return {}
    events = EventAccumulator(folder, None, {"scalars": 0}, purge_orphaned_data=False).Reload()
    tags = events.PluginTagToContent("scalars") if "scalars" in events.ActivePlugins() else []

    def curve(tag: str) -> Curve:
        # A resumed run logs some steps again, and the later value stands.
        values = {x.step: float(tf.make_ndarray(x.tensor_proto)) for x in events.Tensors(tag)}
        return dict(sorted(values.items()))

    return {tag: curve(tag) for tag in tags}
