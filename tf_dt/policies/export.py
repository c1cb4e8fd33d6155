"""Policies as SavedModels, which run with TensorFlow alone, and the policies of stored runs."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import pydantic
import tensorflow as tf

from tf_dt.errors import InputError, check_version
from tf_dt.policies.card import FORMAT_VERSION, PolicyCard
from tf_dt.policies.model_file import MODEL, load_model
from tf_dt.policies.policy import Policy, make_policy
from tf_dt.policies.snapshot import Snapshot
from tf_dt.runtime import storage
from tf_dt.runtime.user_modules import user_modules

CARD = "assets.extra/tf_dt.json"
CHECKSUMS = "assets.extra/checksums.json"


def export(policy: Policy, out: str | PathLike[str]) -> None:
    """Writes a SavedModel with the endpoints `act` and `initial_state` into a new folder."""
    if not isinstance(policy, Policy) or not isinstance(policy.weights, Snapshot):
        raise InputError("Expected a policy from `make_policy(model)`.")
    with storage.new_folder(out, CARD) as folder:
        archive = keras.export.ExportArchive()
        archive.track(policy.weights)
        for name, function in [
            ("act", policy.act_function),
            ("initial_state", policy.initial_state_function),
        ]:
            archive.add_endpoint(name, function.python_function, function.input_signature)
        archive.write_out(str(folder), verbose=False)
        (folder / CARD).parent.mkdir()
        (folder / CARD).write_text(json.dumps(dataclasses.asdict(policy.card), indent=2))
        (folder / CHECKSUMS).write_text(json.dumps(_checksums(folder)))


def export_stored(
    path: str | PathLike[str], out: str | PathLike[str], precision: str = "auto", **inference: Any
) -> None:
    """Exports the model that `load_model` finds at `path`, under any Keras backend."""
    if keras.backend.backend() == "tensorflow":
        export(make_policy(load_model(path), precision, **inference), out)
        return
    # A process has one backend, and a SavedModel needs TensorFlow's.
    imports = [f"--import={name}" for name in user_modules()]
    changes = [f"--set={key}={json.dumps(value)}" for key, value in inference.items()]
    arguments = ["export", f"--out={out}", f"--precision={precision}", *changes, "--", str(path)]
    child = subprocess.run(
        [sys.executable, "-P", "-m", "tf_dt", *imports, *arguments],
        env=os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if child.returncode:
        cause = child.stderr.strip().removeprefix("Error: ")
        raise InputError(f"Exporting {path} on the TensorFlow backend failed. {cause}")


def load_policy(path: str | PathLike[str], **inference: Any) -> Policy:
    """The policy of a run, a checkpoint such as `RUN@best` or a `.keras` file, or an exported one.

    A run's policy is built from its `model.keras`, and no code from the run is executed. An
    exported SavedModel is a program: name only those that you trust.

    Args:
        inference: Overrides of the model's `inference` settings, such as `kappa=0`.
    """
    given = storage.location(path)
    is_run = any(storage.exists(f"{given}/{name}") for name in (MODEL, "config.json"))
    if not is_run and storage.exists(f"{given}/{CARD}"):
        if inference:
            raise InputError(
                f"{given} is exported, so its inference settings are fixed. Name its run instead."
            )
        return _load_saved_model(given)
    if storage.is_folder(given) and not storage.exists(f"{given}/{MODEL}"):
        if storage.exists(f"{given}/policy/{CARD}"):
            raise InputError(
                f"{given} has no {MODEL}. Its SavedModel is a program: if you trust it, name "
                f"{given}/policy."
            )
        raise InputError(f"{given} is neither a finished run nor a policy that tf_dt exported.")
    if keras.backend.backend() == "tensorflow":
        return make_policy(load_model(given), **inference)
    with tempfile.TemporaryDirectory() as folder:
        export_stored(given, f"{folder}/policy", **inference)
        return _load_saved_model(f"{folder}/policy")


def _load_saved_model(path: str) -> Policy:
    with storage.local(path) as folder, tempfile.TemporaryDirectory() as plain:
        # TensorFlow reads the path of the variables as a pattern, so `lr[0.1]` needs another name.
        (link := Path(plain, "policy")).symlink_to(folder.resolve())
        try:
            stored = json.loads((folder / CARD).read_bytes())
            check_version(path, stored["format_version"], FORMAT_VERSION)
            if (folder / CHECKSUMS).exists():
                expected = json.loads((folder / CHECKSUMS).read_bytes())
                for name, checksum in _checksums(folder).items():
                    if checksum != expected[name]:
                        raise ValueError(f"{name} fails its checksum")
            card = pydantic.TypeAdapter(PolicyCard).validate_python(stored)
            loaded = tf.saved_model.load(str(link))
            return Policy(loaded.initial_state, loaded.act, card, loaded)
        except InputError:
            raise
        except Exception as error:  # TensorFlow's loader has no one kind of error.
            cause = str(error).replace(str(link), path).strip().partition("\n")[0]
            raise InputError(
                f"The policy in {path} is damaged ({cause}). `tf-dt export RUN` writes it anew."
            ) from error


def _checksums(folder: Path) -> dict[str, int]:
    """TensorFlow checks the variables itself, but not the graph."""
    return {name: zlib.crc32((folder / name).read_bytes()) for name in ("saved_model.pb", CARD)}
