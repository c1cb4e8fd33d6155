"""The frames of a video at given times, decoded by FFmpeg through PyAV."""

from pathlib import Path

import av
import numpy as np

from tf_dt.data import limits
from tf_dt.errors import InputError


def frames_at(
    path: Path, times: np.ndarray, tolerance: float, levels: np.ndarray | None = None
) -> np.ndarray:
    """uint8 `[times, height, width, 3]`. `times` rise, and are in seconds as `tolerance` is.

    Args:
        levels: For a 12-bit grey video, what each level stands for. Frames then have one channel.
    """

    def pixels(frame: av.VideoFrame) -> np.ndarray:
        if levels is None:
            return frame.to_ndarray(format="rgb24")
        return levels[np.asarray(frame.to_ndarray(format="gray12le"), np.uint16)][..., None]

    channels, dtype = (3, np.dtype(np.uint8)) if levels is None else (1, levels.dtype)
    with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
        stream = container.streams.video[0]
        shape = len(times), stream.codec_context.height, stream.codec_context.width, channels
        limits.EPISODE_BYTES.check(int(np.prod(shape)) * dtype.itemsize)
        frames, done = np.empty(shape, dtype), 0
        stream.codec_context.thread_type = "AUTO"
        assert stream.time_base is not None
        container.seek(max(0, int((times[0] - tolerance) / stream.time_base)), stream=stream)
        for frame in container.decode(stream):
            while done < len(times) and abs(frame.time - times[done]) <= tolerance:
                frames[done], done = pixels(frame), done + 1
            if done == len(times):
                return frames
            if frame.time > times[done]:
                break
    raise InputError(f"has no frame at {times[done]:.3f} s, where the data set has a step.")
