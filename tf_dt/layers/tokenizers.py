"""Observations to tokens. Each tokenizer maps `[steps, ...]` to `[steps, size, width]`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from tf_dt.errors import InputError
from tf_dt.specs import Tensor

EMBEDDING_INITIALIZER = {"class_name": "TruncatedNormal", "config": {"stddev": 0.02}}

MOTION_GAIN = 4.0
"""A ball is a few faint pixels. Its change between frames is amplified by this much."""


class FrameTokenizer(keras.layers.Layer):
    """A `grid` × `grid` array of tokens for each frame, with a learned position for each."""

    def __init__(self, grid: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid, self.size, self.width = grid, grid**2, width
        self.projection = keras.layers.Dense(
            width, kernel_initializer="lecun_normal", dtype=self.dtype_policy
        )
        if self.size > 1:
            self.positions = self.add_weight(
                (self.size, width), EMBEDDING_INITIALIZER, name="positions"
            )

    def cells(self, frames: Tensor) -> Tensor:
        """`[steps, height, width, channels]` in [0, 1] to `[steps, grid, grid, features]`."""
        raise NotImplementedError

    def call(self, frames: Tensor) -> Tensor:
        cells = self.cells(ops.cast(frames, self.compute_dtype) * (1 / 255))
        tokens = self.projection(ops.reshape(cells, (-1, cells.shape[-1])))
        tokens = ops.reshape(tokens, (-1, self.size, self.width))
        return tokens + self.positions if self.size > 1 else tokens


class PatchTokenizer(FrameTokenizer):
    """A linear projection of each patch, as in ViT: on Atari, 36 patches of 14×14."""

    def cells(self, frames: Tensor) -> Tensor:
        return _patches(frames, frames.shape[1] // self.grid, frames.shape[2] // self.grid)


class ConvTokenizer(FrameTokenizer):
    """The Nature CNN, its last feature map divided among the tokens.

    Args:
        channels: Of its three convolutions; (32, 64, 64) in Mnih et al. 2015.
        motion_channels: If not 0, the channels of one frame. All stacked frames but the newest
            are then replaced by their amplified difference from the next.
    """

    SMALLEST_FRAME = 36

    def __init__(self, channels: Sequence[int], motion_channels: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.motion_channels = motion_channels
        # The first convolution, 8×8 at stride 4, is a 2×2 one over 4×4 patches: the same function,
        # with enough channels for a processor's vector units.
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
        if newest := self.motion_channels:
            motion = MOTION_GAIN * (frames[..., newest:] - frames[..., :-newest])
            frames = ops.concatenate([motion, frames[..., -newest:]], axis=-1)
        features = _patches(frames, 4, 4)
        for convolution in self.convolutions:
            features = convolution(features)
        if self.grid == 1:
            return ops.reshape(features, (-1, 1, 1, math.prod(features.shape[1:])))
        side = features.shape[1]
        if self.grid > side or side != features.shape[2]:
            raise InputError(f"A grid needs square frames, and on these is at most {side} a side.")
        stride = side // self.grid
        span = (self.grid - 1) * stride + 1
        offsets = range(side - span + 1)
        shifted = [
            features[:, y : y + span : stride, x : x + span : stride]
            for y in offsets
            for x in offsets
        ]
        return ops.concatenate(shifted, axis=-1)


class VectorTokenizer(keras.layers.Layer):
    """One token: a linear map of the standardised features. The statistics are saved with it."""

    size = 1

    def __init__(self, features: int, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.mean, self.deviation = (
            self.add_weight((features,), start, name=name, trainable=False, autocast=False)
            for name, start in [("mean", "zeros"), ("deviation", "ones")]
        )
        self.projection = keras.layers.Dense(
            width, kernel_initializer=EMBEDDING_INITIALIZER, dtype=self.dtype_policy
        )

    def call(self, features: Tensor) -> Tensor:
        return self.projection((features - self.mean) / self.deviation)[:, None]


def stack_frames(frames: Tensor, depth: int) -> Tensor:
    """`[batch, time, height, width, channels]` to `time - depth + 1` stacks, oldest channels first."""
    steps = frames.shape[1] - depth + 1
    return ops.concatenate([frames[:, i : i + steps] for i in range(depth)], axis=-1)


def _patches(frames: Tensor, height: int, width: int) -> Tensor:
    """Folds each `height` × `width` patch into the channels, row by row."""
    rows, columns, line = (
        frames.shape[1] // height,
        frames.shape[2] // width,
        width * frames.shape[3],
    )
    cut = ops.reshape(
        frames[:, : rows * height, : columns * width], (-1, rows, height, columns, line)
    )
    return ops.reshape(ops.transpose(cut, (0, 1, 3, 2, 4)), (-1, rows, columns, height * line))
