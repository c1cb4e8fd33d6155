"""Compares what tf_dt reads, before and after `convert`, with what another library wrote.

    python experiments/spaces/read_back.py FOLDER

FOLDER is filled by `write_lerobot.py` and `write_stable_baselines.py` in `experiments/peers`.
It prints the largest difference in each array, and fails if the episodes or their texts differ.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import tf_dt
from tf_dt.specs import observation_items


def differences(episodes, expected):
    episodes = list(episodes)
    assert [len(episode) for episode in episodes] == expected.pop("lengths").tolist()
    steps = [
        {
            name: np.asarray(rows)[: len(x)]
            for name, rows in observation_items(x.observation).items()
        }
        | {"action": x.action, "reward": x.reward, "terminal": [x.terminal]}
        for x in episodes
    ]
    for name, wanted in expected.items():
        read = np.concatenate([part[name] for part in steps]).reshape(wanted.shape)
        if wanted.dtype.kind in "Ub":
            np.testing.assert_array_equal(read, wanted)
        else:
            yield name, float(np.abs(np.float64(read) - wanted).max())


def main(folder):
    for path in sorted(Path(folder).glob("*.expected.npz")):
        name = path.name.removesuffix(".expected.npz")
        source = path.with_name(name if path.with_name(name).is_dir() else f"{name}.pkl")
        with tempfile.TemporaryDirectory() as scratch:
            tf_dt.write_rlds(tf_dt.load_episodes(source), f"{scratch}/rlds")
            for form, data in ("as written", source), ("converted", f"{scratch}/rlds"):
                found = differences(tf_dt.load_episodes(data), dict(np.load(path)))
                print(name, form, json.dumps(dict(found)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
