"""From a preset and data to a finished run."""

import contextlib
import dataclasses
import logging
import math
import random
import zlib
from collections.abc import Iterator
from os import PathLike
from typing import Any

import tensorflow as tf

from tf_dt.data.audit import audit
from tf_dt.data.pipeline.windows import raising_input_errors
from tf_dt.errors import InputError, Stopped
from tf_dt.models import registry
from tf_dt.models.base import WindowModel
from tf_dt.models.inputs import largest_divisor
from tf_dt.models.presets import naming
from tf_dt.models.unused import refuse_unused
from tf_dt.runs.config import Inputs, requested_settings
from tf_dt.runs.folder import Run
from tf_dt.runs.plan import Plan, make_plan
from tf_dt.runtime.hardware import refuse_beyond_memory
from tf_dt.runtime.workers import from_each_worker, worker_of
from tf_dt.settings import merge
from tf_dt.training.checkpoints import SaveCheckpoints, restore_checkpoint
from tf_dt.training.feeding import first_rows, training_batches
from tf_dt.training.online.local_replay import LocalReplay
from tf_dt.training.online.reverb_replay import ReverbReplay
from tf_dt.training.periodic import Overlapping, Progress
from tf_dt.training.signals import StopOnSignals
from tf_dt.training.strategy import describe_devices, get_strategy, noticing_lost_workers
from tf_dt.training.summaries import LogMetrics, LogPictures, LogScores, LogValidation

SMALLER_STEPS = "Raise training.accumulation, which keeps the batch and the result."

log = logging.getLogger(__name__)


@noticing_lost_workers()
def train(
    preset: str | PathLike[str],
    out: str | PathLike[str],
    /,
    model_class: type[WindowModel] | None = None,
    **settings: Any,
) -> WindowModel:
    """What `tf-dt train` does: trains into the run folder `out`, or resumes it, and exports.

    Args:
        preset: A preset's name, a TOML file that names one, or `fine_tune` with `init=RUN`.
        model_class: Your own class, in place of the preset's.
        settings: Overrides by table, such as `data={"sources": [...]}, training={"steps": 500}`.

    Raises:
        Stopped: After Ctrl-C or SIGTERM, once a checkpoint is saved. It is a `KeyboardInterrupt`.
    """
    run = Run.at(out)
    run.refuse_overwriting()
    own_class = {"model": naming(model_class)} if model_class else {}
    requested, resumed = (
        requested_settings(preset, merge(settings, own_class)),
        run.unfinished_config(),
    )
    inputs = Inputs.parse(requested, origin=str(preset))
    strategy = get_strategy(inputs.strategy, tpu=inputs.tpu, open_port=inputs.open_port)
    worker, workers = worker_of(strategy)
    plan = make_plan(requested, str(preset), resumed)
    config, chief = plan.config, worker == 0
    if config.online and workers > 1:
        raise InputError("Online training has one learner. Give it actors on other machines.")

    model = _compiled_model(plan, strategy)
    if not resumed:
        refuse_unused(model, requested.get("model", {}), plan.defaults["model"])
    if plan.pretrained:
        plan.pretrained.transfer_to(model)
    _announce(plan, model, strategy)
    with run.claim(config, plan.episodes) if chief else contextlib.nullcontext():
        start = restore_checkpoint(model, run / "checkpoints")
        _check_workers_agree(strategy, plan, start)
        if chief:
            run.rewind(start)
        if start:
            log.info("Resuming from step %s", f"{start:,}")
        if start < config.training.steps:
            with raising_input_errors(), _explaining_exhaustion():
                _fit(model, plan, run, start, strategy)
        run.finish(model, chief)
    return model


def _compiled_model(plan: Plan, strategy: tf.distribute.Strategy) -> WindowModel:
    config, training = plan.config, plan.config.training
    with strategy.scope(), _seeding_layers(config.seed):
        model = registry.build_model(config.model, plan.episodes)
        if config.online:  # Its actors will try the actions that a few random episodes did not.
            model.data = dataclasses.replace(model.data, logged_actions={})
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


def _fit(
    model: WindowModel, plan: Plan, run: Run, start: int, strategy: tf.distribute.Strategy
) -> None:
    config, training, chief = plan.config, plan.config.training, worker_of(strategy)[0] == 0
    intervals = training.log_every, training.checkpoint_every, training.evaluate_every
    model.steps_per_execution = largest_divisor(
        model.steps_per_execution, *intervals, start, training.steps
    )
    board = run / "tensorboard" if chief else None
    augment = None if model.augment or not model.reads_images else config.make_augmentation()
    sampling: dict[str, Any] = {"seed": config.seed, "memory_budget": config.data.memory_budget}
    shape = model.window_spec, training.batch_size

    stop = StopOnSignals(strategy)
    callbacks = [Progress(training.steps), stop]
    if config.online:
        kind = ReverbReplay if config.online.replay else LocalReplay
        replay = kind(model, config.online, training.batch_size, config.seed)
        batches = replay.start(run / "experience", training.checkpoint_every, augment)
        callbacks.append(replay)
    else:
        batches = training_batches(
            plan.episodes,
            *shape,
            augment,
            strategy,
            start=start,
            service=config.data.service,
            **sampling,
        )
    if chief:
        callbacks.append(SaveCheckpoints(run / "checkpoints", training.checkpoint_every))
    callbacks.append(LogMetrics(board, training.log_every, training.batch_size))
    if plan.validation:
        # Drawn once and kept, so that its episodes take no part of the budget during training.
        drawn = next(
            iter(plan.validation.windows(*shape, **sampling).batch(training.validation_batches))
        )
        every = training.log_every * max(1, training.checkpoint_every // training.log_every)
        callbacks.append(LogValidation(board, every, tf.data.Dataset.from_tensor_slices(drawn)))
    if board and training.evaluate_every:
        callbacks.append(
            LogScores(board, every=training.evaluate_every, episodes=training.evaluation_episodes)
        )
    if board and model.reads_images and not config.online:
        callbacks.append(LogPictures(board, first_rows(batches), training.checkpoint_every))

    with stop:
        steps, overlapping = training.steps - start, Overlapping(callbacks, model)
        model.fit(batches, steps_per_epoch=steps, callbacks=overlapping, verbose=0)
    if (done := int(model.optimizer.iterations.numpy())) < training.steps:
        if stop.received:
            raise Stopped(done, stop.received)
        raise InputError(f"The replay sent nothing more after step {done:,}. Are its actors alive?")
    if config.online:
        replay.finish()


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


def _announce(plan: Plan, model: WindowModel, strategy: tf.distribute.Strategy) -> None:
    config, episodes = plan.config, plan.episodes
    source = f"rollouts in {', '.join(episodes.task_names)}" if config.online else repr(episodes)
    if (share := config.data.uniform_fraction) < 1:
        source += f", which is data.uniform_fraction = {share:g} of the data"
    size = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    log.info("Training %s, %s parameters, on %s", config.preset, f"{size:,}", source)
    log.info("Running on %s, in %s", describe_devices(strategy), model.dtype_policy.name)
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
