"""What a format's reader hands over: shards that yield whole episodes, one at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import cv2
import numpy as np

from tf_dt.errors import InputError
from tf_dt.specs import Task


@dataclass(frozen=True)
class EncodedFrames:
    """PNG or JPEG frames that act as a uint8 `[steps, height, width, channels]` array.

    Slicing is free and `np.asarray` decodes, so only the frames that are used get decoded.
    That may be long after they were read, so errors name their `origin`.
    """

    encoded: Sequence[bytes]
    frame_shape: tuple[int, ...]
    origin: str = dataclasses.field(default="", compare=False)
    dtype = np.dtype("uint8")

    @classmethod
    def of(cls, frames: np.ndarray) -> "EncodedFrames":
        return cls([encode_png(frame) for frame in frames], frames.shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.encoded), *self.frame_shape)

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, steps: slice) -> "EncodedFrames":
        return dataclasses.replace(self, encoded=self.encoded[steps])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        frames = np.empty(self.shape, np.uint8)
        for frame, encoded in zip(frames, self.encoded, strict=True):
            try:
                decoded = decode_image(encoded)
            except InputError as error:
                raise InputError(f"{self.origin}: {error}") from None
            if decoded.dtype != frame.dtype:
                raise InputError(f"{self.origin}: a frame is {decoded.dtype}, and not uint8")
            if decoded.shape != frame.shape:
                raise InputError(
                    f"{self.origin}: a frame is {decoded.shape} where the others are {frame.shape}"
                )
            frame[...] = decoded
        return frames


def encode_png(frame: np.ndarray) -> bytes:
    """One `[height, width, channels]` frame, grey, RGB or RGBA."""
    # With OpenCV's default, which finds only runs, game frames take twice as long to decode.
    level = cv2.IMWRITE_PNG_COMPRESSION, 3
    return cv2.imencode(".png", _swap_red_and_blue(frame), level)[1].tobytes()


def decode_image(encoded: bytes) -> np.ndarray:
    """One PNG or JPEG image as `[height, width, channels]`, colours in RGB order."""
    image = (
        cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED) if encoded else None
    )
    if image is None:
        raise InputError("a frame is not a readable PNG or JPEG image")
    return _swap_red_and_blue(np.atleast_3d(image))


def _swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    """OpenCV keeps colours in BGR order."""
    conversion = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}.get(image.shape[2])
    return image if conversion is None else cv2.cvtColor(image, conversion)


UNNAMED = Task("")
"""The task of data that names none. `load_episodes` gives it a name."""


@dataclass(frozen=True)
class Episode:
    """One whole episode. Row `t` is an observation, the action taken there and its reward.

    Attributes:
        observation: An array or `EncodedFrames`, or a flat dict of them. It has a row for each
            action, and one more if the source kept the observation after the last action.
            Images are uint8, and other arrays float32 or float64.
        action: `[steps]` integers or `[steps, size]` floats.
        reward: `[steps]` floats.
        terminal: The episode terminated. False if it was truncated or its recording is unfinished.
        task: Where it came from.
        extras: Further `[steps, ...]` arrays by name, which become fields of the windows.
        record: Its place among the records of its file, if its shard has `Records`.
    """

    observation: Any
    action: np.ndarray
    reward: np.ndarray
    terminal: bool
    task: Task
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    record: int = 0

    def __len__(self) -> int:
        return len(self.action)


@dataclass(frozen=True)
class Finding:
    """Rows of a file that a reader left out, or that it kept but finds suspicious.

    Findings with the same `reason` add up, so the reason names a kind and not a place.
    """

    reason: str
    count: int
    dropped: bool


@dataclass(frozen=True)
class Unused:
    """Keys of a file that its reader passed over, with nested ones joined by `/`.

    They add up as a set, so they name a kind of entry, such as `infos/qpos`, and no episode.
    """

    keys: tuple[str, ...]


@dataclass(frozen=True)
class Block:
    """Episodes of one task end to end, so that short ones are measured many at a time.

    Attributes:
        steps: All their steps as one episode, with one observation a step.
        lengths, terminal, record: A value for each episode.
        has_final: For each episode, whether the observation after its last action is known.
        final: Those observations, with a row for each episode that has one.
    """

    steps: Episode
    lengths: np.ndarray
    terminal: np.ndarray
    record: np.ndarray
    has_final: np.ndarray
    final: Any


Item: TypeAlias = Episode | Block | Finding | Unused


@dataclass(frozen=True)
class Records:
    """A TFRecord file of episodes, which a tf.data graph can read without Python.

    Attributes:
        path: Anything that `tf.io.gfile` takes.
        compression: As `TFRecordDataset` names it.
        parse: TensorFlow operations from one record to its `observation`, `action`, `reward` and
            `extras`, as `Episode` holds them, but with PNG or JPEG frames as `[rows]` strings.
            Any may have rows beyond the episode's, whose length the index knows.
        layout: Equal for all files that one `parse` serves.
    """

    path: str
    compression: str
    parse: Callable[[Any], dict[str, Any]]
    layout: str


@dataclass(frozen=True)
class Shard:
    """A part of a data set that reads on its own, and in the same order every time.

    Attributes:
        name: The file or other origin, for messages.
        read: Starts a pass over the shard, holding about one episode in memory at a time.
            `open_source` splits a reader's blocks, so that its shards yield none from `read`.
        files: All that decides what `read` yields, for the index's cache. The first holds the
            episodes. Empty for data in memory.
        records: The same episodes for a tf.data graph, if their format allows.
        scan: As `read`, but with the reader's blocks left whole. `open_source` sets it.
        held_bytes: The memory that a pass takes, if it loads the whole file.
    """

    name: str
    read: Callable[[], Iterator[Item]]
    files: tuple[str, ...] = ()
    records: Records | None = None
    scan: Callable[[], Iterator[Item]] | None = None
    held_bytes: int = 0
