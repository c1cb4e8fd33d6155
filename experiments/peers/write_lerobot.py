"""Records a small data set with `lerobot`, and saves beside it what that library reads back.

    python experiments/peers/write_lerobot.py FOLDER

`experiments/spaces/read_back.py` compares. Release 0.3.3 writes format 2.1, and later ones 3.
"""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

IS_OLD = CODEBASE_VERSION == "v2.1"
LENGTHS, HEIGHT, WIDTH = (12, 7, 15), 64, 96
TASKS = "pick up the red cube", "öffne die Schublade"


def camera(kind, channels=3, **more):
    names = ["height", "width", "channels"]
    return {"dtype": kind, "shape": (HEIGHT, WIDTH, channels), "names": names, **more}


FEATURES = {
    "observation.state": {"dtype": "float32", "shape": (5,), "names": None},
    "observation.images.top": camera("video"),
    "observation.images.wrist": camera("image"),
    "action": {"dtype": "float32", "shape": (3,), "names": None},
    "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
}
if not IS_OLD:
    FEATURES["observation.depth.top"] = camera("video", 1, info={"is_depth_map": True})
    FEATURES["observation.depth.wrist"] = camera("image", 1, info={"is_depth_map": True})


def value(feature, step, random):
    """A bar moves over each picture, so that a frame from another step differs."""
    if feature["dtype"] == "float32":
        return random.normal(size=feature["shape"]).astype(np.float32)
    picture = np.broadcast_to(np.arange(HEIGHT)[:, None, None], feature["shape"]).copy()
    picture[:, 2 * step : 2 * step + 8, 0] = 250
    return np.uint16(300 + 20 * picture) if picture.shape[2] == 1 else np.uint8(picture)


def as_stored(tensor, feature):
    """The library gives pictures with their channels first, and colours from 0 to 1."""
    if feature["dtype"] == "float32":
        return tensor.numpy()
    picture = tensor.numpy().transpose(1, 2, 0)
    return picture if picture.shape[2] == 1 else np.uint8(np.round(picture * 255))


def main(folder):
    root, random = Path(folder, f"lerobot_{CODEBASE_VERSION}"), np.random.default_rng(0)
    data = LeRobotDataset.create("local/arm", 30, dict(FEATURES), root=root)
    for number, steps in enumerate(np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS[:-1]))):
        for step in steps:
            frame = {name: value(feature, step, random) for name, feature in FEATURES.items()}
            task = TASKS[number % 2]
            data.add_frame(frame, task) if IS_OLD else data.add_frame(frame | {"task": task})
        data.save_episode()
    if not IS_OLD:
        data.finalize()

    data = LeRobotDataset("local/arm", root=root, video_backend="pyav")
    rows = [data[step] for step in range(len(data))]
    keys = {"next.reward": "reward", "action": "action"}
    expected = {
        keys.get(name, name.replace(".", "/")): [as_stored(row[name], feature) for row in rows]
        for name, feature in FEATURES.items()
    }
    expected["observation/instruction"] = [row["task"] for row in rows]
    np.savez(f"{root}.expected.npz", lengths=LENGTHS, **expected)


if __name__ == "__main__":
    main(sys.argv[1])
