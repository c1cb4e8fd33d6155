"""Hints that speed up training on a CPU. They change no result, and do nothing unless asked for.

A plain TensorFlow graph has oneDNN's convolutions and bfloat16 products, but writes out every small
operation between them. XLA fuses those, but has only some fast products. Each gets what it lacks.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

from keras import ops

from tf_dt.specs import Tensor

Compiler: TypeAlias = Literal["xla", "graph"] | None

_COMPILER = contextvars.ContextVar[Compiler]("compiler", default=None)


@contextlib.contextmanager
def tuned_for(compiler: Compiler) -> Iterator[None]:
    token = _COMPILER.set(compiler)
    try:
        yield
    finally:
        _COMPILER.reset(token)


def fused(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes a cheap, pure function of tensors an island of XLA in a plain graph.

    Its gradient computes it again, rather than keep its intermediates. Keywords are constants.
    """

    @functools.wraps(function)
    def marked(*inputs: Tensor, **constants: Any) -> Tensor:
        if _COMPILER.get() != "graph":
            return function(*inputs, **constants)
        import tensorflow as tf

        inputs = tuple(
            map(tf.convert_to_tensor, inputs)
        )  # Keras would leave variables as they are.
        kinds = tuple((tuple(x.shape), x.dtype) for x in inputs)
        return _island(function, kinds, **constants)(*inputs)

    return marked


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`[..., m, k]` × `[..., k, n]` with the same leading axes, for many small matrices."""
    return _xla_matmul(left, right) if _COMPILER.get() == "xla" else ops.matmul(left, right)


def transposed(matrices: Tensor) -> Tensor:
    return ops.swapaxes(matrices, -1, -2)


@functools.lru_cache(maxsize=256)
def _island(function: Callable[..., Tensor], kinds: Any, **constants: Any) -> Any:
    """One for each of the inputs' `kinds`, so that layers share it and it is never traced again."""
    import tensorflow as tf

    def gradients(upstream: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        real = {at: x for at, x in enumerate(inputs) if x.dtype.is_floating}
        with tf.GradientTape() as tape:
            tape.watch(real)
            output = function(*inputs, **constants)
        return list(map(tape.gradient(output, real, upstream).get, range(len(inputs))))

    forward, backward = (
        tf.function(part, jit_compile=True, autograph=False)
        for part in (functools.partial(function, **constants), functools.partial(gradients))
    )
    return tf.custom_gradient(
        lambda *inputs: (forward(*inputs), lambda upstream: backward(upstream, *inputs))
    )


def _xla_matmul(left: Tensor, right: Tensor) -> Tensor:
    """XLA's fast kernels take no transposed left operand, and `right`'s gradient has one."""
    import tensorflow as tf

    def transposed_times(first: Tensor, second: Tensor) -> Tensor:
        # A spare row makes XLA write out the transpose, which it would fold into the product.
        padded = ops.pad(transposed(first), [(0, 0)] * (len(first.shape) - 2) + [(0, 1), (0, 0)])
        return ops.matmul(padded, second)[..., :-1, :]

    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        if left.shape[-1] <= upstream.shape[-1]:  # Copy the smaller of the two.
            of_right = transposed_times(left, upstream)
        else:
            of_right = transposed(transposed_times(upstream, left))
        return ops.matmul(upstream, transposed(right)), of_right

    return tf.custom_gradient(lambda *pair: (ops.matmul(*pair), gradients))(left, right)
