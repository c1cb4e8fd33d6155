import importlib

import joblib
import pytest

from tests.builders import tiny_sizes
from tf_dt.models.base import WindowModel
from tf_dt.settings import merge


@pytest.fixture(scope="module")
def shrunk():
    """Whatever is asked for, models are tiny, and training and rollouts last a few steps."""

    def wrap(target, wrapper):
        module, name = target.rsplit(".", 1)
        owner = (
            WindowModel if module == "WindowModel" else importlib.import_module(f"tf_dt.{module}")
        )
        original = getattr(owner, name)
        patch.setattr(owner, name, lambda *args, **named: wrapper(original, *args, **named))

    def build_model(original, config, *arguments):
        settings = config.model_dump()
        return original(config.parse(settings, tiny_sizes(settings)), *arguments)

    def make_plan(original, requested, *args):
        small = {"training": {"steps": 2, "batch_size": 2}}
        if "online" in requested:
            small["online"] = {"warmup": 20, "copies": 1, "max_steps": 10}
        return original(merge(requested, small), *args)

    def continued_plan(original, overrides):
        return original(merge(overrides, {"training": {"steps": 4}}))

    def one_run(original, *args):
        return [original(*args)[0][:1]]

    def read_recipe(original, path):
        recipe = original(path)
        for entry in recipe["play"]:
            entry |= {"episodes": 4, "max_steps": 30, "epsilon": entry.get("epsilon", [0])[:4]}
        return recipe

    def record(original, actor, environment, episodes, *args, **protocol):
        most = 300 if "KeyToDoor" in str(environment) else 6  # It takes that many to see a win.
        return original(actor, environment, min(episodes, most), *args, **protocol)

    def fit(original, *args, **options):
        return original(*args, **options | {"epochs": 1, "steps_per_epoch": 2})

    importlib.import_module("tf_dt.runs.train")
    with pytest.MonkeyPatch.context() as patch, joblib.parallel_config("sequential"):
        wrap("models.registry.build_model", build_model)
        wrap("runs.train.make_plan", make_plan)
        wrap("runs.train.continued_plan", continued_plan)
        wrap("runs.studies.study.expand", one_run)
        wrap("evaluation.collect.read_toml", read_recipe)
        wrap("evaluation.collect.record", record)
        wrap("WindowModel.fit", fit)
        wrap(
            "WindowModel.compile",
            lambda original, *a, **k: original(*a, **k | {"run_eagerly": True}),
        )
        patch.setattr("tf_dt.envs.atari.emulator.MAX_STEPS", 20)
        patch.setattr("tf_dt.evaluation.estimates.networks.UPDATES", 2)
        yield
