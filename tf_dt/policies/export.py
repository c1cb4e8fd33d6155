"""Policies as SavedModels, which run with TensorFlow alone."""

import dataclasses
import json
from os import PathLike

import keras
import pydantic
import tensorflow as tf

from tf_dt.errors import InputError, check_version
from tf_dt.policies.card import FORMAT_VERSION, PolicyCard
from tf_dt.policies.policy import Policy
from tf_dt.runtime import storage
from tf_dt.runtime.folders import new_folder

CARD = "assets.extra/tf_dt.json"


def export(policy: Policy, out: str | PathLike[str]) -> None:
    """Writes a SavedModel with the endpoints `act` and `initial_state` into a new folder."""
    if not isinstance(policy, Policy) or not isinstance(policy.weights, keras.Model):
        raise InputError("Expected a policy from `make_policy(model)`.")
    with storage.staged_folder(storage.location(out), CARD) as local, new_folder(local) as folder:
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


def load_policy(path: str | PathLike[str]) -> Policy:
    """Loads an exported policy, or a run's. A SavedModel is a program: load only trusted ones."""
    folder = storage.location(path)
    if not storage.exists(folder):
        raise InputError(f"{path} does not exist.")
    if storage.exists(f"{folder}/policy"):
        folder += "/policy"
    if not storage.exists(f"{folder}/{CARD}"):
        raise InputError(f"{path} is neither a finished run nor a policy that tf_dt exported.")
    try:
        stored = json.loads(storage.read_text(f"{folder}/{CARD}"))
        check_version(folder, stored["format_version"], FORMAT_VERSION)
        card = pydantic.TypeAdapter(PolicyCard).validate_python(stored)
        loaded = tf.saved_model.load(folder)
    except InputError:
        raise
    except (KeyError, IndexError, OSError, ValueError, tf.errors.OpError) as error:
        raise InputError(f"The policy in {folder} is damaged: {error}") from error
    return Policy(loaded.initial_state, loaded.act, card, loaded)
