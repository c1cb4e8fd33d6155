"""A policy as one `.tflite` file of built-in operations, with `initial_state` and `act`."""

import re
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.policies.portable.inlining import Unsupported, inlined
from tf_dt.policies.portable.rewrites import SHARED
from tf_dt.policies.portable.runner import Runner
from tf_dt.policies.signatures import flat_act, flat_initial_state, names_of
from tf_dt.specs import ArraySpec

FILE = "policy.tflite"


def convert(act: Any, initial_state: Any = None, int8: bool = False) -> dict[str, bytes]:
    """The files of a policy's two graph functions, or of its `act` alone."""
    signatures = {"act": flat_act(act, inlined(act, SHARED))}
    if initial_state:
        start = inlined(initial_state, SHARED)
        signatures["initial_state"] = flat_initial_state(start, names_of(act))
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(tf.Module(), folder, signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, list(signatures))
        converter.optimizations = [tf.lite.Optimize.DEFAULT] * int8
        converter.allow_custom_ops = True  # They are refused below, with less noise.
        try:
            content = converter.convert()
        except Exception as error:  # The converter's own class is not public.
            cause = next(iter(re.findall("error: (.*)", str(error))), error)
            raise InputError(f"LiteRT's converter failed on this policy: {cause}") from error
    if missing := _custom_operations(content):
        raise Unsupported(missing)
    return {FILE: content}


def _custom_operations(content: bytes) -> list[str]:
    from ai_edge_litert.schema_py_generated import Model

    model = Model.GetRootAs(content)
    codes = (model.OperatorCodes(at).CustomCode() for at in range(model.OperatorCodesLength()))
    return [code.decode() for code in codes if code]


class LiteRtRunner(Runner):
    runtime, files = "litert", (FILE,)

    def open(self, files: Mapping[str, bytes]) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_content=files[FILE], num_threads=self.threads)
        # `act` is the first subgraph, whose tensors are quicker to reach without its signature.
        act = self._interpreter.get_signature_runner("act")
        inputs, outputs = act.get_input_details(), act.get_output_details()
        self.specs = {
            name: ArraySpec(tuple(x["shape"][1:].tolist()), np.dtype(x["dtype"]).name)
            for name, x in inputs.items()
        }
        self._inputs = {name: x["index"] for name, x in inputs.items()}
        self._outputs = [outputs[name]["index"] for name in self.names.state.values()]
        self._batch_size = 0

    def start(self, batch_size: np.ndarray, seed: np.ndarray) -> Mapping[str, np.ndarray]:
        run = self._interpreter.get_signature_runner("initial_state")
        return run(batch_size=batch_size, seed=seed)

    def step(self, inputs: dict[str, np.ndarray], batch_size: int) -> list[np.ndarray]:
        interpreter = self._interpreter
        if batch_size != self._batch_size:
            for name, array in inputs.items():
                interpreter.resize_tensor_input(self._inputs[name], array.shape)
            interpreter.allocate_tensors()
            self._batch_size = batch_size
        for name, array in inputs.items():
            interpreter.set_tensor(self._inputs[name], array)
        try:
            interpreter.invoke()
        except RuntimeError as error:
            if "out of bounds" not in str(error):
                raise
            raise InputError("An action or a task in the state is out of range.") from error
        return [interpreter.get_tensor(index) for index in self._outputs]
