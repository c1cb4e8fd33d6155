"""Loads a `.keras` file or checkpoint from anyone. Nothing that it names is imported or run."""

import json
import os
import zipfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf_dt.errors import InputError
from tf_dt.models.base import WindowModel
from tf_dt.models.registry import IMPORT_ADVICE, model_classes
from tf_dt.policies.checkpoint_file import checkpoint_of, restore_weights, split_name
from tf_dt.runtime import storage

MODEL = "model.keras"
MOST_CONFIG_BYTES = 2**26


def load_model(path: str | PathLike[str]) -> WindowModel:
    """The uncompiled model of a run, a `.keras` file, a checkpoint, or a name like `RUN@best`."""
    given, which = split_name(storage.location(path))
    if not storage.exists(given):
        raise InputError(f"{given} does not exist.")
    file = f"{given}/{MODEL}" if storage.is_folder(given) else given
    if which is not None:
        file = checkpoint_of(given, which)
    if not storage.exists(file):
        raise InputError(f"{given} is not a finished run: it has no {MODEL}.")
    with storage.local(file) as copy:
        try:
            return _from_checkpoint(copy, file) if file.endswith(".npz") else _from_archive(copy)
        except InputError as error:
            raise InputError(f"{file} cannot be loaded. {error}") from error
        except Exception as error:  # A damaged archive can fail in zlib, JSON, HDF5 or Keras.
            cause = str(error).strip().partition("\n")[0][:300]
            advice = (
                " If its run has checkpoints, remove the run's policy folder and repeat the "
                "training command, which writes both again."
            ) * (not file.endswith(".npz"))
            raise InputError(
                f"{file} is damaged, or is not a model of tf_dt ({type(error).__name__}: {cause})."
                + advice
            ) from error


def _from_archive(file: Path) -> WindowModel:
    with zipfile.ZipFile(file) as archive:
        _refuse_a_huge_config(archive, "config.json")
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"{member} fails its checksum")
        stored = json.loads(archive.read("config.json"))
    known = {stored["registered_name"]: _admitted_class(stored)}
    return keras.models.load_model(file, known, compile=False, safe_mode=True)


def _from_checkpoint(file: Path, name: str) -> WindowModel:
    with np.load(file) as arrays:
        if "format_version" not in arrays:
            raise ValueError("it is not a checkpoint")
        if "config" in arrays:
            _refuse_a_huge_config(arrays.zip, "config.npy")
            stored = json.loads(arrays["config"].item())
            model = _admitted_class(stored).from_config(stored["config"])
        else:  # Those of releases up to 0.3.0 have only arrays, so the run's model gives the rest.
            model = load_model(os.path.dirname(os.path.dirname(name)) or ".")  # noqa: PTH120
        restore_weights(model, arrays, name)
    return model


def _refuse_a_huge_config(archive: zipfile.ZipFile, member: str) -> None:
    if archive.getinfo(member).file_size > MOST_CONFIG_BYTES:
        raise InputError("Its config is larger than any model's.")


def _admitted_class(stored: dict[str, Any]) -> type[WindowModel]:
    """The model's class, once it and every object inside it are known to this process."""
    name, models = stored["class_name"], model_classes()
    # A class that had another registered name when it was saved is found by its module.
    found = models.get(stored["registered_name"]) or next(
        (x for x in models.values() if (x.__module__, x.__name__) == (stored["module"], name)), None
    )
    if found is None or found.__name__ != name:
        raise InputError(f"Its model is of {_class_in(stored)}, which is unknown. {IMPORT_ADVICE}")
    registered = keras.saving.get_custom_objects()
    for inner in _objects([stored["config"], stored.get("build_config")]):
        kind = registered.get(inner.get("registered_name", ""))
        if not (isinstance(kind, type) and kind.__name__ == inner["class_name"]):
            raise InputError(
                f"Its config holds {_class_in(inner)}, which is not registered with "
                f"`keras.saving.register_keras_serializable`. {IMPORT_ADVICE}"
            )
    return found


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """Every table within `value` that Keras would turn into an object."""
    if isinstance(value, dict):
        if "class_name" in value and "config" in value:
            yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _objects(each)


def _class_in(stored: dict[str, Any]) -> str:
    return f"the class {stored['class_name']!r} of the module {stored.get('module')!r}"
