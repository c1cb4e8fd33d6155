"""Checkpoints from which training continues as if it had never stopped."""

import json
import logging
import zipfile
from collections.abc import Mapping

import keras
import numpy as np

from tf_dt.errors import InputError
from tf_dt.layers.names import named_variables
from tf_dt.models.optimizer import load_named, load_positional, named_state
from tf_dt.policies.checkpoint_file import (
    FORMAT_VERSION,
    list_checkpoints,
    positional_arrays,
    restore_weights,
)
from tf_dt.runtime import storage
from tf_dt.training.periodic import Periodic

KEPT = 2

log = logging.getLogger(__name__)


class SaveCheckpoints(Periodic):
    """Saves weights, random state and optimizer. The step fixes the schedule and the data."""

    def __init__(self, folder: str, every: int) -> None:
        super().__init__(every)
        self.folder = folder

    def fire(self, logs: Mapping[str, float]) -> None:
        weights = named_variables(self.model)
        state = named_state(self.model.optimizer, _trained(self.model))
        values = {f"model/{name}": variable.numpy() for name, variable in weights.items()}
        values |= {f"optimizer/{name}": variable.numpy() for name, variable in state.items()}
        for name, value in values.items():
            if not np.isfinite(value).all():
                raise InputError(
                    f"{name} is not finite at step {self.step}. Earlier checkpoints are intact."
                )
        path = f"{self.folder}/{self.step:010}.npz"
        config = keras.saving.serialize_keras_object(self.model) | {"compile_config": None}
        values["config"] = np.bytes_(json.dumps(config))  # So that it loads without its run.
        with storage.new_file(path) as scratch:
            np.savez(scratch, format_version=FORMAT_VERSION, **values)
        # Any later ones are damaged, or training would have resumed from them.
        for old in [other for other in list_checkpoints(self.folder) if other <= path][:-KEPT]:
            storage.remove(old)


def restore_checkpoint(model: keras.Model, folder: str) -> int:
    """Loads the newest sound checkpoint, if any, into a compiled model. Returns the steps done."""
    paths = list_checkpoints(folder)
    for path in reversed(paths):
        try:
            with storage.local(path) as file, np.load(file) as stored:
                restore_weights(model, stored, path)
                _restore_optimizer(model, stored)
            break
        except InputError:
            raise
        except (EOFError, KeyError, NotImplementedError, ValueError, zipfile.BadZipFile) as error:
            if path == paths[0]:
                raise InputError(
                    f"{path} is damaged ({error}), and no sound checkpoint is left. "
                    f"Remove {folder} to start again."
                ) from error
            log.warning("%s is damaged (%s). Falling back to the one before.", path, error)
    return int(model.optimizer.iterations.numpy())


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
