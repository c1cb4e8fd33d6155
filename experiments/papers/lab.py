"""What the experiments share: their command line, and runs and scores that are made only once."""

import argparse
import functools
import inspect
import json
import logging
import re
import shutil
import sys
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

import keras
import numpy as np
import recordings

import tf_dt
from tf_dt.policies.model_file import load_model
from tf_dt.runtime import storage
from tf_dt.settings import dotted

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

    def __init__(self, scale, out, inputs=None):
        path = Path(scale) if str(scale).endswith(".toml") else SCALES / f"{scale}.toml"
        self.scale = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        self.folder, self.inputs = Path(out) / path.stem, inputs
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

    def arguments(self, job):
        """The preset and settings for `tf_dt.train`. An online job plays its data's games."""
        settings = self.settings(job)
        if "online.environments" not in settings:
            settings["data.sources"] = self.sources(job.data)
        elif not settings["online.environments"]:
            settings["online.environments"] = self.games(job.data)
        return settings.pop("preset"), nested(settings)

    def train(self, job):
        """The job's finished run. An unfinished one resumes."""
        run = self.path(job)
        if not (run / "policy").exists():
            init = {"init": str(self.train(job.init))} if job.init else {}
            preset, settings = self.arguments(job)
            tf_dt.train(preset, run, **settings, **init)
            keras.backend.clear_session()
        self.used[run] = True
        return run

    def policy(self, job):
        return _policy(self.train(job))

    def options(self, job):
        """What `evaluate` is given for this job."""
        data = self.scale["data"][job.data]
        return self.scale["domains"][data["domain"]]["play"] | data.get("play", {})

    def play(self, job, inference=None, **options):
        """What `scores.json` holds for the job, under these `inference` settings and options."""
        run, inference = self.train(job), inference or {}
        variant = [f"{key}={x}" for key, x in (inference | options).items()]
        stored = run / f"{slug(' '.join(['scores', *variant]))}.json"
        if not stored.exists():
            policy, options = _policy(run, **inference), self.options(job) | options
            if not policy.card.reads_returns:
                options.pop("target_return", None)
            summary = tf_dt.evaluate(policy, **options).summary
            storage.write_text(str(stored), json.dumps(summary, indent=2))
        return json.loads(stored.read_text())

    def score(self, job, **options):
        """The score in the job's one environment."""
        (game,) = self.play(job, **options)["games"].values()
        return game

    def over_seeds(self, job, **options):
        """The mean return of each training seed."""
        return np.array([self.score(each, **options)["mean"] for each in self.seeded(job)])


@functools.lru_cache(maxsize=1)
def _policy(run, **inference):
    return tf_dt.make_policy(load_model(run), **inference) if inference else tf_dt.load_policy(run)


def nested(settings):
    tables = {}
    for key, value in settings.items():
        *path, last = key.split(".")
        functools.reduce(lambda table, name: table.setdefault(name, {}), path, tables)[last] = value
    return tables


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
        show(lab, jobs(lab, **plan), **plan)
        shutil.rmtree(lab.results / "report", ignore_errors=True)
        print("Wrote", tf_dt.report(list(lab.used), lab.results / "report", gifs))
    except tf_dt.InputError as error:
        sys.exit(f"Error: {error}")
