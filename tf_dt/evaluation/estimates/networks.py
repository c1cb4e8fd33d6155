"""A few small MLPs that train side by side, each on its own resampling of the episodes.

They are pure TensorFlow functions, so one compilation serves every policy, on any Keras backend.
The optimizer is Adam in the eigenbasis of each layer's gradients (SOAP; Vyas et al. 2024), which
fits these small regressions more closely than plain Adam does in the same time.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import scipy
import tensorflow as tf
from optree import tree_map

from tf_dt.runtime.graphs import graph_function
from tf_dt.specs import Tensor

BATCH = 256
UPDATES = 100
"""In each call of `train`."""

_CHUNK = 2048

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""From `[members, rows, outputs]` outputs and their targets to `[members, rows]`."""


class Ensemble:
    """`widths` runs from the inputs to the outputs.

    Args:
        bounded: Normalise the last hidden layer, so that outputs stay in range far from the data.
    """

    def __init__(
        self, members: int, widths: Sequence[int], bounded: bool, random: np.random.Generator
    ) -> None:
        self._bounded, self._random = bounded, random
        arrays = []
        for inputs, outputs in itertools.pairwise(widths):  # A layer's last row is its bias.
            deviations = np.append(np.full(inputs, inputs**-0.5), 0.3)[:, None]
            arrays.append(deviations * random.standard_normal((members, inputs + 1, outputs)))
        arrays[-1] *= 0.1
        self._weights = [tf.constant(x, tf.float32) for x in arrays]
        self._covariances = [[np.zeros((members, n, n)) for n in x.shape[1:]] for x in arrays]

    def branch(self, copies: int) -> None:
        """Replaces each member by several that start from its weights."""
        self._weights = [tf.repeat(x, copies, axis=0) for x in self._weights]
        self._covariances = tree_map(lambda x: x.repeat(copies, axis=0), self._covariances)

    def train(
        self, inputs: np.ndarray, targets: np.ndarray, shares: np.ndarray, rate: float, loss: Loss
    ) -> None:
        """Takes `UPDATES` steps.

        Args:
            inputs: `[rows, inputs]`.
            targets: `[members, rows, ...]`, or with one member for all.
            shares: `[members, rows]`, the weight of each row.
        """
        rows = self._random.integers(len(inputs), size=(UPDATES, BATCH))
        batches = [inputs[rows], *(np.moveaxis(x[:, rows], 1, 0) for x in (targets, shares))]
        bases = tree_map(lambda x: np.linalg.eigh(x)[1], self._covariances)
        tensors = tree_map(lambda x: tf.constant(x, tf.float32), [bases, *batches, rate])
        self._weights, found = _train(self._weights, *tensors, self._bounded, loss)
        self._covariances = tree_map(
            lambda x, new: 0.8 * x + np.asarray(new), self._covariances, found
        )

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """`[members, rows, width + 1]`: the last hidden layer and a 1, for `head`."""
        members, width, _ = self._weights[-1].shape
        found = np.ones((members, len(inputs), width), np.float32)
        size = _CHUNK if len(inputs) > BATCH else len(inputs)
        for start in range(0, len(inputs), size):
            chunk = inputs[start : start + size]
            padded = np.pad(np.float32(chunk), [(0, size - len(chunk)), (0, 0)])
            hidden = _compiled_hidden(self._weights, tf.constant(padded), self._bounded)
            found[:, start : start + size, :-1] = np.asarray(hidden)[:, : len(chunk)]
        return found

    @property
    def head(self) -> np.ndarray:
        return np.array(self._weights[-1])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.features(inputs) @ self.head


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square(outputs - targets), axis=-1)


def episode_shares(members: int, episodes: int, random: np.random.Generator) -> np.ndarray:
    """`[members, episodes]`: a balanced Bayesian bootstrap.

    An episode's weights average 1, and their sample variance is 1 as in the plain bootstrap.
    """
    alpha = np.full(members, (members - 1) / members)
    return (members * random.dirichlet(alpha, episodes).T).astype(np.float32)


def interval_of(values: np.ndarray) -> tuple[float, float]:
    """The 95% interval of an estimate that is the mean of these bootstrap replicates."""
    half = scipy.stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1)
    return float(np.mean(values) - half), float(np.mean(values) + half)


def _dense(inputs: Tensor, weights: Tensor) -> Tensor:
    return inputs @ weights[:, :-1] + weights[:, -1:]


def _hidden(weights: list[Tensor], hidden: Tensor, bounded: bool) -> Tensor:
    for layer in weights[:-1]:
        hidden = _dense(hidden, layer)
        if bounded and layer is weights[-2]:
            hidden *= tf.math.rsqrt(tf.reduce_mean(tf.square(hidden), -1, keepdims=True) + 1e-6)
        hidden = hidden * tf.sigmoid(hidden)
    return hidden


def _updates(
    weights: list[Tensor],
    bases: list[list[Tensor]],
    inputs: Tensor,
    targets: Tensor,
    shares: Tensor,
    rate: Tensor,
    bounded: bool,
    loss: Loss,
) -> tuple[list[Tensor], list[list[Tensor]]]:
    """The new weights, and the covariances of the rows and columns of their last gradients."""
    inverses = tree_map(tf.linalg.matrix_transpose, bases)

    def update(step: Tensor, layers: list[list[Tensor]]) -> tuple[Tensor, list[list[Tensor]]]:
        """A layer is its weights, Adam's two moments and its gradient."""
        weights, count = [layer[0] for layer in layers], tf.cast(step + 1, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            outputs = _dense(_hidden(weights, inputs[step], bounded), weights[-1])
            total = tf.reduce_mean(shares[step] * loss(outputs, targets[step]))
        # The moments start anew with the bases. Leaving the first uncorrected is a warm-up.
        size, stepped = rate * tf.sqrt(1 - 0.97**count), []
        for (x, mean, square, _), gradient, basis, inverse in zip(
            layers, tape.gradient(total, weights), bases, inverses, strict=True
        ):
            turned = inverse[0] @ gradient @ basis[1]
            mean, square = 0.9 * mean + 0.1 * turned, 0.97 * square + 0.03 * turned**2
            change = basis[0] @ (mean * tf.math.rsqrt(square + 1e-16)) @ inverse[1]
            stepped.append([x - size * change, mean, square, gradient])
        return step + 1, stepped

    layers = [[x, *[tf.zeros_like(x)] * 3] for x in weights]
    _, layers = tf.while_loop(lambda step, _: step < UPDATES, update, (0, layers))
    covariances = [
        [tf.matmul(last, last, transpose_b=True), tf.matmul(last, last, transpose_a=True)]
        for *_, last in layers
    ]
    return [layer[0] for layer in layers], covariances


_train = graph_function(_updates, jit_compile=True)
_compiled_hidden = graph_function(_hidden, jit_compile=True)
