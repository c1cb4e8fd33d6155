"""From a preset and data to a finished run."""

import contextlib
import logging
import zlib
from collections.abc import Iterator
from os import PathLike
from typing import Any

import keras
import tensorflow as tf

from tf_dt.data.episodes import Episodes
from tf_dt.data.windows import raising_input_errors
from tf_dt.errors import InputError, Stopped
from tf_dt.models.base import WindowModel
from tf_dt.models.inputs import largest_divisor
from tf_dt.models.presets import build_model
from tf_dt.models.supervised import SupervisedModel
from tf_dt.runs.config import Inputs, requested_settings
from tf_dt.runs.folder import Run
from tf_dt.runs.plan import Plan, make_plan
from tf_dt.training.checkpoints import SaveCheckpoints, restore_checkpoint
from tf_dt.training.online.local_replay import LocalReplay
from tf_dt.training.online.reverb_replay import ReverbReplay
from tf_dt.training.optimizers import make_optimizer
from tf_dt.training.periodic import Progress
from tf_dt.training.signals import StopOnSignals
from tf_dt.training.strategy import from_each_worker, get_strategy, noticing_lost_workers, worker_of
from tf_dt.training.summaries import LogMetrics, LogPictures, LogScores, LogValidation

log = logging.getLogger(__name__)


@noticing_lost_workers()
def train(preset: str | PathLike[str], out: str | PathLike[str], /, **settings: Any) -> WindowModel:
    """What `tf-dt train` does: trains into the run folder `out`, or resumes it, and exports.

    Args:
        preset: A preset's name, a TOML file that names one, or `fine_tune` with `init=RUN`.
        settings: Overrides by table, such as `data={"sources": [...]}, training={"steps": 500}`.

    Raises:
        Stopped: After Ctrl-C or SIGTERM, once a checkpoint is saved. It is a `KeyboardInterrupt`.
    """
    run = Run.at(out)
    run.refuse_overwriting()
    requested = requested_settings(preset, settings)
    strategy = get_strategy(Inputs.parse(requested, origin=str(preset)).strategy)
    worker = worker_of(strategy)
    plan = make_plan(requested, str(preset), run.unfinished_config())
    config, episodes, chief = plan.config, plan.episodes, worker[0] == 0
    if config.online and worker[1] > 1:
        raise InputError("Online training has one learner. Give it actors on other machines.")

    model = _compiled_model(plan, strategy)
    _announce(plan, model)
    fingerprint = "" if config.online else episodes.fingerprint
    with run.claim(config, fingerprint) if chief else contextlib.nullcontext():
        start = restore_checkpoint(model, run / "checkpoints")
        _check_workers_agree(strategy, plan, start)
        if start:
            log.info("Resuming from step %s", f"{start:,}")
        elif config.init and not config.from_scratch:
            model.start_from(Run.at(config.init).load_model())
        if start < config.training.steps:
            with raising_input_errors(), _explaining_exhaustion():
                _fit(model, plan, run, start, strategy)
        run.finish(model, chief)
    return model


def _compiled_model(plan: Plan, strategy: tf.distribute.Strategy) -> WindowModel:
    config, training = plan.config, plan.config.training
    keras.utils.set_random_seed(config.seed)
    with strategy.scope():
        model = build_model(config.model, plan.episodes)
        model.compile(
            make_optimizer(training.steps, **config.optimizer.model_dump()),
            accumulation=training.accumulation,
            steps_per_execution=training.steps_per_execution,
        )
    return model


def _fit(
    model: WindowModel, plan: Plan, run: Run, start: int, strategy: tf.distribute.Strategy
) -> None:
    worker = worker_of(strategy)
    config, training, chief = plan.config, plan.config.training, worker[0] == 0
    intervals = training.log_every, training.checkpoint_every, training.evaluate_every
    model.steps_per_execution = largest_divisor(
        model.steps_per_execution, *intervals, start, training.steps
    )
    board = run / "tensorboard" if chief else None

    def windows(episodes: Episodes, **options: Any) -> tf.data.Dataset:
        options |= {"seed": config.seed, "memory_budget": config.data.memory_budget}
        return episodes.windows(model.window_spec, training.batch_size, **options)

    stop = StopOnSignals(strategy)
    callbacks = [Progress(training.steps), stop]
    if config.online:
        kind = ReverbReplay if config.online.replay else LocalReplay
        replay = kind(model, config.online, training.batch_size, config.seed)
        batches = replay.start(run / "experience", training.checkpoint_every, config.augment)
        callbacks.append(replay)
    else:
        batches = windows(plan.episodes, augment=config.augment, start=start, worker=worker)
    if chief:
        callbacks.append(SaveCheckpoints(run / "checkpoints", training.checkpoint_every))
    callbacks.append(LogMetrics(board, training.log_every, training.batch_size))
    if plan.validation:
        # Drawn once and kept, so that its episodes take no part of the budget during training.
        drawn = next(iter(windows(plan.validation).batch(training.validation_batches)))
        every = training.log_every * max(1, training.checkpoint_every // training.log_every)
        callbacks.append(LogValidation(board, every, tf.data.Dataset.from_tensor_slices(drawn)))
    if board and training.evaluate_every:
        callbacks.append(
            LogScores(board, every=training.evaluate_every, episodes=training.evaluation_episodes)
        )
    if board and model.encoders()[0].image_keys and not config.online:
        callbacks.append(LogPictures(board, next(iter(batches)), training.checkpoint_every))

    with stop:
        model.fit(batches, steps_per_epoch=training.steps - start, callbacks=callbacks, verbose=0)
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


def _announce(plan: Plan, model: WindowModel) -> None:
    config, episodes = plan.config, plan.episodes
    source = f"play in {', '.join(episodes.task_names)}" if config.online else repr(episodes)
    if (share := config.data.uniform_fraction) < 1:
        source += f", which is data.uniform_fraction = {share:g} of the data"
    size = sum(weight.numpy().size for weight in model.trainable_weights)
    log.info("Training %s, %s parameters, on %s", config.preset, f"{size:,}", source)
    if isinstance(model, SupervisedModel) and (bounds := model.clamped_range()):
        returns = episodes.returns(model.clips_rewards)
        if outside := int((returns != returns.clip(*bounds)).sum()):
            log.info(
                "%d of %d episodes have a return outside %d to %d, which is clamped. TensorBoard's "
                "train/returns_clamped has the share of steps.",
                outside, len(returns), *bounds,
            )  # fmt: skip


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
            else "The step does not fit in memory. Raise training.accumulation, which keeps the "
            f"batch and the result. ({error.message.strip().splitlines()[-1]})"
        ) from error
