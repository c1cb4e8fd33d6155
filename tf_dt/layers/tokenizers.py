"""Observations to tokens. Each maps `[batch, time, ...]` to `[batch, steps, size, width]`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tf_dt.errors import InputError
from tf_dt.runtime.fusion import fused
from tf_dt.specs import Tensor

EMBEDDING_INITIALIZER = {"class_name": "TruncatedNormal", "config": {"stddev": 0.02}}

MOTION_GAIN = 12.0
"""A ball is a few faint pixels, so change between frames is amplified. Saved models rely on it."""


class PatchTokenizer(keras.layers.Layer):
    """A linear token for each of `grid` × `grid` patches, as in ViT, with a learned position.

    Args:
        stack: A step's tokens are made from this many frames, so `time = steps + stack - 1`.
        differences: Replace each stacked frame but the newest by its difference from the next.
    """

    def __init__(self, grid: int, width: int, stack: int, differences: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid, self.size, self.width = grid, grid**2, width
        self.stack, self.differences = stack, differences
        self.projection = keras.layers.Dense(
            width, kernel_initializer="lecun_normal", dtype=self.dtype_policy
        )
        if self.size > 1:
            self.positions = self.add_weight(
                (self.size, width), EMBEDDING_INITIALIZER, name="positions"
            )

    def call(self, frames: Tensor) -> Tensor:
        cells = self.cells(frames)
        tokens = self.projection(ops.reshape(cells, (-1, cells.shape[-1])))
        tokens = ops.reshape(tokens, (-1, frames.shape[1] - self.stack + 1, self.size, self.width))
        return tokens + self.positions if self.size > 1 else tokens

    def cells(self, frames: Tensor) -> Tensor:
        """What each token is a linear map of: `[batch × steps, grid, grid, features]`."""
        height, width = frames.shape[2:4]
        if height % self.grid or width % self.grid:
            raise InputError(
                f"{height}×{width} frames do not cut into {self.grid}×{self.grid} patches."
            )
        return self.stacked_patches(frames, height // self.grid, width // self.grid)

    def stacked_patches(self, frames: Tensor, height: int, width: int) -> Tensor:
        settings = {"stack": self.stack, "differences": self.differences}
        return _patches(frames, height=height, width=width, dtype=self.compute_dtype, **settings)


class ConvTokenizer(PatchTokenizer):
    """The Nature CNN, with its last feature map divided among the tokens.

    Args:
        channels: Of its three convolutions; (32, 64, 64) in Mnih et al. 2015.
    """

    SMALLEST_FRAME = 36

    def __init__(self, channels: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # The first convolution, 8×8 at stride 4, is here a 2×2 one over 4×4 patches: the same
        # function, with enough channels for a processor's vector units.
        self.convolutions = [
            keras.layers.Conv2D(
                count,
                kernel,
                stride,
                activation="relu",
                kernel_initializer="he_uniform",
                dtype=self.dtype_policy,
            )
            for count, (kernel, stride) in zip(channels, [(2, 1), (4, 2), (3, 1)], strict=True)
        ]

    def cells(self, frames: Tensor) -> Tensor:
        features = self.stacked_patches(frames, 4, 4)
        for convolution in self.convolutions:
            features = convolution(features)
        return _divide(features, self.grid)


class ImpalaTokenizer(PatchTokenizer):
    """The residual network of Espeholt et al. 2018. Each stage halves the frame's sides.

    Args:
        channels: Of each stage: a convolution, a max-pool and two residual units.
    """

    def __init__(self, channels: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.convolutions = [
            keras.layers.Conv2D(
                count,
                3,
                padding="same",
                # With a small second convolution, ten stages keep the scale of their input.
                kernel_initializer=keras.initializers.VarianceScaling(scale),
                dtype=self.dtype_policy,
            )
            for count in channels
            for scale in (1.0, 2.0, 0.1, 2.0, 0.1)
        ]

    def cells(self, frames: Tensor) -> Tensor:
        features, convolutions = self.stacked_patches(frames, 1, 1), iter(self.convolutions)
        for opening in convolutions:
            features = ops.max_pool(opening(features), 3, 2, "same")
            for _ in range(2):
                inner = next(convolutions)(ops.relu(features))
                features += next(convolutions)(ops.relu(inner))
        return _divide(ops.relu(features), self.grid)


@fused
def _patches(
    frames: Tensor, *, height: int, width: int, stack: int, differences: bool, dtype: str
) -> Tensor:
    """Scales to [0, 1], and folds each patch and then each stack into the last axis.

    Stacking whole frames instead would copy them a pixel at a time.
    """
    time, rows, columns = frames.shape[1], frames.shape[2] // height, frames.shape[3] // width
    line = width * frames.shape[4]
    cut = ops.reshape(frames[:, :, : rows * height, : columns * width], (-1, height, columns, line))
    patches = ops.reshape(
        ops.transpose(cut, (0, 2, 1, 3)), (-1, time, rows, columns, height * line)
    )
    patches = ops.cast(patches, "float32") * (1 / 255)
    parts = [patches[:, first : first + time - stack + 1] for first in range(stack)]
    if differences:
        parts[:-1] = [MOTION_GAIN * (new - old) for old, new in itertools.pairwise(parts)]
    stacked = ops.concatenate([ops.cast(part, dtype) for part in parts], -1)
    return ops.reshape(stacked, (-1, rows, columns, stack * height * line))


def _divide(features: Tensor, grid: int) -> Tensor:
    """A feature map as `grid` × `grid` evenly spaced cells, just large enough to cover it."""
    if grid == 1:
        return ops.reshape(features, (-1, 1, 1, math.prod(features.shape[1:])))
    side = features.shape[1]
    if grid > side or side != features.shape[2]:
        raise InputError(f"A grid needs square frames, and on these is at most {side} a side.")
    stride = side // grid
    span = (grid - 1) * stride + 1
    offsets = itertools.product(range(side - span + 1), repeat=2)
    return ops.concatenate(
        [features[:, y : y + span : stride, x : x + span : stride] for y, x in offsets], -1
    )


class VectorTokenizer(keras.layers.Layer):
    """One token: a linear map of the standardised features. The statistics are saved with it."""

    size = 1

    def __init__(self, features: int, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.mean, self.deviation = (
            self.add_weight((features,), start, name=name, trainable=False, autocast=False)
            for name, start in [("mean", "zeros"), ("deviation", "ones")]
        )
        self.projection = linear_embedding(features, width, self.dtype_policy)

    def call(self, features: Tensor) -> Tensor:
        return self.projection((features - self.mean) / self.deviation)[:, :, None]


def linear_embedding(features: int, width: int, dtype: Any) -> keras.layers.Dense:
    """Starts as PyTorch's `Linear` does, which is what the Decision Transformer's code uses.

    A layer norm keeps only a token's direction. Without a sizeable bias to lean against, the
    direction of an embedded return would say nothing of how large it is.
    """
    bound = features**-0.5
    uniform = {"class_name": "RandomUniform", "config": {"minval": -bound, "maxval": bound}}
    return keras.layers.Dense(
        width, kernel_initializer=uniform, bias_initializer=uniform, dtype=dtype
    )
