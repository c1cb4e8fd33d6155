"""Checkpoints from which training continues as if it had never stopped."""

import json
import logging
import math
from collections.abc import Callable, Mapping

import keras
import numpy as np

from tf_dt.errors import InputError
from tf_dt.layers.names import named_variables
from tf_dt.models.optimizer import load_named, load_positional, named_state
from tf_dt.policies.checkpoint_file import (
    BEST,
    DAMAGE,
    FORMAT_VERSION,
    list_checkpoints,
    positional_arrays,
    read_number,
    restore_weights,
)
from tf_dt.runtime import storage
from tf_dt.training.periodic import Periodic

KEPT = 2

log = logging.getLogger(__name__)


class SaveCheckpoints(Periodic):
    """Saves weights, random state and optimizer. The step fixes the schedule and the data."""

    def __init__(self, folder: str, every: int, keep_all: bool = False) -> None:
        super().__init__(every)
        self.folder, self.keep_all = folder, keep_all

    def fire(self, logs: Mapping[str, float]) -> None:
        _save(self.model, path := f"{self.folder}/{self.step:010}.npz", self.step)
        if not self.keep_all:
            # Any later ones are damaged, or training would have resumed from them.
            for old in [other for other in list_checkpoints(self.folder) if other <= path][:-KEPT]:
                storage.remove(old)


class KeepBest(Periodic):
    """Keeps the checkpoint with the highest `merit()`, or the latest of those that tie."""

    def __init__(self, folder: str, every: int, merit: Callable[[], float]) -> None:
        super().__init__(every)
        self.path, self.merit = f"{folder}/{BEST}", merit
        self._best = read_number(self.path, "merit") if storage.exists(self.path) else -math.inf

    def fire(self, logs: Mapping[str, float]) -> None:
        if (merit := self.merit()) >= self._best:
            _save(self.model, self.path, self.step, merit=merit)
            self._best = merit


def restore_checkpoint(model: keras.Model, folder: str) -> int:
    """Loads the newest sound checkpoint, if any, into a compiled model. Returns the steps done."""
    paths = list_checkpoints(folder)
    for path in reversed(paths):
        try:
            load_checkpoint(model, path)
            break
        except _Damaged as error:
            if path == paths[0]:
                raise InputError(
                    f"{error}, and no sound checkpoint is left. Remove {folder} to start again."
                ) from error
            log.warning("%s. Falling back to the one before.", error)
    return int(model.optimizer.iterations.numpy())


class _Damaged(InputError):
    pass


def load_checkpoint(model: keras.Model, path: str) -> None:
    """Into a compiled model, with its optimizer."""
    try:
        with storage.local(path) as file, np.load(file) as stored:
            restore_weights(model, stored, path)
            _restore_optimizer(model, stored)
    except InputError:
        raise
    except DAMAGE as error:
        raise _Damaged(f"{path} is damaged ({error})") from error


def _save(model: keras.Model, path: str, step: int, **numbers: float) -> None:
    state = named_state(model.optimizer, _trained(model))
    values = {f"model/{name}": x.numpy() for name, x in named_variables(model).items()}
    values |= {f"optimizer/{name}": variable.numpy() for name, variable in state.items()}
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise InputError(
                f"{name} is not finite at step {step}. Earlier checkpoints are intact."
            )
    config = keras.saving.serialize_keras_object(model) | {"compile_config": None}
    values |= numbers
    values["config"] = np.bytes_(json.dumps(config))  # So that it loads without its run.
    with storage.new_file(path) as scratch:
        np.savez(scratch, format_version=FORMAT_VERSION, step=step, **values)


def _restore_optimizer(model: keras.Model, stored: Mapping[str, np.ndarray]) -> None:
    if stored["format_version"] == 1:
        load_positional(model.optimizer, _trained(model), positional_arrays(stored)[1])
        return
    state = {x.removeprefix("optimizer/"): stored[x] for x in stored if x.startswith("optimizer/")}
    load_named(model.optimizer, _trained(model), state)


def _trained(model: keras.Model) -> dict[str, keras.Variable]:
    """The trainable weights by name, in the optimizer's order."""
    names = {id(variable): name for name, variable in named_variables(model).items()}
    return {names[id(weight)]: weight for weight in model.trainable_weights}
