"""The benchmark's data, each made on its first use and kept in `runs/bench`."""

import itertools
import os
from pathlib import Path

import cv2
import numpy as np
from flat_data import save_flat
from timing import ROOT

import tf_dt
from tf_dt.data.source import EncodedFrames, Episode
from tf_dt.specs import Task

FOLDER = Path(os.environ.get("TF_DT_BENCH_DATA", ROOT / "runs/bench"))
PLAYERS = {
    "Breakout": lambda _, random: random.choice([0, 1, 3, 4]),
    "CartPole-v1": lambda _, random: random.integers(2),
    "Hopper-v5": lambda _, random: random.uniform(-1, 1, 3),
}


def random_play(environment, episodes):
    folder = FOLDER / f"{environment}_{episodes}"
    if not folder.exists():
        tf_dt.write_rlds(tf_dt.record(PLAYERS[environment], environment, episodes), folder)
    return folder


def three_games():
    folder = FOLDER / "three_games"
    if not folder.exists():
        tf_dt.collect(ROOT / "datasets/quickstart/recipe.toml", folder)
    return folder


def atari(steps):
    return repeated(three_games(), steps)


def repeated(source, steps):
    """The episodes of `source`, repeated until they have that many steps."""
    folder = FOLDER / f"{source.name}_repeated_{steps}"
    if not folder.exists():
        episodes, total = list(tf_dt.load_episodes(source)), 0
        chosen = []
        for episode in itertools.cycle(episodes):
            if total >= steps:
                break
            chosen.append(episode)
            total += len(episode)
        tf_dt.write_rlds(chosen, folder)
    return folder


def robot(kind, steps, length=200):
    """Made-up episodes whose observation is a `vector`, an `rgb` JPEG, or a `dict` with a PNG."""
    random = np.random.default_rng(0)

    def camera(size):
        """It pans over a smooth scene."""
        scene = cv2.resize(
            random.integers(256, size=(8, 16, 3), dtype=np.uint8), (size + length, size)
        )
        return np.stack([scene[:, at : at + size] for at in range(length)])

    def episode():
        state, action = (random.normal(size=(length, n)).astype(np.float32) for n in (17, 6))
        observation = {"camera": camera(64), "state": state} if kind == "dict" else state
        if kind == "rgb":
            jpegs = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in camera(224)]
            observation = EncodedFrames(jpegs, (224, 224, 3))
        return Episode(observation, action, state[:, 0], False, Task("robot"))

    folder = FOLDER / f"{kind}_{steps}"
    if not folder.exists():
        tf_dt.write_rlds((episode() for _ in range(steps // length)), folder)
    return folder


def flat(folder):
    """The same episodes in a file for d3rlpy."""
    path = folder.with_name(f"{folder.name}.npz")
    if not path.exists():
        save_flat(tf_dt.load_episodes(folder), path)
    return str(path)
