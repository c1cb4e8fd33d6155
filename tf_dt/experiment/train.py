"""From a preset and data to a finished run."""

import functools
import logging
from os import PathLike
from typing import Any

import keras
import tensorflow as tf

from tf_dt.data.episodes import Episodes
from tf_dt.data.windows import raising_input_errors
from tf_dt.errors import InputError
from tf_dt.experiment.config import Inputs, RunConfig, requested_settings
from tf_dt.experiment.runs import Run
from tf_dt.models.presets import build_model, preset_for
from tf_dt.models.sequence import SequenceModel
from tf_dt.settings import merge
from tf_dt.training.checkpoints import SaveCheckpoints, restore_checkpoint
from tf_dt.training.optimizers import make_optimizer
from tf_dt.training.periodic import Progress
from tf_dt.training.strategy import get_strategy
from tf_dt.training.summaries import LogMetrics, LogPictures, LogScores, LogValidation

log = logging.getLogger(__name__)


def train(
    preset: str | PathLike[str], out: str | PathLike[str], /, **settings: Any
) -> SequenceModel:
    """What `tf-dt train` does: trains into the run folder `out`, or resumes it, and exports.

    Args:
        preset: A preset's name, or a TOML file that names one.
        settings: Overrides by table, such as `data={"sources": [...]}, training={"steps": 500}`.
    """
    run = Run.at(out)
    run.refuse_overwriting()
    requested = requested_settings(preset, settings)
    inputs = Inputs.parse(requested, origin=str(preset))
    if inputs.init:  # What its weights were trained under must not be taken from the new data.
        trained = Run.at(inputs.init).read_config()["model"]
        kept = {key: trained[key] for key in ("context", "timesteps", "return_scale")}
        requested = merge({"model": kept}, requested)
    episodes, validation = inputs.data.load(inputs.seed)
    config = RunConfig.parse(preset_for(inputs.preset, episodes, requested), origin=str(preset))
    training = config.training

    keras.utils.set_random_seed(config.seed)
    with get_strategy().scope():
        model = build_model(config.model, episodes)
        model.compile(make_optimizer(training.steps, **config.optimizer.model_dump()))
    log.info(
        "Training %s, %s parameters, on %r", config.preset, f"{model.count_params():,}", episodes
    )
    _report_clamping(model, episodes)

    with run.claim(config.model_dump(mode="json") | {"data_fingerprint": episodes.fingerprint}):
        start = restore_checkpoint(model, run.checkpoints)
        if start:
            log.info("Resuming from step %s", f"{start:,}")
        elif config.init:
            _start_from(Run.at(config.init), model)
        if start < training.steps:
            with raising_input_errors():
                _fit(model, config, episodes, validation, run, start)
        run.finish(model)
    return model


def _fit(
    model: SequenceModel,
    config: RunConfig,
    episodes: Episodes,
    validation: Episodes | None,
    run: Run,
    start: int,
) -> None:
    training, board = config.training, run.tensorboard
    windows = functools.partial(
        Episodes.windows,
        spec=model.window_spec,
        batch_size=training.batch_size,
        seed=config.seed,
        memory_budget=config.data.memory_budget,
    )
    callbacks = [
        Progress(training.steps),
        SaveCheckpoints(run.checkpoints, training.checkpoint_every),
        LogMetrics(board, training.log_every, training.batch_size),
    ]
    if validation:
        # Drawn once and kept, so that its episodes take no part of the budget during training.
        drawn = next(iter(windows(validation).batch(training.validation_batches)))
        every = training.log_every * max(1, training.checkpoint_every // training.log_every)
        callbacks.append(LogValidation(board, every, tf.data.Dataset.from_tensor_slices(drawn)))
    if training.evaluate_every:
        callbacks.append(
            LogScores(board, every=training.evaluate_every, episodes=training.evaluation_episodes)
        )
    batches = windows(episodes, augment=config.augment, start=start)
    if model.observation_tokens.image_keys:
        callbacks.append(LogPictures(board, next(iter(batches)), training.checkpoint_every))
    model.fit(batches, steps_per_epoch=training.steps - start, callbacks=callbacks, verbose=0)


def _report_clamping(model: SequenceModel, episodes: Episodes) -> None:
    if model.config.return_range:
        lowest, highest = model.config.return_range
        returns = episodes.returns(model.window_spec.clip_rewards)
        if outside := int(((returns < lowest) | (returns > highest)).sum()):
            log.info(
                "%d of %d episodes have a return outside %d to %d, which is clamped. TensorBoard's "
                "train/returns_clamped has the share of steps.",
                outside, len(returns), lowest, highest,
            )  # fmt: skip


def _start_from(source: Run, model: SequenceModel) -> None:
    trained = source.load_model()
    if [w.shape for w in trained.weights] != [w.shape for w in model.weights]:
        raise InputError(f"The model in {source.folder} does not have this run's architecture.")
    model.set_weights(trained.get_weights())
