"""Image augmentation (Lee et al. 2022, B.5), with one draw for all frames of a window."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from pydantic import Field

from tf_dt.data.pipeline.warp import Motion, ops_for, warp
from tf_dt.errors import InputError
from tf_dt.settings import Settings
from tf_dt.specs import Tensor, map_observation

_AFFINE_DRAWS = 5  # An angle, two shifts and two flips


class _Geometry(Settings, frozen=True):
    pad: int = Field(default=4, ge=0)
    degrees: float = Field(default=3.0, ge=0, le=180)
    flip_horizontal: bool = False
    flip_vertical: bool = False
    permute_channels: bool = False
    permute_pixels: bool = False


class AugmentSettings(_Geometry, frozen=True):
    """The settings of `CropRotate`, and where it runs.

    Attributes:
        on_device: Augment in the model's training step, and not in the input pipeline.
    """

    on_device: bool = False

    def layer(self) -> "CropRotate":
        return CropRotate(**self.model_dump(exclude={"on_device"}))


@keras.saving.register_keras_serializable("tf_dt")
class CropRotate(keras.layers.Layer):
    """A random crop and rotation of `[batch, time, height, width, channels]` frames.

    Pixels are moved, never blended, so a one-pixel ball stays as sharp as it is in a rollout.
    The layer works in a model, and in `Dataset.map` under any Keras backend.

    Args:
        pad: Zero pixels added on each side before cropping back to the frame's size; 4.
        degrees: The largest rotation either way; 3. The paper does not publish its angles.
        flip_horizontal: Mirror half of the windows. Actions are not mirrored with them.
        flip_vertical: Turn half of the windows upside down.
        permute_channels: Shuffle the colour channels.
        permute_pixels: Shuffle all pixels.
        seed: For calls that are not given their random numbers.
    """

    def __init__(self, *, seed: int | None = None, name: str | None = None, **settings: Any):
        super().__init__(name=name, dtype="float32", autocast=False)
        self.settings, self.seed = _Geometry.parse(settings, origin="CropRotate"), seed
        if keras.backend.backend() != "tensorflow":
            self.seed_generator = keras.random.SeedGenerator(seed)
        self.built = True

    def __getattr__(self, name: str) -> Any:
        if name in _Geometry.model_fields:
            return getattr(self.settings, name)
        raise AttributeError(f"CropRotate has no attribute '{name}'.")

    def __call__(self, frames: Tensor, **arguments: Any) -> Tensor:
        if len(frames.shape) != 5 or None in tuple(frames.shape[2:]):
            raise InputError(
                "CropRotate takes [batch, time, height, width, channels] frames whose last three "
                f"sizes are known, got {tuple(frames.shape)}."
            )
        if tf.is_tensor(frames) and keras.backend.backend() != "tensorflow":
            return self.call(frames, **arguments)  # Keras would convert it for its own backend.
        return super().__call__(frames, **arguments)

    def call(self, frames: Tensor, uniform: Tensor = None, training: bool | None = None) -> Tensor:
        """Augments `frames`, unless `training` is False.

        Args:
            uniform: `[batch, self.draws(frames.shape)]` float32 numbers in [0, 1), which decide
                the result. By default they are drawn.
        """
        if training is False:
            return frames
        if uniform is None:
            shape = (ops_for(frames).shape(frames)[0], self.draws(frames.shape))
            if tf.is_tensor(frames):
                uniform = tf.random.uniform(shape, seed=self.seed)
            else:
                uniform = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        return warp(frames, self._motion(uniform, *frames.shape[2:]))

    def draws(self, shape: Sequence[Any]) -> int:
        """How many random numbers each row of frames of this shape takes."""
        height, width, channels = shape[-3:]
        pixels = height * width * self.settings.permute_pixels
        return _AFFINE_DRAWS + channels * self.settings.permute_channels + pixels

    def on_observation(self, observation: Any, uniform: Callable[[int], Tensor]) -> Any:
        """Augments each uint8 part. `uniform(n)` gives `[batch, n]` random numbers for it."""

        def each(part: Tensor) -> Tensor:
            if keras.backend.standardize_dtype(part.dtype) != "uint8":
                return part
            return self.call(part, uniform(self.draws(part.shape)))

        return map_observation(each, observation)

    def compute_output_spec(self, frames: Any, **_: Any) -> keras.KerasTensor:
        return keras.KerasTensor(frames.shape, frames.dtype)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "seed": self.seed, **self.settings.model_dump()}

    def _motion(self, uniform: Tensor, height: int, width: int, channels: int) -> Motion:
        """The inverse of flipping and rotating about the centre, and then shifting."""
        ops, settings = ops_for(uniform), self.settings
        angle = (2 * uniform[:, 0] - 1) * math.radians(settings.degrees)
        cos, sin = ops.cos(angle), ops.sin(angle)
        shift = ops.floor(uniform[:, 1:3] * (2 * settings.pad + 1)) - settings.pad
        centre_x, centre_y = shift[:, 0] + (width - 1) / 2, shift[:, 1] + (height - 1) / 2

        def source(a: Tensor, b: Tensor, size: int, flip: bool, draw: int) -> Any:
            if flip:
                sign = ops.where(uniform[:, draw] < 0.5, -1.0, 1.0)
                a, b = sign * a, sign * b
            return a, b, size / 2 - a * centre_x - b * centre_y

        orders = uniform[:, _AFFINE_DRAWS:]
        return Motion(
            x=source(cos, sin, width, settings.flip_horizontal, 3),
            y=source(-sin, cos, height, settings.flip_vertical, 4),
            pixels=ops.argsort(orders[:, -height * width :]) if settings.permute_pixels else None,
            channels=ops.argsort(orders[:, :channels]) if settings.permute_channels else None,
        )
