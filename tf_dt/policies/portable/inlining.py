"""A graph function as one plain graph, with constants for weights, which converters can read.

It works on the graph and not on the model, so it holds for any actor and for a loaded SavedModel.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_dt.errors import InputError
from tf_dt.runtime.private_api import called_graph

Rewrites: TypeAlias = Mapping[str, Callable[..., tf.Tensor | None]]
"""By an operation's type, the same result from its inputs by other means. None leaves it alone."""


class Unsupported(InputError):
    """A format lacks an operation that this policy uses."""

    def __init__(self, operations: Sequence[str], advice: str = "") -> None:
        self.operations = sorted(set(operations))
        super().__init__(
            f"This policy uses the TensorFlow operation {' and '.join(self.operations)}, which "
            f"the format does not have. {advice or 'Export it as a SavedModel instead.'}"
        )


def inlined(function: Any, rewrites: Rewrites) -> Callable[..., Any]:
    """What `function` computes, written out in whichever graph calls the result."""
    concrete = function.get_concrete_function()

    def call(*arguments: Any) -> Any:
        inputs = [*tf.nest.flatten(arguments), *concrete.captured_inputs]
        outputs = _replay(concrete.graph, inputs, rewrites)
        return tf.nest.pack_sequence_as(concrete.structured_outputs, outputs)

    return call


def operations_in(function: Any) -> set[str]:
    """The types of the operations in a graph function, and in those that it calls."""

    def within(graph: Any) -> Iterator[str]:
        for operation in graph.get_operations():
            yield operation.type
            if operation.type.endswith("PartitionedCall"):
                yield from within(called_graph(operation, "f"))

    return set(within(function.get_concrete_function().graph))


def weight_bytes(function: Any) -> int:
    variables = function.get_concrete_function().variables
    return sum(x.shape.num_elements() * x.dtype.size for x in variables)


def _replay(graph: Any, inputs: Sequence[Any], rewrites: Rewrites) -> list[Any]:
    values = {
        # Only a variable's handle stays outside the graph, where it is read.
        tensor.name: value if value.dtype == tf.resource else _in_graph(value)
        for tensor, value in zip(graph.inputs, inputs, strict=True)
    }
    for operation in graph.get_operations():
        if operation.type not in ("Placeholder", "NoOp"):
            results = _apply(operation, [values[x.name] for x in operation.inputs], rewrites)
            values.update(zip((x.name for x in operation.outputs), results, strict=True))
    return [values[tensor.name] for tensor in graph.outputs]


def _apply(operation: tf.Operation, inputs: list[Any], rewrites: Rewrites) -> list[Any]:
    match operation.type:
        case "Identity" | "IdentityN" | "StopGradient" | "EnsureShape":
            return inputs
        case "PartitionedCall" | "StatefulPartitionedCall":
            return _replay(called_graph(operation, "f"), inputs, rewrites)
        case "While" | "StatelessWhile":
            return _loop(operation, inputs, rewrites)
        case "ReadVariableOp":
            return [_weights(inputs[0], operation)]
        case "ResourceGather":
            batch_dims = operation.get_attr("batch_dims")
            return [tf.gather(_weights(inputs[0], operation), inputs[1], batch_dims=batch_dims)]
    rewrite = rewrites.get(operation.type)
    if rewrite and (result := rewrite(*inputs)) is not None:
        return [result]
    attributes = {key: x for key, x in operation.node_def.attr.items() if not key.startswith("_")}
    if operation.op_def.is_stateful or any(x.HasField("func") for x in attributes.values()):
        raise Unsupported([operation.type])
    dtypes = [tensor.dtype for tensor in operation.outputs]
    if tf.bfloat16 in dtypes or tf.float16 in dtypes:
        raise InputError('LiteRT and ONNX take a policy that was made with precision="float32".')
    if tf.string in [*dtypes, *(x.dtype for x in inputs)] and operation.type != "Const":
        raise Unsupported([operation.type])
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(operation.type, inputs, dtypes, attrs=attributes).outputs


def _loop(operation: tf.Operation, inputs: list[Any], rewrites: Rewrites) -> list[Any]:
    condition, body = (called_graph(operation, name) for name in ("cond", "body"))
    carried = [at for at, value in enumerate(inputs) if value.dtype != tf.resource]

    def with_handles(tensors: Sequence[tf.Tensor]) -> list[Any]:
        return list((dict(enumerate(inputs)) | dict(zip(carried, tensors, strict=True))).values())

    def step(*tensors: tf.Tensor) -> list[tf.Tensor]:
        outputs = _replay(body, with_handles(tensors), rewrites)
        return [tf.ensure_shape(outputs[at], body.inputs[at].shape) for at in carried]

    final = tf.while_loop(
        lambda *tensors: _replay(condition, with_handles(tensors), rewrites)[0],
        step,
        [inputs[at] for at in carried],
        [body.inputs[at].shape for at in carried],
    )
    return with_handles(final)


def _weights(handle: tf.Tensor, reader: tf.Operation) -> tf.Tensor:
    with tf.init_scope():
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=reader.get_attr("dtype"))
    return _in_graph(value)


def _in_graph(value: tf.Tensor) -> tf.Tensor:
    return value if tf.is_symbolic_tensor(value) else tf.constant(value.numpy())
