import collections
import csv
import json
import socket
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from tf_dt.data.formats import open_source
from tf_dt.data.source import Episode, Unused
from tf_dt.specs import observation_items


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    def refuse(*arguments):
        pytest.fail(f"reached for the network: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture
def read():
    """Reads a source into its episodes, its count of dropped rows, and its other remarks."""

    def read(source, **options):
        result = SimpleNamespace(episodes=[], dropped=0, remarks=collections.Counter())
        result.unused = set()
        for shard in open_source(source, **options):
            for item in shard.read():
                if isinstance(item, Episode):
                    result.episodes.append(item)
                elif isinstance(item, Unused):
                    result.unused.update(item.keys)
                elif item.dropped:
                    result.dropped += item.count
                else:
                    result.remarks[item.reason] += item.count
        result.ends = [(len(episode), episode.terminal) for episode in result.episodes]
        return result

    return read


@pytest.fixture
def assert_same():
    def assert_same(episodes, expected):
        for got, wanted in zip(episodes, expected, strict=True):
            assert (got.task, got.terminal) == (wanted.task, wanted.terminal)
            parts, wanted_parts = map(observation_items, (got.observation, wanted.observation))
            assert list(parts) == list(wanted_parts)
            pairs = [(got.action, wanted.action), (got.reward, wanted.reward)]
            for array, wanted_array in pairs + [(parts[key], wanted_parts[key]) for key in parts]:
                assert array.dtype == wanted_array.dtype
                assert np.array_equal(array, wanted_array)

    return assert_same


@pytest.fixture
def arrays():
    """Hopper-sized flat arrays: a terminal, a time-out, both at once, and an unflagged tail."""
    random = np.random.default_rng(0)
    paths = [random.normal(size=(steps + 1, 11)).astype(np.float32) for steps in (3, 4, 5, 2)]
    return {
        "observations": np.concatenate([path[:-1] for path in paths]),
        "next_observations": np.concatenate([path[1:] for path in paths]),
        "actions": random.uniform(-1, 1, (14, 3)).astype(np.float32),
        "rewards": np.arange(1, 15, dtype=np.float32),
        "terminals": np.isin(np.arange(14), [2, 11]),
        "timeouts": np.isin(np.arange(14), [6, 11]),
    }


@pytest.fixture
def save_hdf5(tmp_path):
    def save(name, arrays):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(tmp_path / name, "w") as file:
            file.update(arrays)
        return tmp_path / name

    return save


@pytest.fixture
def save_tfds():
    """Prepares a folder with TFDS's own encoder, from a list of episodes for each split."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    def save(folder, name, features, config=None, **splits):
        folder.mkdir(parents=True)
        features = tfds.features.FeaturesDict(features)
        for split, episodes in splits.items():
            path = folder / f"{name}-{split}.tfrecord-00000-of-00001"
            with tf.io.TFRecordWriter(str(path)) as writer:
                for episode in episodes:
                    writer.write(features.serialize_example(episode))
        infos = [tfds.core.SplitInfo(split, [len(splits[split])], 0) for split in splits]
        tfds.folder_dataset.write_metadata(
            data_dir=folder, features=features, split_infos=infos, check_data=False
        )
        if config:
            info = folder / "dataset_info.json"
            info.write_text(json.dumps(json.loads(info.read_text()) | {"configName": config}))
        return folder

    return save


@pytest.fixture
def save(tmp_path):
    def save(rows, name="log.csv", encoding="utf-8", **dialect):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        with (tmp_path / name).open("w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(rows)
        return tmp_path / name

    return save
