"""The folder of an exported policy, in any format: its files, its card and their checksums."""

import dataclasses
import json
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import pydantic

from tf_dt.errors import InputError, check_version, unknown
from tf_dt.policies import saved_model
from tf_dt.policies.card import FORMAT_VERSION, PolicyCard
from tf_dt.policies.policy import Policy
from tf_dt.policies.portable import formats
from tf_dt.policies.screens import for_game
from tf_dt.policies.signatures import Names, names_of
from tf_dt.policies.snapshot import Snapshot
from tf_dt.policies.usage import usage
from tf_dt.runtime import storage

SAVED_MODEL = "savedmodel"
CARD = "assets.extra/tf_dt.json"
PORTABLE_CARD = "tf_dt.json"
CHECKSUMS = "checksums.json"
"""Beside the card."""


def export(
    policy: Policy,
    out: str | PathLike[str],
    format: str = SAVED_MODEL,
    *,
    int8: bool = False,
    game: str | None = None,
) -> None:
    """Writes the whole policy, with the functions `initial_state` and `act`, into a new folder.

    A converted policy is compared with the live one first, and is not written if they differ.

    Args:
        format: `savedmodel`, `litert` or `onnx`.
        int8: Store the weights as 8-bit integers. For `litert` and `onnx`.
        game: The Atari game whose raw screens it is to take, and in whose actions it answers.
    """
    if not isinstance(policy, Policy) or not isinstance(policy.weights, Snapshot):
        raise InputError("Expected a policy from `make_policy(model)`.")
    refuse_options(format, int8)
    policy = for_game(policy, game) if game else policy
    policy, lookups = (policy, {}) if format == SAVED_MODEL else policy.for_conversion()
    marker = CARD if format == SAVED_MODEL else PORTABLE_CARD
    with storage.new_folder(out, marker) as folder:
        if format == SAVED_MODEL:
            saved_model.write(policy, folder)
            found = {}  # It holds the policy's own graph, with nothing converted.
        else:
            found = formats.write(policy, folder, format, int8)
        names = names_of(policy.act_function)._asdict()
        named = {(names["state"] | names["inputs"])[key]: x for key, x in lookups.items()}
        about: dict[str, Any] = {"format": format, "int8": int8, "names": names}
        about |= {"lookups": named, "check": found}
        card = folder / marker
        card.parent.mkdir(exist_ok=True)
        card.write_text(json.dumps(dataclasses.asdict(policy.card) | {"export": about}, indent=2))
        card.with_name(CHECKSUMS).write_text(json.dumps(_checksums(folder, marker, format)))
        (folder / "README.md").write_text(usage(policy, marker, **about), encoding="utf-8")


def refuse_options(format: str, int8: bool) -> None:
    if format not in (known := [SAVED_MODEL, *formats.FORMATS]):
        raise unknown("format", format, known)
    if int8 and format == SAVED_MODEL:
        raise InputError("A SavedModel has no int8 weights. Choose the format litert or onnx.")
    formats.require_packages(format)


def card_in(path: str) -> str | None:
    """Where in this folder an exported policy's card is, if it has one."""
    return next((name for name in (CARD, PORTABLE_CARD) if storage.exists(f"{path}/{name}")), None)


def load(path: str, runtime: str) -> Policy:
    marker = card_in(path) or CARD
    with storage.local(path) as folder:
        try:
            stored = json.loads((folder / marker).read_bytes())
            check_version(path, stored["format_version"], FORMAT_VERSION)
            format = SAVED_MODEL if marker == CARD else stored["export"]["format"]
            if (listed := (folder / marker).with_name(CHECKSUMS)).exists():
                expected = json.loads(listed.read_bytes())
                for name, checksum in _checksums(folder, marker, format).items():
                    if checksum != expected[name]:
                        raise ValueError(f"{name} fails its checksum")
            card = pydantic.TypeAdapter(PolicyCard).validate_python(stored)
            if format == SAVED_MODEL:
                return saved_model.load(folder, card, runtime)
            if runtime not in ("auto", format):
                raise InputError(f"{path} is for the runtime {format}, and not for {runtime}.")
            return formats.load(folder, format, card, Names(**stored["export"]["names"]))
        except InputError:
            raise
        except Exception as error:  # The runtimes' loaders have no one kind of error.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The policy in {path} is damaged ({cause}). `tf-dt export RUN` writes it anew."
            ) from error


def _checksums(folder: Path, card: str, format: str) -> dict[str, int]:
    """TensorFlow checks a SavedModel's variables itself, but not its graph."""
    programs: Any = (
        ["saved_model.pb"] if format == SAVED_MODEL else formats.FORMATS[format][1].files
    )
    return {name: zlib.crc32((folder / name).read_bytes()) for name in (*programs, card)}
