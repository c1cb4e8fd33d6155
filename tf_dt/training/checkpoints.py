"""Checkpoints from which training continues as if it had never stopped."""

import logging
import re
import zipfile
from collections.abc import Mapping

import keras
import numpy as np

from tf_dt.errors import InputError, check_version
from tf_dt.layers.names import named_variables
from tf_dt.models.adapting import move_means
from tf_dt.models.optimizer import load_named, load_positional, named_state
from tf_dt.runtime import storage
from tf_dt.training.periodic import Periodic

FORMAT_VERSION = 2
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
                check_version(path, version := int(stored["format_version"]), FORMAT_VERSION)
                (_restore_positional if version == 1 else _restore_named)(model, stored, path)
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


def _restore_named(model: keras.Model, stored: Mapping[str, np.ndarray], path: str) -> None:
    variables = {f"model/{name}": v for name, v in named_variables(model).items()}
    names = {name for name in stored if name.startswith("model/")}
    if odd := sorted(names ^ variables.keys()):
        holder = "the checkpoint" if odd[0] in names else "the model"
        for name in names:
            stored[name]  # Raises if the name itself is what was damaged.
        raise InputError(f"{path} is of another model: only {holder} has {odd[0]}.")
    for name, variable in variables.items():
        variable.assign(stored[name])
    state = {x.removeprefix("optimizer/"): stored[x] for x in stored if x.startswith("optimizer/")}
    load_named(model.optimizer, _trained(model), state)


def _restore_positional(model: keras.Model, stored: Mapping[str, np.ndarray], path: str) -> None:
    """Version 1 lists the model's variables and then the optimizer's, whose step count leads."""
    arrays = [stored[f"arr_{number}"] for number in range(len(stored) - 1)]
    first = next(n for n, x in enumerate(arrays) if x.shape == () and x.dtype.kind == "i")
    named = {id(variable) for variable in named_variables(model).values()}
    variables = [variable for variable in model.variables if id(variable) in named]
    weights = [x for x in arrays[:first] if x.dtype.kind == "f"]
    for variable, value in zip([v for v in variables if "float" in v.dtype], weights, strict=True):
        variable.assign(value)
    # The random states that remain are those of dropout, which come in the same order.
    seeds = [x for x in arrays[:first] if x.dtype.kind != "f"]
    for variable, value in zip([v for v in variables if "int" in v.dtype], seeds, strict=False):
        variable.assign(value)
    move_means(model, {})
    load_positional(model.optimizer, _trained(model), arrays[first:])


def _trained(model: keras.Model) -> dict[str, keras.Variable]:
    """The trainable weights by name, in the optimizer's order."""
    names = {id(variable): name for name, variable in named_variables(model).items()}
    return {names[id(weight)]: weight for weight in model.trainable_weights}
