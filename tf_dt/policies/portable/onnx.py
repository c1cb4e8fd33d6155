"""A policy as two ONNX graphs of standard operations, `initial_state.onnx` and `act.onnx`."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.policies.portable.inlining import Rewrites, Unsupported, inlined
from tf_dt.policies.portable.rewrites import SHARED
from tf_dt.policies.portable.runner import Runner
from tf_dt.policies.signatures import flat_act, flat_initial_state, names_of
from tf_dt.specs import ArraySpec

ACT, INITIAL_STATE = "act.onnx", "initial_state.onnx"
NEXT = "next_"
"""Starts the names of the outputs, since no two values in an ONNX graph share a name."""

OPSET = 18


def _floor_divide(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
    """tf2onnx rounds a quotient of integers towards zero."""
    return tf.truncatediv(x - x % y, y) if x.dtype.is_integer else None


def _right_shift(bits: tf.Tensor, places: tf.Tensor) -> tf.Tensor | None:
    """ONNX shifts only unsigned integers."""
    value = tf.get_static_value(places)
    return None if value is None else _floor_divide(bits, tf.constant(2**value, bits.dtype))


def _multiply(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor | None:
    """With a division here, ONNX Runtime knows a layer norm, and fuses it."""
    return x / tf.sqrt(y.op.inputs[0]) if y.op.type == "Rsqrt" else None


REWRITES: Rewrites = {
    **SHARED,
    "FloorDiv": _floor_divide,
    "RightShift": _right_shift,
    "Erfc": lambda x: 1 - tf.math.erf(x),
    "Mul": _multiply,
}


def convert(act: Any, initial_state: Any, int8: bool = False) -> dict[str, bytes]:
    """The files of a policy's two graph functions."""
    step = _converted(flat_act(act, inlined(act, REWRITES), NEXT))
    start = _converted(flat_initial_state(inlined(initial_state, REWRITES), names_of(act), NEXT))
    return {
        ACT: _quantized(step) if int8 else step.SerializeToString(),
        INITIAL_STATE: start.SerializeToString(),
    }


def _converted(function: Any) -> Any:
    import onnx
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    handlers: dict[str, Any] = {"SelectV2": (_as_where, []), "FloorMod": (_as_mod, [])}
    model, _ = tf2onnx.convert.from_function(
        function, function.input_signature, OPSET, custom_op_handlers=handlers
    )
    # What tf2onnx cannot convert, it leaves in the graph under TensorFlow's name.
    if missing := [kind for kind in _operations(model.graph) if not onnx.defs.has(kind)]:
        raise Unsupported(missing)
    for value in [*model.graph.input, *model.graph.output]:
        for dimension in value.type.tensor_type.shape.dim[:1]:
            dimension.dim_param = "batch"
    return model


def _operations(graph: Any) -> list[str]:
    inner = [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
    return [node.op_type for node in graph.node] + [op for g in inner for op in _operations(g)]


def _as_where(graph: Any, node: Any, *_: Any) -> None:
    """tf2onnx would multiply by the condition, and so keep a NaN that is not selected."""
    node.type = "Where"


def _as_mod(graph: Any, node: Any, *_: Any) -> None:
    """On integers, tf2onnx's remainder has the wrong sign."""
    import tf2onnx

    if np.issubdtype(
        tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0])), np.integer
    ):
        node.type = "Mod"
    else:
        tf2onnx.onnx_opset.math.FloorMod.version_7(graph, node)


def _quantized(model: Any) -> bytes:
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, ACT)
        quantization.quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True)
        return path.read_bytes()


class OnnxRunner(Runner):
    runtime, files = "onnx", (ACT, INITIAL_STATE)

    def open(self, files: Mapping[str, bytes]) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        self._act, self._start = (
            onnxruntime.InferenceSession(files[name], options, ["CPUExecutionProvider"])
            for name in self.files
        )
        floats = {"float": "float32", "double": "float64"}
        kinds = {x.name: x.type.removeprefix("tensor(")[:-1] for x in self._act.get_inputs()}
        self.specs = {
            x.name: ArraySpec(tuple(x.shape[1:]), floats.get(kinds[x.name], kinds[x.name]))
            for x in self._act.get_inputs()
        }
        self._outputs = [NEXT + name for name in self.names.state.values()]

    def start(self, batch_size: np.ndarray, seed: np.ndarray) -> Mapping[str, np.ndarray]:
        state = self._start.run(self._outputs, {"batch_size": batch_size, "seed": seed})
        return dict(zip(self.names.state.values(), state, strict=True))

    def step(self, inputs: dict[str, np.ndarray], batch_size: int) -> list[np.ndarray]:
        return self._act.run(self._outputs, inputs)
