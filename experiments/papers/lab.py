"""What the experiments share: their command line, and runs and scores that are made only once."""

import argparse
import inspect
import logging
import re
import shutil
import sys
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import recordings

import tf_dt
from tf_dt.models.registry import config_class
from tf_dt.runs.folder import Run
from tf_dt.runs.scoring import kept_scores
from tf_dt.runs.studies import grid
from tf_dt.runs.studies.workers import run_jobs
from tf_dt.settings import dotted, nested

SCALES = Path(__file__).parent / "scales"


@dataclass(frozen=True)
class Job:
    """One training run. `data` and `method` name tables of the scale's file.

    Attributes:
        changes: Settings by dotted key, as for `--set`.
        init: The job whose weights this one starts from.
    """

    data: str
    method: str
    seed: int = 0
    changes: dict = field(default_factory=dict)
    init: "Job | None" = None


class Lab:
    """A scale, and the folder in which all experiments at that scale keep their data and runs."""

    def __init__(self, scale, out, inputs=None, workers=1):
        path = Path(scale) if str(scale).endswith(".toml") else SCALES / f"{scale}.toml"
        self.scale = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        self.folder, self.inputs, self.workers = Path(out) / path.stem, inputs, workers
        self.results = self.folder
        self.used = {}

    def seeded(self, job):
        return [replace(job, seed=seed) for seed in range(self.scale["seeds"])]

    def settings(self, job):
        """The job's preset and settings: its method's, under its data's, under its own."""
        data = self.scale["data"][job.data]
        domain = self.scale["domains"][data["domain"]]
        method = domain["methods"][job.method]
        base = domain["methods"].get(method.get("like"), {})
        own = [data.get("settings", {}), data.get("methods", {}).get(job.method, {})]
        settings = {"seed": job.seed}
        for layer in (base, method, *own, job.changes):
            settings |= dotted(layer)
        settings.pop("like", None)
        return settings

    def path(self, job):
        """Changes that change nothing are left out, so that experiments share their runs."""
        usual = self.settings(replace(job, changes={}))
        changed = [f"{key}={x}" for key, x in job.changes.items() if usual.get(key) != x]
        start = [f"from {job.init.method}"] if job.init else []
        name = " ".join([job.data, job.method, *start, *changed, f"seed {job.seed}"])
        return self.folder / "runs" / slug(name)

    def sources(self, data):
        names, folder = self.scale["data"][data]["sources"], self.folder / "data"
        return [part for name in names for part in recordings.sources(name, folder, self.inputs)]

    def games(self, data):
        """The Atari games of a data set, from the names of its sources."""
        return list(dict.fromkeys(Path(x).name.split("_")[0] for x in self.sources(data)))

    def episodes(self, data):
        return tf_dt.load_episodes(self.sources(data))

    def for_training(self, job):
        """An online job plays its data's games. A share of the data is another for each seed."""
        settings = self.settings(job)
        if "online.environments" not in settings:
            settings["data.sources"] = self.sources(job.data)
        elif not settings["online.environments"]:
            settings["online.environments"] = self.games(job.data)
        if "data.uniform_fraction" in settings and settings["data.uniform_fraction"] < 1:
            settings["data.seed"] = job.seed
        if job.init:
            settings["init"] = str(self.train(job.init))
        return grid.Job(self.path(job).name, settings.pop("preset"), nested(settings))

    def train(self, *jobs):
        """Finishes the jobs' runs, side by side, and returns the first."""
        runs = {self.path(job): job for job in jobs}
        waiting = [self.for_training(x) for run, x in runs.items() if not Run.at(run).is_finished]
        for name, reason in run_jobs(waiting, self.folder / "runs", self.workers).items():
            raise tf_dt.InputError(f"{name}: {reason}")
        self.used |= runs
        return next(iter(runs))

    def policy(self, job):
        return tf_dt.load_policy(self.train(job))

    def play(self, job, inference=None, **target):
        """The summary of the job's evaluation, under these `inference` settings or that target."""
        run, data = self.train(job), self.scale["data"][job.data]
        options = self.scale["domains"][data["domain"]]["play"] | data.get("play", {})
        model = Run.at(run).read_config()["model"]
        if not config_class(model).parse(model).reads_returns:
            options, target = options | {"target_return": None}, {}
        return kept_scores(str(run), (inference or {}) | target, **options).summary

    def score(self, job, **options):
        """The score in the job's one environment."""
        (game,) = self.play(job, **options)["games"].values()
        return game

    def over_seeds(self, job, **options):
        """The mean return of each training seed."""
        self.train(*self.seeded(job))
        return np.array([self.score(each, **options)["mean"] for each in self.seeded(job)])


def slug(name):
    return re.sub(r"[^\w.=%-]+", "_", name).strip("_")


def main(jobs, show, gifs=False):
    """Runs an experiment: `jobs(lab, **plan)` names its runs, and `show(lab, jobs, **plan)` plays.

    `plan` is the table of the scale's file that has the script's name.
    """
    script = Path(inspect.getfile(show))
    parser = argparse.ArgumentParser(description=show.__globals__["__doc__"])
    parser.add_argument("--scale", default="small", help="small, paper, or a file like theirs.")
    parser.add_argument("--out", default="runs/papers")
    parser.add_argument("--inputs", type=Path, help="The folder of the files that the scale names.")
    parser.add_argument("--workers", type=int, default=1, help="Runs to train at once.")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tf_dt").setLevel(logging.INFO)

    try:
        lab = Lab(**vars(arguments))
    except (OSError, ValueError) as error:
        parser.error(f"The scale {arguments.scale} cannot be read: {error}")
    lab.results = lab.folder / script.stem
    lab.results.mkdir(parents=True, exist_ok=True)
    plan = lab.scale[script.stem]
    try:
        lab.train(*(runs := jobs(lab, **plan)).values())
        show(lab, runs, **plan)
        shutil.rmtree(lab.results / "report", ignore_errors=True)
        print("Wrote", tf_dt.report(list(lab.used), lab.results / "report", gifs))
    except tf_dt.InputError as error:
        sys.exit(f"Error: {error}")
