"""Pictures of what a model trains on and of where it looks."""

import cv2
import numpy as np
from keras import ops

from tf_dt.errors import InputError
from tf_dt.models.base import WindowModel
from tf_dt.specs import Window, observation_items

ZOOM = 2
RED = np.array([255, 0, 0])


def window_pictures(frames: np.ndarray) -> np.ndarray:
    """`[batch, time, height, width, channels]` frames as one RGB strip a window."""
    return np.concatenate(_as_rgb(np.asarray(frames)).swapaxes(0, 1), axis=2)


def attention_pictures(model: WindowModel, window: Window) -> np.ndarray:
    """The patches that the last valid step's action attends to, in red (Lee et al. 2022, H).

    Returns:
        One RGB picture a window, with a row for each layer and a column for each head. Each
        tile shows that step's frame, and is scaled to its own strongest patch.
    """
    grid = model.config.grid
    if grid == 1 or not (model.reads_images and hasattr(model, "attention")):
        raise InputError(
            "Attention over a frame needs a transformer with a grid of tokens a frame."
        )
    tokenizer = model.encoders()[0]
    frames = np.asarray(observation_items(window["observation"])[tokenizer.image_keys[0]])
    valid = np.asarray(window.get("valid", np.ones(frames.shape[:2], bool)))[:, tokenizer.history :]
    attention = ops.convert_to_numpy(ops.cast(model.attention(window), "float32"))
    starts = model.layout.starts("observation", valid.shape[1])
    pictures = []
    for row, step in enumerate(valid.shape[1] - 1 - valid[:, ::-1].argmax(axis=1)):
        frame = _as_rgb(frames[row, tokenizer.history + step]).repeat(ZOOM, 0).repeat(ZOOM, 1)
        patches = attention[row, :, :, step, starts[step] : starts[step] + grid**2]
        tiles = [[_tint(frame, head.reshape(grid, grid)) for head in layer] for layer in patches]
        pictures.append(np.vstack([np.hstack(layer) for layer in tiles]))
    return np.array(pictures)


def _tint(frame: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = weights / max(weights.max(), 1e-12)
    opacity = 0.6 * cv2.resize(weights, frame.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    tinted = frame + opacity[..., None] * (RED - frame)
    return np.pad(tinted.astype(np.uint8), [(1, 1), (1, 1), (0, 0)], constant_values=255)


def _as_rgb(frames: np.ndarray) -> np.ndarray:
    return frames if frames.shape[-1] == 3 else frames[..., -1:].repeat(3, axis=-1)
