"""Observations to tokens. Each maps `[batch, time, ...]` to `[batch, steps, size, width]`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

import keras
from keras import ops

from tf_dt.errors import InputError, unknown
from tf_dt.runtime.fusion import fused
from tf_dt.specs import Tensor

EMBEDDING_INITIALIZER = {"class_name": "TruncatedNormal", "config": {"stddev": 0.02}}

MOTION_GAIN = 12.0
"""A ball is a few faint pixels, so change between frames is amplified. Saved models rely on it."""


TOKENIZERS: dict[str, type["Tokenizer"]] = {}


class TokenizerSettings(Protocol):
    """The part of a model's config that says how it reads observations."""

    @property
    def width(self) -> int: ...
    @property
    def tokenizer(self) -> str: ...
    @property
    def vector_tokenizer(self) -> str: ...
    @property
    def grid(self) -> int: ...
    @property
    def channels(self) -> Sequence[int]: ...
    @property
    def frame_stack(self) -> int: ...
    @property
    def frame_differences(self) -> bool: ...


class Tokenizer(keras.layers.Layer):
    """The base of observation encoders. A subclass makes its layers in `build`, and gives `encode`.

    It can then be named in the settings `tokenizer` and `vector_tokenizer`, by its class name.

    Args:
        stack: A step's tokens are made from this many frames, so `time = steps + stack - 1`.
        differences: Replace each stacked frame but the newest by its difference from the next.

    Attributes:
        size: The tokens of one step.
        settings_read: Those that `for_frames` passes on, of `grid` and `channels`.
    """

    size = 1
    settings_read: ClassVar[tuple[str, ...]] = ()
    convolves: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        TOKENIZERS[name or cls.__name__] = cls

    def __init__(
        self, width: int, stack: int = 1, differences: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.stack, self.differences = width, stack, differences

    @classmethod
    def for_frames(cls, config: TokenizerSettings, dtype: Any) -> Self:
        own = {name: getattr(config, name) for name in cls.settings_read}
        stacking: dict[str, Any] = {
            "stack": config.frame_stack,
            "differences": config.frame_differences,
        }
        return cls(width=config.width, dtype=dtype, **stacking, **own)

    def encode(self, inputs: Tensor) -> Tensor:
        """`n` observations to `[n, width]` or `[n, size, width]`.

        Args:
            inputs: `[n, features]`, standardised; or `[n, height, width, channels × stack]`
                frames from 0 to 1.
        """
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        if len(inputs.shape) == 3:
            tokens = self.encode(ops.reshape(inputs, (-1, inputs.shape[-1])))
        else:
            tokens = self.encode(self.stacked_patches(inputs, 1, 1))
        if math.prod(tokens.shape[1:]) != self.size * self.width:
            raise InputError(
                f"{type(self).__name__}.encode must give {self.size} × {self.width} numbers for "
                f"each observation (`size` × `width`), but gave {list(tokens.shape[1:])}."
            )
        return ops.reshape(tokens, (-1, inputs.shape[1] - self.stack + 1, self.size, self.width))

    def is_per_step(self) -> bool:
        """A step's tokens are known to depend on its own observation, or stack of frames, alone."""
        return type(self).call in (Tokenizer.call, PatchTokenizer.call)

    def stacked_patches(self, frames: Tensor, height: int, width: int) -> Tensor:
        settings = {"stack": self.stack, "differences": self.differences}
        return _patches(frames, height=height, width=width, dtype=self.compute_dtype, **settings)


def tokenizer_named(name: str) -> type[Tokenizer]:
    if name not in TOKENIZERS:
        raise unknown("tokenizer", name, TOKENIZERS, "Import the module that defines your own.")
    return TOKENIZERS[name]


class PatchTokenizer(Tokenizer, name="patches"):
    """A linear token for each of `grid` × `grid` patches, as in ViT, with a learned position."""

    settings_read: ClassVar[tuple[str, ...]] = ("grid",)

    def __init__(self, grid: int, width: int, **kwargs: Any) -> None:
        super().__init__(width, **kwargs)
        self.grid, self.size = grid, grid**2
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


class ConvTokenizer(PatchTokenizer, name="conv"):
    """The Nature CNN, with its last feature map divided among the tokens.

    Args:
        channels: Of its three convolutions; (32, 64, 64) in Mnih et al. 2015.
    """

    SMALLEST_FRAME = 36
    settings_read, convolves = ("grid", "channels"), True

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


class ImpalaTokenizer(PatchTokenizer, name="impala"):
    """The residual network of Espeholt et al. 2018. Each stage halves the frame's sides.

    Args:
        channels: Of each stage: a convolution, a max-pool and two residual units.
    """

    settings_read, convolves = ("grid", "channels"), True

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
    if hasattr(frames, "numpy"):  # Run eagerly on uint8, oneDNN's transpose logs a false error.
        frames = ops.cast(frames, "float32")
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
    """Standardises features, by statistics that are saved with it, and makes tokens of them.

    Args:
        encoder: `linear`, or the name of a `Tokenizer`.
    """

    def __init__(self, features: int, width: int, encoder: str = "linear", **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.mean, self.deviation = (
            self.add_weight((features,), start, name=name, trainable=False, autocast=False)
            for name, start in [("mean", "zeros"), ("deviation", "ones")]
        )
        if encoder == "linear":
            self.projection = linear_embedding(features, width, self.dtype_policy)
        elif issubclass(kind := tokenizer_named(encoder), PatchTokenizer):
            raise InputError(f"The tokenizer '{encoder}' reads frames, not vectors.")
        else:
            self.projection = kind(width=width, dtype=self.dtype_policy)
        self.size = getattr(self.projection, "size", 1)

    def call(self, features: Tensor) -> Tensor:
        tokens = self.projection((features - self.mean) / self.deviation)
        return tokens if len(tokens.shape) == 4 else tokens[:, :, None]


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
