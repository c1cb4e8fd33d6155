"""Checkpoints from which training continues as if it had never stopped."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from tf_dt.errors import InputError, check_version
from tf_dt.folders import new_file
from tf_dt.training.periodic import Periodic

FORMAT_VERSION = 1
KEPT = 2


class SaveCheckpoints(Periodic):
    """Saves weights, random state and optimizer. The step fixes the schedule and the data."""

    def __init__(self, folder: Path, every: int) -> None:
        super().__init__(every)
        self.folder = folder

    def fire(self, logs: Mapping[str, float]) -> None:
        values = [variable.numpy() for variable in _variables(self.model)]
        if not all(np.isfinite(value).all() for value in values):
            raise InputError(
                f"A weight is not finite at step {self.step}. Earlier checkpoints are intact."
            )
        self.folder.mkdir(exist_ok=True)
        with new_file(self.folder / f"{self.step:010}.npz") as path:
            np.savez(path, *values, format_version=FORMAT_VERSION)
        for old in list_checkpoints(self.folder)[:-KEPT]:
            old.unlink()


def restore_checkpoint(model: keras.Model, folder: Path) -> int:
    """Loads the newest checkpoint, if any, into a compiled model. Returns the steps done."""
    for path in list_checkpoints(folder)[-1:]:
        try:
            with np.load(path) as stored:
                check_version(str(path), int(stored["format_version"]), FORMAT_VERSION)
                for number, variable in enumerate(_variables(model)):
                    variable.assign(stored[f"arr_{number}"])
        except InputError:
            raise
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is damaged ({error}). Remove it to resume from the one before."
            ) from error
    return int(model.optimizer.iterations)


def list_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("[0-9]*.npz"))


def _variables(model: keras.Model) -> list[keras.Variable]:
    metrics = {id(variable) for variable in model.metrics_variables}
    return [v for v in model.variables if id(v) not in metrics] + model.optimizer.variables
