"""Loads a `.keras` file from anyone. Nothing that the file names is imported or run."""

import json
import zipfile
from collections.abc import Iterator
from os import PathLike
from typing import Any

import keras

from tf_dt.errors import InputError
from tf_dt.models.base import WindowModel
from tf_dt.models.registry import IMPORT_ADVICE, model_classes
from tf_dt.runtime import storage

MODEL = "model.keras"
MOST_CONFIG_BYTES = 2**26


def load_model(path: str | PathLike[str]) -> WindowModel:
    """The uncompiled model of a run folder or of a `.keras` file."""
    given = storage.location(path)
    if not storage.exists(given):
        raise InputError(f"{given} does not exist.")
    file = f"{given}/{MODEL}" if storage.is_folder(given) else given
    if not storage.exists(file):
        raise InputError(f"{given} is not a finished run: it has no {MODEL}.")
    with storage.local(file) as copy:
        try:
            with zipfile.ZipFile(copy) as archive:
                if archive.getinfo("config.json").file_size > MOST_CONFIG_BYTES:
                    raise InputError("Its config is larger than any model's.")
                if member := archive.testzip():
                    raise zipfile.BadZipFile(f"{member} fails its checksum")
                stored = json.loads(archive.read("config.json"))
            known = {stored["registered_name"]: _admitted_class(stored)}
            return keras.models.load_model(copy, known, compile=False, safe_mode=True)
        except InputError as error:
            raise InputError(f"{file} cannot be loaded. {error}") from error
        except Exception as error:  # A damaged archive can fail in zlib, JSON, HDF5 or Keras.
            cause = str(error).strip().partition("\n")[0][:300]
            raise InputError(
                f"{file} is damaged, or is not a model of tf_dt ({type(error).__name__}: {cause}). "
                "If its run has checkpoints, remove the run's policy folder and repeat the "
                "training command, which writes both again."
            ) from error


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
