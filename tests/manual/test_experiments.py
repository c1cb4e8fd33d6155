"""The papers' experiments: every command at a tiny size, and every paper-scale config."""

import importlib
import runpy
import sys
import tomllib

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.batches import batches
from tests.builders import random_episodes
from tests.manual.pages import ROOT, commands
from tf_dt.models.registry import build_model
from tf_dt.runs.config import requested_settings
from tf_dt.runs.folder import Run
from tf_dt.runs.plan import make_plan

pytestmark = pytest.mark.slow

FOLDER = ROOT / "experiments/papers"
COMMANDS = [x[1:] for x in commands(ROOT / "docs/results.md") if "experiments/papers/" in x[1]]
SCRIPTS = [(ROOT / script).stem for script, *_ in COMMANDS]
FEWER = """
offline_rl.data = ["Hopper"]
percent_bc = { data = ["Hopper"], percents = [10, 100] }
target_return = { data = ["Hopper"], points = 2 }
context_length.contexts = { Recall = [2], Hopper = [5] }
key_to_door = { data = ["Key-to-Door 10K"], methods = ["DT"] }
multi_game.methods = ["DT"]
model_size = { methods = ["DT"], shares_of_steps = [1.0] }
expert_data.methods = ["DT"]
fine_tuning.methods = ["DT"]
augmentation = { kappas = [0], augmentations = { None = false } }
"""
MOST_TO_STEP = 15_000_000
"""Parameters. A larger model is checked by the shapes of its outputs."""


@pytest.fixture
def lab(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("lab")


def test_the_manual_has_every_experiments_command():
    scripts = {path.stem for path in FOLDER.glob("*.py") if "main(jobs" in path.read_text()}
    assert set(SCRIPTS) == scripts - {"lab"} and len(SCRIPTS) == 13


@pytest.mark.filterwarnings("ignore:The target return", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "wanted", [["percent_bc"], pytest.param(SCRIPTS, marks=pytest.mark.release)], ids=["one", "all"]
)
def test_each_gives_its_table_and_report_and_then_repeats_nothing(
    wanted, lab, shrunk, shared, tmp_path, monkeypatch
):
    class SmallerLab(lab.Lab):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.scale["seeds"] = 1
            for script, plan in tomllib.loads(FEWER).items():
                self.scale[script] |= plan
            for domain in self.scale["domains"].values():
                domain["play"] |= {"episodes": 2, "max_steps": 5}

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(ROOT / script), run_name="__main__")

    monkeypatch.setattr(lab, "Lab", SmallerLab)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inputs").symlink_to(shared / "data")
    command_of = dict(zip(SCRIPTS, COMMANDS, strict=True))
    for name in wanted:
        run(*command_of[name])
        results = tmp_path / "runs/papers/small" / name
        assert len((results / "table.csv").read_text().splitlines()) > 1
        assert (results / "report/index.html").exists()
    for name in ("studies.workers.train", "scoring.evaluate"):
        monkeypatch.setattr(f"tf_dt.runs.{name}", lambda *_, **__: pytest.fail("Repeated"))
    run(*command_of[wanted[0]])


@pytest.fixture
def paper_plans(lab, tmp_path):
    """Each job with its plan. Small data of each domain's kind stands in for the papers'."""
    paper = lab.Lab("paper", tmp_path)
    kinds = {"gym": "continuous", "reacher": "continuous", "grid": "discrete"}
    for kind in ("continuous", "discrete", "atari"):
        tf_dt.write_rlds(random_episodes(kind), tmp_path / kind)

    def plan_of(job):
        domain = paper.scale["data"][job.data]["domain"]
        settings = paper.settings(job)
        if "online.environments" in settings:
            settings["online.environments"] = ["Breakout"]
        else:
            settings["data.sources"] = [str(tmp_path / kinds.get(domain, "atari"))]
            settings.pop("data.tasks", None)
        if job.init:
            start = tmp_path / lab.slug(job.init.method)
            start.mkdir(exist_ok=True)
            with Run.at(start).claim(*plan_of(job.init)[:2]):
                settings |= {"init": str(start), "from_scratch": True}  # It has no weights.
        key = repr(settings)
        if key not in plans:
            preset = settings.pop("preset")
            plans[key] = make_plan(requested_settings(preset, lab.nested(settings)), preset)
        return plans[key]

    plans = {}
    return [
        (job, plan_of(job))
        for name in SCRIPTS
        for job in importlib.import_module(name).jobs(paper, **paper.scale[name]).values()
    ]


def test_paper_scale_configs_are_valid_and_single_games_get_five_passes(paper_plans):
    passes = {
        (job.data, round(plan.config.training.steps * plan.config.training.batch_size / 500_000, 1))
        for job, plan in paper_plans
        if plan.config.preset in ("dt_atari", "bc_atari")
    }
    assert passes == {(game, 5.0) for game in ("Breakout", "Pong", "Qbert", "Seaquest")}


@pytest.mark.release
def test_every_paper_scale_model_takes_a_step(paper_plans):
    models = {(x.config.model.model_dump_json(), repr(x.episodes.spec)): x for _, x in paper_plans}
    assert len(models) > 30
    for config, episodes, *_ in models.values():
        model = build_model(config.model, episodes)
        window = next(batches(episodes, model.window_spec, 2))
        if sum(np.prod(weight.shape) for weight in model.trainable_weights) > MOST_TO_STEP:
            outputs = tf.function(model, autograph=False).get_concrete_function(window)
            shapes = {
                x.shape[-1] for key, x in outputs.structured_outputs.items() if "action" in key
            }
            assert 18 in shapes
        else:
            optimizer = tf_dt.make_optimizer(config.training.steps, **config.optimizer.model_dump())
            model.compile(optimizer, run_eagerly=True)
            assert np.isfinite(model.train_on_batch(window, return_dict=True)["loss"])
        keras.backend.clear_session()
