"""What a report reads from each run. Nothing in a run is changed, and no code from it runs."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from tf_dt.errors import InputError
from tf_dt.evaluation.estimates.results import Estimates
from tf_dt.evaluation.scores import Scores
from tf_dt.evaluation.video import save_gif
from tf_dt.policies.export import load_policy
from tf_dt.policies.stored import find_runs
from tf_dt.runs.curves import Curve, read_curves
from tf_dt.runs.evaluations import read_evaluations
from tf_dt.runs.folder import Run
from tf_dt.runs.logged_returns import LoggedReturns, read_logged_returns
from tf_dt.runs.reports.privacy import run_names, without_folders
from tf_dt.runs.stored_estimates import read_estimates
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
        logged: The returns of its data, if the run has them.
        estimates: Oldest first, each with its plot.
    """

    name: str
    run: Run
    settings: dict[str, Any]
    curves: dict[str, Curve]
    evaluations: list[Scores]
    logged: LoggedReturns | None
    estimates: Sequence[tuple[Estimates, bytes | None]] = ()

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def fingerprint(self) -> str:
        return self.settings["data_fingerprint"]

    @property
    def steps_taken(self) -> int:
        logged = max(self.curves.get("train/loss", [0]))
        return self.settings["training.steps"] if self.run.is_finished else logged

    def gif(self) -> bytes | None:
        """A rollout, if the policy has an environment."""
        policy = load_policy(self.run.folder)
        if not policy.card.data.has_environment:
            return None
        with tempfile.TemporaryDirectory() as folder:
            save_gif(policy, f"{folder}/play.gif", max_steps=GIF_STEPS)
            return Path(folder, "play.gif").read_bytes()


def read_records(paths: Sequence[str | PathLike[str]]) -> list[Record]:
    if not paths:
        raise InputError("Name at least one run.")
    found = [run for path in map(storage.location, paths) for run in find_runs(path) or [path]]
    runs = {Path(os.path.abspath(run)): Run.at(run) for run in found}  # noqa: PTH100
    return list(map(_read, run_names(list(runs)), runs.values()))


def _read(name: str, run: Run) -> Record:
    if not storage.exists(run.folder):
        raise InputError(f"{run.folder} does not exist.")
    settings = dotted(run.read_config())
    del settings["format_version"]
    curves = {without_folders(tag): x for tag, x in read_curves(run / "tensorboard").items()}
    return Record(
        name,
        run,
        settings,
        curves,
        read_evaluations(run.folder),
        read_logged_returns(run.folder),
        read_estimates(run.folder),
    )
