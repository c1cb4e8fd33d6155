"""Finds a run's checkpoints, and reads a model's weights from one. Training writes them."""

import re
import zipfile
from collections.abc import Mapping

import keras
import numpy as np

from tf_dt.errors import InputError, check_version
from tf_dt.layers.names import named_variables
from tf_dt.models.adapting import move_means
from tf_dt.runtime import storage

FORMAT_VERSION = 2
FOLDER, BEST = "checkpoints", "best.npz"
DAMAGE = EOFError, KeyError, NotImplementedError, ValueError, zipfile.BadZipFile
"""What reading a damaged one raises."""


def list_checkpoints(folder: str) -> list[str]:
    """Oldest first, and without the copy of the best one."""
    return [f"{folder}/{x}" for x in storage.children(folder) if re.fullmatch(r"\d+\.npz", x)]


def step_of(path: str) -> int:
    if path.endswith(BEST):
        return int(read_number(path, "step"))
    return int(path.rpartition("/")[2].removesuffix(".npz"))


def read_number(path: str, key: str) -> float:
    try:
        with storage.local(path) as file, np.load(file) as stored:
            return float(stored[key])
    except DAMAGE as error:
        raise InputError(f"{path} is damaged ({error}). Remove it.") from error


def split_name(name: str) -> tuple[str, str | None]:
    """`RUN@best` as the run and `best`. A path that exists is never split."""
    run, at, which = name.rpartition("@")
    if at and run and "/" not in which and not storage.exists(name) and storage.is_folder(run):
        return storage.location(run), which
    return name, None


def checkpoint_of(run: str, which: str) -> str:
    """The path of the checkpoint that is called `best`, `last`, or by its step."""
    folder = f"{run}/{FOLDER}"
    known = {str(step_of(path)): path for path in list_checkpoints(folder)}
    if known:
        known["last"] = [*known.values()][-1]
    if storage.exists(best := f"{folder}/{BEST}"):
        known["best"] = best
    if path := known.get(which.lstrip("0")):
        return path
    option = "--keep-best" if which == "best" else "--keep-all"
    raise InputError(
        f"{run} has no checkpoint '{which}'. It has {', '.join(known) or 'none'}. "
        f"`tf-dt train {option}` keeps more."
    )


def restore_weights(model: keras.Model, stored: Mapping[str, np.ndarray], path: str) -> None:
    """Weights and random states, but not the optimizer."""
    check_version(path, version := int(stored["format_version"]), FORMAT_VERSION)
    if version == 1:
        _restore_positional(model, positional_arrays(stored)[0])
        return
    variables = {f"model/{name}": v for name, v in named_variables(model).items()}
    names = {name for name in stored if name.startswith("model/")}
    if odd := sorted(names ^ variables.keys()):
        holder = "the checkpoint" if odd[0] in names else "the model"
        for name in names:
            stored[name]  # Raises if the name itself is what was damaged.
        raise InputError(f"{path} is of another model: only {holder} has {odd[0]}.")
    for name, variable in variables.items():
        variable.assign(stored[name])


def positional_arrays(
    stored: Mapping[str, np.ndarray],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Version 1 lists the model's variables and then the optimizer's, whose step count leads."""
    arrays = [stored[f"arr_{number}"] for number in range(len(stored) - 1)]
    first = next(n for n, x in enumerate(arrays) if x.shape == () and x.dtype.kind == "i")
    return arrays[:first], arrays[first:]


def _restore_positional(model: keras.Model, arrays: list[np.ndarray]) -> None:
    named = {id(variable) for variable in named_variables(model).values()}
    variables = [variable for variable in model.variables if id(variable) in named]
    weights = [x for x in arrays if x.dtype.kind == "f"]
    for variable, value in zip([v for v in variables if "float" in v.dtype], weights, strict=True):
        variable.assign(value)
    # The random states that remain are those of dropout, which come in the same order.
    seeds = [x for x in arrays if x.dtype.kind != "f"]
    for variable, value in zip([v for v in variables if "int" in v.dtype], seeds, strict=False):
        variable.assign(value)
    move_means(model, {})
