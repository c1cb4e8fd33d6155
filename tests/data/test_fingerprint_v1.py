"""Against what release 0.3.0 computed for the same files and settings."""

import pickle

import h5py
import numpy as np
import pytest

from tests.data.logs import log
from tf_dt.data.fingerprint_v1 import fingerprint_v1
from tf_dt.runs.data_settings import DataSettings

CASES = {
    "npz": {"sources": ["a.npz"]},
    "hdf5 of two shards": {"sources": ["hopper_medium.hdf5"], "top_fraction": 0.5},
    "nested pickle": {"sources": ["demos.pkl"], "delay_rewards": True},
    "files that were tasks": {"sources": ["*.npz"]},
    "split": {"sources": ["a.npz"], "uniform_fraction": 0.8, "validation_fraction": 0.2},
    "weights": {"sources": ["a.npz", "b.npz"], "weights": [1, 3], "validation_fraction": 0.2},
    "balanced": {"sources": ["a.npz", "b.npz"], "balance_tasks": True, "validation_fraction": 0.2},
}
STORED = {
    "npz": "e324c448a74165c5",
    "hdf5 of two shards": "cb1e9e6ebfb8a91e",
    "nested pickle": "2855504aad52e006",
    "files that were tasks": "2df02554fa13df4a",
    "split": "acde55dc56825b8a",
    "weights": "ce143f5f8f5c4318",
    "balanced": "0cff2bfbf9e26b02",
}


def write_files(folder):
    random = np.random.default_rng(0)
    np.savez(folder / "a.npz", **log(20, 30, rewards=random.normal(size=600) ** 9))
    np.savez(folder / "b.npz", **log(7, 11, seed=1))
    with h5py.File(folder / "hopper_medium.hdf5", "w") as file:
        states, actions = random.normal(size=(60_000, 11)), random.random((60_000, 3))
        file.update(log(40, 1500, observations=states, actions=actions))
    parts = {"arm": random.normal(size=(7, 2)), "camera": np.ones((7, 8, 8, 3), np.uint8)}
    demos = [log(1, seed=seed, observations=parts) for seed in range(3)]
    (folder / "demos.pkl").write_bytes(pickle.dumps(demos))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("files"))
    return folder


@pytest.mark.parametrize("case", CASES)
def test_unchanged_data_has_its_old_fingerprint(folder, monkeypatch, case):
    monkeypatch.chdir(folder)
    assert fingerprint_v1(DataSettings(**CASES[case]).load()[0]) == STORED[case]
