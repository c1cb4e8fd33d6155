"""The frames of a video at given times, decoded by FFmpeg through PyAV."""

from pathlib import Path

import av
import numpy as np

from tf_dt.data import limits
from tf_dt.errors import InputError


def frames_at(path: Path, times: np.ndarray, tolerance: float) -> np.ndarray:
    """uint8 `[times, height, width, 3]`. `times` rise, and are in seconds as `tolerance` is."""
    with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
        stream = container.streams.video[0]
        shape = len(times), stream.codec_context.height, stream.codec_context.width, 3
        limits.EPISODE_BYTES.check(int(np.prod(shape)))
        frames, done = np.empty(shape, np.uint8), 0
        stream.codec_context.thread_type = "AUTO"
        assert stream.time_base is not None
        container.seek(max(0, int((times[0] - tolerance) / stream.time_base)), stream=stream)
        for frame in container.decode(stream):
            while done < len(times) and abs(frame.time - times[done]) <= tolerance:
                frames[done], done = frame.to_ndarray(format="rgb24"), done + 1
            if done == len(times):
                return frames
            if frame.time > times[done]:
                break
    raise InputError(f"has no frame at {times[done]:.3f} s, where the data set has a step.")
