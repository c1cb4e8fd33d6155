"""What a report reads from each run. Nothing in a run is changed, and no code from it runs."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tf_dt.errors import InputError
from tf_dt.evaluation.scores import Scores
from tf_dt.evaluation.video import save_gif
from tf_dt.policies.export import load_policy
from tf_dt.runs.curves import Curve, read_curves
from tf_dt.runs.evaluations import main_evaluation, read_evaluations
from tf_dt.runs.folder import Run
from tf_dt.runs.reports.privacy import run_names, without_folders
from tf_dt.runtime import storage
from tf_dt.settings import dotted

GIF_STEPS = 300


@dataclass(frozen=True)
class Record:
    """One run.

    Attributes:
        settings: By dotted key, with whole paths. A page shows them through `shown_setting`.
        curves: TensorBoard's scalars, by tag.
        evaluations: Oldest first.
    """

    name: str
    run: Run
    settings: dict[str, Any]
    curves: dict[str, Curve]
    evaluations: list[Scores]

    @property
    def steps_taken(self) -> int:
        logged = max(self.curves.get("train/loss", [0]))
        return self.settings["training.steps"] if self.run.is_finished else logged

    @property
    def main_scores(self) -> dict[str, dict[str, Any]]:
        """For each environment, its summary in the main one of the evaluations that have it."""
        games = {}
        for name in dict.fromkeys(name for scores in self.evaluations for name in scores.games):
            main = main_evaluation([scores for scores in self.evaluations if name in scores.games])
            if main:
                games[without_folders(name)] = main.summary["games"][name]
        return games

    def gif(self) -> bytes | None:
        """A rollout, if the model reads frames and its data names an environment."""
        if not self.run.is_finished:
            return None
        model = self.run.load_model()
        if not (model.reads_images and any(t.environment for t in model.data.tasks)):
            return None
        with tempfile.TemporaryDirectory() as folder:
            save_gif(load_policy(self.run.folder), f"{folder}/play.gif", max_steps=GIF_STEPS)
            return Path(folder, "play.gif").read_bytes()


def read_records(paths: Sequence[str | PathLike[str]]) -> list[Record]:
    if not paths:
        raise InputError("Name at least one run.")
    runs = {Path(os.path.abspath(run.folder)): run for run in map(Run.at, paths)}  # noqa: PTH100
    return list(map(_read, run_names(list(runs)), runs.values()))


def _read(name: str, run: Run) -> Record:
    if not storage.exists(run.folder):
        raise InputError(f"{run.folder} does not exist.")
    settings = dotted(run.read_config())
    del settings["format_version"]
    curves = {without_folders(tag): x for tag, x in read_curves(run / "tensorboard").items()}
    return Record(name, run, settings, curves, read_evaluations(run.folder))
