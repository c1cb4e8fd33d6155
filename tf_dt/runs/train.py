"""From a preset and data to a finished run."""

import contextlib
import dataclasses
import logging
import math
import random
import zlib
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any, NamedTuple

import tensorflow as tf

from tf_dt.data.audit import audit
from tf_dt.data.pipeline.windows import raising_input_errors
from tf_dt.errors import InputError
from tf_dt.models import registry
from tf_dt.models.base import WindowModel
from tf_dt.models.presets import naming
from tf_dt.models.unused import refuse_unused
from tf_dt.runs.config import BY_DATA, FINE_TUNE, Inputs, requested_settings
from tf_dt.runs.continuing import continued_plan, take_up
from tf_dt.runs.data_settings import data_table
from tf_dt.runs.estimating import estimate_after_training
from tf_dt.runs.fitting import fit
from tf_dt.runs.folder import Run
from tf_dt.runs.logged_returns import write_logged_returns
from tf_dt.runs.monitoring import EvaluationSettings
from tf_dt.runs.plan import Plan, make_plan
from tf_dt.runtime.hardware import refuse_beyond_memory
from tf_dt.runtime.workers import from_each_worker, worker_of
from tf_dt.settings import merge
from tf_dt.training.checkpoints import restore_checkpoint
from tf_dt.training.strategy import describe_devices, get_strategy, noticing_lost_workers
from tf_dt.training.summaries import (
    write_settings,
)

SMALLER_STEPS = "Raise training.accumulation, which keeps the batch and the result."

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    """A run that has passed every check, and of which nothing is written yet."""

    plan: Plan
    model: WindowModel
    strategy: tf.distribute.Strategy


@noticing_lost_workers()
def train(
    preset: str | PathLike[str] | None,
    out: str | PathLike[str],
    /,
    model_class: type[WindowModel] | None = None,
    **settings: Any,
) -> WindowModel:
    """What `tf-dt train` does: trains into the run folder `out`, or resumes it, and exports.

    Args:
        preset: A preset's name, a TOML file that names one, or `fine_tune` with `init=RUN`.
            None is the default preset, or `bc` for data without rewards.
        model_class: Your own class, in place of the preset's.
        settings: Overrides by table, such as `data={"sources": [...]}, training={"steps": 500}`.
            `data`, or any of its `sources`, may be `Episodes` or what `load_episodes` takes.
            With `continues=RUN`, the preset is None and all settings default to that run's.

    Raises:
        Stopped: After Ctrl-C or SIGTERM, once a checkpoint is saved. It is a `KeyboardInterrupt`.
    """
    run = Run.at(out)
    run.refuse_overwriting()
    own_class = {"model": naming(model_class)} if model_class else {}
    prepared = prepare(preset, merge(settings, own_class), run.unfinished_config())
    plan, model, strategy = prepared
    config, chief = plan.config, worker_of(strategy)[0] == 0
    log.info("%s", "\n".join(describe(prepared)))
    warn_of_data(prepared)
    with run.claim(config, plan.episodes) if chief else contextlib.nullcontext():
        start = restore_checkpoint(model, run / "checkpoints")
        _check_workers_agree(strategy, plan, start)
        if chief:
            run.rewind(start)
        if chief and not start:
            write_settings(run / "tensorboard", config.model_dump(mode="json"))
        if chief and not config.online:
            write_logged_returns(run.folder, plan.episodes)
        if config.continues and not start:
            start = take_up(run, model, config, chief)
        if start:
            log.info("Resuming from step %s", f"{start:,}")
        if start < config.training.steps:
            with raising_input_errors(), _explaining_exhaustion():
                fit(model, plan, run, start, strategy)
        run.finish(model, chief)
    if chief and config.evaluation:
        log.info("%s", run.evaluate(**config.evaluation.options))
    elif chief and config.training.estimate and not (model.data.has_environment or config.online):
        estimate_after_training(run, plan, worker_of(strategy)[1])
    return model


def prepare(
    preset: str | PathLike[str] | None,
    settings: Mapping[str, Any],
    resumed: Mapping[str, Any] | None = None,
) -> Prepared:
    """Loads the data, and builds and compiles the model. `resumed` is the run's config so far."""
    if "data" in settings:
        settings = {**settings, "data": data_table(settings["data"])}
    usual = FINE_TUNE if settings.get("init") else BY_DATA
    if continues := settings.get("continues"):
        if preset is not None:
            raise InputError(f"A continued run has the preset of {continues}. Leave out {preset}.")
        requested = {"preset": "", **settings, "continues": str(continues)}
    else:
        requested = requested_settings(preset or usual, settings)
    devices = Inputs.parse(requested, origin=str(preset or continues or "train"))
    strategy = get_strategy(devices.strategy, tpu=devices.tpu, open_port=devices.open_port)
    if continues:
        plan = continued_plan({**settings, "continues": str(continues)})
    else:
        plan = make_plan(requested, str(preset or usual), resumed)
    if plan.config.online and worker_of(strategy)[1] > 1:
        raise InputError("Online training has one learner. Give it actors on other machines.")

    model = _compiled_model(plan, strategy)
    if not (resumed or continues):
        refuse_unused(model, requested.get("model", {}), plan.defaults["model"])
    if plan.pretrained:
        plan.pretrained.transfer_to(model)
    if plan.config.evaluation or plan.config.training.evaluate_every:
        evaluation = plan.config.evaluation or EvaluationSettings()
        if evaluation.target_return is not None and not model.config.reads_returns:
            raise InputError(
                f"The setting evaluation.target_return would do nothing: {plan.config.preset} is "
                "not conditioned on a return."
            )
        evaluation.check(model.data)
    return Prepared(plan, model, strategy)


def _compiled_model(plan: Plan, strategy: tf.distribute.Strategy) -> WindowModel:
    config, training = plan.config, plan.config.training
    with strategy.scope(), _seeding_layers(config.seed):
        model = registry.build_model(config.model, plan.episodes, plan.like)
        if config.online:  # Its actors will try the actions that a few random episodes did not.
            model.data = dataclasses.replace(model.data, logged_actions={})
        if config.evaluation:
            model.data = dataclasses.replace(model.data, scored_in=config.evaluation.environments)
        on_device = config.augment and config.augment.on_device and model.reads_images
        model.compile(
            config.make_optimizer(),
            accumulation=training.accumulation,
            augment=config.make_augmentation() if on_device else None,
            steps_per_execution=training.steps_per_execution,
        )
    rows = training.batch_size // (training.accumulation * worker_of(strategy)[1])
    refuse_beyond_memory(rows * model.least_bytes_for_a_window(), "One step", SMALLER_STEPS)
    return model


@contextlib.contextmanager
def _seeding_layers(seed: int) -> Iterator[None]:
    """Keras seeds new layers from Python's generator, which is left as the caller had it."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _check_workers_agree(strategy: tf.distribute.Strategy, plan: Plan, start: int) -> None:
    settings = plan.config.model_dump_json(exclude={"data": {"sources"}, "init": True})
    checksum = zlib.crc32((settings + plan.episodes.fingerprint).encode())
    if len(set(from_each_worker(strategy, checksum))) > 1:
        raise InputError(
            "The workers differ in their settings or data. Give each the same command."
        )
    if len(set(steps := from_each_worker(strategy, start))) > 1:
        raise InputError(
            f"The workers found checkpoints of the steps {steps.tolist()}. "
            "The run folder must be one that all of them can read."
        )


def describe(prepared: Prepared) -> list[str]:
    """The model's size, its data, and where it runs."""
    (config, episodes, *_), model, strategy = prepared
    source = f"rollouts in {', '.join(episodes.task_names)}" if config.online else repr(episodes)
    if (share := config.data.uniform_fraction) < 1:
        source += f", which is data.uniform_fraction = {share:g} of the data"
    size = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    return [
        f"Training {config.preset}, {size:,} parameters, on {source}",
        f"Running on {describe_devices(strategy)}, in {model.dtype_policy.name}",
    ]


def warn_of_data(prepared: Prepared) -> None:
    (config, episodes, *_), model, _ = prepared
    if config.online:
        return
    found = audit(episodes).summary
    unused = [f"These keys of the data are not used: {', '.join(found['unused'])}"]
    for finding in found["suspicious"] + unused * bool(found["unused"]):
        log.warning("Check the data: %s", finding)
    for sentence in model.describe_fit(episodes):
        log.warning("%s", sentence)


@contextlib.contextmanager
def _explaining_exhaustion() -> Iterator[None]:
    """TensorFlow has one error for a full disk and for a full device."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        full_disk = "No space left" in error.message
        raise InputError(
            "The disk is full. Earlier checkpoints are intact."
            if full_disk
            else f"The step does not fit in memory. {SMALLER_STEPS} "
            f"({error.message.strip().splitlines()[-1]})"
        ) from error
