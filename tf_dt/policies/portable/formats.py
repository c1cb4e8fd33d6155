"""Writes and loads a policy for LiteRT or ONNX Runtime."""

import importlib.util
from pathlib import Path
from typing import Any

from tf_dt.errors import InputError
from tf_dt.policies.card import PolicyCard
from tf_dt.policies.lookups import lookups_of
from tf_dt.policies.policy import Policy
from tf_dt.policies.portable import litert, onnx
from tf_dt.policies.portable.check import ROWS, Mismatch, Probe
from tf_dt.policies.signatures import Names, names_of

FORMATS: dict[str, tuple[Any, Any]] = {
    "litert": (litert.convert, litert.LiteRtRunner),
    "onnx": (onnx.convert, onnx.OnnxRunner),
}


def require_packages(format: str, converting: bool = True) -> None:
    needed = ["onnxruntime", *["onnx", "tf2onnx"] * converting] if format == "onnx" else []
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        raise InputError(f"ONNX needs the extra `onnx`. Run: pip install {' '.join(missing)}")


def write(policy: Policy, folder: Path, format: str, int8: bool) -> dict[str, float]:
    """Returns the differences that its checks found."""
    convert, runner = FORMATS[format]
    functions = policy.act_function, policy.initial_state_function
    names, start = names_of(policy.act_function), policy.initial_state_function(ROWS, 1)
    probe, files = Probe(policy.act_function, policy.card, start), convert(*functions)
    try:
        exact = runner(files, names)
        probe.compare_start(exact.initial_state(ROWS, 1))
        found = {"difference": probe.compare(exact, policy.on_tensorflow)}
        if int8:
            files = convert(*functions, int8=True)
            found["int8_change"] = probe.compare_int8(runner(files, names), exact)
    except Mismatch as error:
        raise Mismatch(f"The export failed its check, and was not written. {error}") from None
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return found


def load(folder: Path, format: str, card: PolicyCard, names: Names) -> Policy:
    require_packages(format, converting=False)
    kind = FORMATS[format][1]
    runner = kind({name: (folder / name).read_bytes() for name in kind.files}, names)
    runner.lookups = lookups_of(card.data)
    return Policy(runner.initial_state, runner, card, None)
