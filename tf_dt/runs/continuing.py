"""A new run that takes up another's settings, weights and optimizer, and trains for longer."""

import contextlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.models.base import WindowModel
from tf_dt.policies.checkpoint_file import BEST, checkpoint_of, split_name, step_of
from tf_dt.policies.model_file import load_model
from tf_dt.runs.config import RunConfig
from tf_dt.runs.curves import read_curves
from tf_dt.runs.differences import differences
from tf_dt.runs.folder import FREE_ON_RESUME, Run
from tf_dt.runs.monitoring import monitored
from tf_dt.runs.plan import Plan, refuse_unused_tables
from tf_dt.runtime import storage
from tf_dt.settings import merge
from tf_dt.training.checkpoints import load_checkpoint

MAY_CHANGE = (
    *("continues", "training.", "evaluation", "augment"),
    *(f"optimizer.{key}" for key in ("learning_rate", "warmup_steps", "final_rate")),
    *(f"optimizer.{key}" for key in ("weight_decay", "clip_norm")),
)
"""The starts of the keys that may differ from the earlier run's, besides `FREE_ON_RESUME`."""

_OF_ONE_COMMAND = ("format_version", "data_fingerprint", "strategy", "tpu", "open_port")


def continued_plan(overrides: Mapping[str, Any]) -> Plan:
    """`overrides` has `continues`, which names a run or its checkpoint, and the new total steps."""
    earlier, checkpoint = _source(name := str(overrides["continues"]))
    stored = earlier.read_config()
    if stored["online"]:
        raise InputError(f"{name} learned online, from a replay of its own. Use `--init`.")
    settings = {key: x for key, x in stored.items() if key not in _OF_ONE_COMMAND}
    settings["data"] = settings["data"] | {"service": None}
    config = RunConfig.parse(settings, overrides, {"continues": name}, origin=name)
    config = _with_new_monitoring(config, settings, overrides)

    for key, (old, new) in differences([settings, config.model_dump(mode="json")]).items():
        if key not in FREE_ON_RESUME and not key.startswith(MAY_CHANGE):
            raise InputError(
                f"{name} has {key} = {old}, so it cannot continue with {new}. "
                "`--init` starts from its weights, with any settings and data."
            )
    if config.training.steps <= (done := step_of(checkpoint)):
        raise InputError(
            f"{name} has taken {done:,} steps. Give the new total, as in `--steps {2 * done}`."
        )
    like = load_model(checkpoint).data if config.init and not config.from_scratch else None
    episodes, validation = config.data.load(like)
    if not earlier.began_with(episodes):
        raise InputError(
            f"These are not the episodes that {name} learned from. `--init` takes other data."
        )
    refuse_unused_tables(config, overrides, settings, episodes)
    return Plan(config, episodes, validation, merge(settings, overrides), None, like)


def take_up(run: Run, model: WindowModel, config: RunConfig, chief: bool) -> int:
    """Gives the model the earlier run's state, and `run` its curves. Returns the steps done."""
    earlier, checkpoint = _source(str(config.continues))
    load_checkpoint(model, checkpoint)
    model.optimizer.learning_rate = config.optimizer.learning_rate  # A checkpoint has its own.
    done = int(model.optimizer.iterations.numpy())
    if chief:
        _copy_curves(earlier, run, done)
        before, best = earlier.read_config(), earlier / f"checkpoints/{BEST}"
        now = config.model_dump(mode="json")
        kind = config.training.keep_best
        same = kind == before["training"]["keep_best"] and (
            kind != "score" or before["evaluation"] == now["evaluation"]
        )
        if same and storage.exists(best) and step_of(best) <= done:
            with storage.new_file(run / f"checkpoints/{BEST}") as copy:
                copy.write_bytes(storage.read_bytes(best))
    return done


def _source(name: str) -> tuple[Run, str]:
    folder, which = split_name(storage.location(name))
    run = Run.at(folder)
    run.read_config()
    if which is None and not run.is_finished:
        raise InputError(f"{name} is unfinished. Repeat its command, or name {name}@last.")
    if which is None and not storage.children(run / "checkpoints"):
        raise InputError(f"{name} has no checkpoint left. `--init` starts from its weights.")
    return run, checkpoint_of(run.folder, which or str(run.read_config()["training"]["steps"]))


def _with_new_monitoring(
    config: RunConfig, stored: Mapping[str, Any], overrides: Mapping[str, Any]
) -> RunConfig:
    """Scores that the earlier run did not ask for get the default interval."""
    training = config.training.model_dump()
    if not stored["training"]["evaluate_every"]:
        del training["evaluate_every"]
    del training["validate_every"]
    unset = type(config.training).parse(training, overrides.get("training", {}))
    return monitored(config.model_copy(update={"training": unset}), overrides)


def _copy_curves(earlier: Run, run: Run, last_step: int) -> None:
    writer = tf.summary.create_file_writer(run / "tensorboard")
    with contextlib.closing(writer), writer.as_default():
        for tag, curve in read_curves(earlier / "tensorboard").items():
            for step, value in curve.items():
                if step <= last_step:
                    tf.summary.scalar(tag, value, step)
