"""Checkpoints from which training continues as if it had never stopped."""

import logging
import re
import zipfile
from collections.abc import Mapping

import keras
import numpy as np

from tf_dt.errors import InputError, check_version
from tf_dt.runtime import storage
from tf_dt.training.periodic import Periodic

FORMAT_VERSION = 1
KEPT = 2

log = logging.getLogger(__name__)


class SaveCheckpoints(Periodic):
    """Saves weights, random state and optimizer. The step fixes the schedule and the data."""

    def __init__(self, folder: str, every: int) -> None:
        super().__init__(every)
        self.folder = folder

    def fire(self, logs: Mapping[str, float]) -> None:
        values = [variable.numpy() for variable in _variables(self.model)]
        if not all(np.isfinite(value).all() for value in values):
            raise InputError(
                f"A weight is not finite at step {self.step}. Earlier checkpoints are intact."
            )
        path = f"{self.folder}/{self.step:010}.npz"
        try:
            with storage.new_file(path) as scratch:
                np.savez(scratch, *values, format_version=FORMAT_VERSION)
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are intact, "
                "and the same command continues from the last."
            ) from error
        # Any later ones are damaged, or training would have resumed from them.
        for old in [other for other in list_checkpoints(self.folder) if other <= path][:-KEPT]:
            storage.remove(old)


def restore_checkpoint(model: keras.Model, folder: str) -> int:
    """Loads the newest sound checkpoint, if any, into a compiled model. Returns the steps done."""
    paths, variables = list_checkpoints(folder), _variables(model)
    for path in reversed(paths):
        try:
            with storage.local(path) as file, np.load(file) as stored:
                check_version(path, int(stored["format_version"]), FORMAT_VERSION)
                for number, variable in enumerate(variables):
                    variable.assign(stored[f"arr_{number}"])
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


def list_checkpoints(folder: str) -> list[str]:
    """Oldest first."""
    return [f"{folder}/{x}" for x in storage.children(folder) if re.fullmatch(r"\d+\.npz", x)]


def _variables(model: keras.Model) -> list[keras.Variable]:
    metrics = {id(variable) for variable in model.metrics_variables}
    return [v for v in model.variables if id(v) not in metrics] + model.optimizer.variables
