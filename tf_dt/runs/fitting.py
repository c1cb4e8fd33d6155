"""A run's call of `model.fit`, with its batches and callbacks."""

from typing import Any

import keras
import tensorflow as tf

from tf_dt.errors import InputError, Stopped
from tf_dt.models.base import WindowModel
from tf_dt.models.inputs import largest_divisor
from tf_dt.runs.folder import Run
from tf_dt.runs.monitoring import MONITORING_SEED
from tf_dt.runs.plan import Plan
from tf_dt.runtime.workers import worker_of
from tf_dt.training.checkpoints import KeepBest, SaveCheckpoints
from tf_dt.training.feeding import first_rows, training_batches
from tf_dt.training.online.local_replay import LocalReplay
from tf_dt.training.online.reverb_replay import ReverbReplay
from tf_dt.training.periodic import Overlapping, Periodic, Progress
from tf_dt.training.signals import StopOnSignals
from tf_dt.training.summaries import LogMetrics, LogPictures, LogScores, LogValidation


def fit(
    model: WindowModel, plan: Plan, run: Run, start: int, strategy: tf.distribute.Strategy
) -> None:
    """Trains from the step `start` to the last."""
    config, training, chief = plan.config, plan.config.training, worker_of(strategy)[0] == 0
    intervals = training.log_every, training.checkpoint_every, training.evaluate_every
    model.steps_per_execution = largest_divisor(
        model.steps_per_execution, *intervals, start, training.steps
    )
    board = run / "tensorboard" if chief else None
    augment = None if model.augment or not model.reads_images else config.make_augmentation()

    stop = StopOnSignals(strategy)
    callbacks: list[keras.callbacks.Callback] = [Progress(training.steps), stop]
    if config.online:
        kind = ReverbReplay if config.online.replay else LocalReplay
        replay = kind(model, config.online, training.batch_size, config.seed)
        batches = replay.start(run / "experience", training.checkpoint_every, augment)
        callbacks.append(replay)
    else:
        batches = training_batches(
            plan.episodes,
            model.window_spec,
            training.batch_size,
            augment,
            strategy,
            seed=config.seed,
            start=start,
            memory_budget=config.data.memory_budget,
            service=config.data.service,
        )
    callbacks.append(LogMetrics(board, training.log_every, training.batch_size))
    callbacks += _monitors(model, plan, run, board)
    if chief:  # After those, or a run that is killed while it is scored would never be scored.
        folder = run / "checkpoints"
        callbacks.append(SaveCheckpoints(folder, training.checkpoint_every, training.keep_all))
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


def _monitors(model: WindowModel, plan: Plan, run: Run, board: str | None) -> list[Periodic]:
    """Validation, scores, and the keeper of the best checkpoint by one of them."""
    config, training = plan.config, plan.config.training
    monitors: dict[str, Any] = {}
    if plan.validation:
        # Drawn once and kept, so that its episodes take no part of the budget during training.
        windows = plan.validation.windows(
            model.window_spec,
            training.batch_size,
            seed=config.data.seed,
            memory_budget=config.data.memory_budget,
        )
        drawn = next(iter(windows.batch(training.validation_batches)))
        monitors["validation"] = LogValidation(
            board, training.validate_every, tf.data.Dataset.from_tensor_slices(drawn)
        )
    if board and training.evaluate_every:
        options = config.evaluation.options if config.evaluation else {}
        options |= {"episodes": training.evaluation_episodes, "seed": MONITORING_SEED}
        monitors["score"] = LogScores(board, every=training.evaluate_every, **options)
    if board and training.keep_best:
        judge = monitors[training.keep_best]
        monitors["best"] = KeepBest(run / "checkpoints", judge.every, lambda: judge.merit)
    for monitor in monitors.values():
        monitor.last_step = training.steps
    return list(monitors.values())
