"""From a run, a checkpoint or a `.keras` file to its policy, live or exported."""

import json
import os
import subprocess
import sys
import tempfile
from os import PathLike
from typing import Any

import keras

from tf_dt.errors import InputError
from tf_dt.policies import exported
from tf_dt.policies.model_file import MODEL, load_model
from tf_dt.policies.policy import Policy, make_policy
from tf_dt.runtime import storage
from tf_dt.runtime.user_modules import user_modules


def export_stored(
    path: str | PathLike[str],
    out: str | PathLike[str],
    precision: str = "auto",
    format: str = exported.SAVED_MODEL,
    int8: bool = False,
    game: str | None = None,
    **inference: Any,
) -> None:
    """Exports the model that `load_model` finds at `path`, under any Keras backend."""
    exported.refuse_options(format, int8)
    if precision == "auto" and format != exported.SAVED_MODEL:
        precision = "float32"
    if keras.backend.backend() == "tensorflow":
        policy = make_policy(load_model(path), precision, **inference)
        exported.export(policy, out, format, int8=int8, game=game)
        return
    # A process has one backend, and a policy's graph needs TensorFlow's.
    imports = [f"--import={name}" for name in user_modules()]
    options = [f"--out={out}", f"--precision={precision}", f"--format={format}"]
    options += ["--int8"] * int8 + [f"--game={game}"] * bool(game)
    options += [f"--set={key}={json.dumps(value)}" for key, value in inference.items()]
    child = subprocess.run(
        [sys.executable, "-P", "-m", "tf_dt", *imports, "export", *options, "--", str(path)],
        env=os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if child.returncode:
        cause = child.stderr.strip().removeprefix("Error: ")
        raise InputError(f"Exporting {path} on the TensorFlow backend failed. {cause}")


def load_policy(path: str | PathLike[str], runtime: str = "auto", **inference: Any) -> Policy:
    """The policy of a run, a checkpoint such as `RUN@best` or a `.keras` file, or an exported one.

    A run's policy is built from its `model.keras`, and no code from the run is executed. An
    exported policy is a program: name only those that you trust.

    Args:
        runtime: `tensorflow` or `litert`. By default, the faster of those that can run it.
        inference: Overrides of the model's `inference` settings, such as `kappa=0`.
    """
    given = storage.location(path)
    is_run = any(storage.exists(f"{given}/{name}") for name in (MODEL, "config.json"))
    if not is_run and exported.card_in(given):
        if inference:
            raise InputError(
                f"{given} is exported, so its inference settings are fixed. Name its run instead."
            )
        return exported.load(given, runtime)
    if storage.is_folder(given) and not storage.exists(f"{given}/{MODEL}"):
        if exported.card_in(f"{given}/policy"):
            raise InputError(
                f"{given} has no {MODEL}. Its SavedModel is a program: if you trust it, name "
                f"{given}/policy."
            )
        raise InputError(f"{given} is neither a finished run nor a policy that tf_dt exported.")
    if keras.backend.backend() == "tensorflow":
        return make_policy(load_model(given), runtime=runtime, **inference)
    with tempfile.TemporaryDirectory() as folder:
        export_stored(given, f"{folder}/policy", **inference)
        return exported.load(f"{folder}/policy", runtime)
