"""RLDS that others wrote: TFDS folders, TFDS names and tf.data data sets."""

import dataclasses
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.d4rl import dataset_utils

from tf_dt.data.formats import open_source
from tf_dt.data.formats.rlds_writer import write_rlds
from tf_dt.data.source import EncodedFrames
from tf_dt.errors import InputError

FLAGS = dict.fromkeys(["is_first", "is_last", "is_terminal"], np.bool_)


def vector(size, dtype=np.float32, **options):
    return tfds.features.Tensor(shape=(size,), dtype=dtype, **options)


def robot_episode(rewards, is_last=True, is_terminal=False, invalid=False):
    rows = len(rewards)
    last = np.arange(rows) == rows - 1
    observation = {
        "camera": np.full((rows, 8, 8, 3), 9, np.uint8),
        "depth": np.full((rows, 8, 8, 1), 999, np.uint16),
        "arm": {"angles": np.ones((rows, 2))},
        "hint": ["go"] * rows,
    }
    steps = {
        "observation": observation,
        "action": {"move": np.full((rows, 2), 2, np.float32), "grip": np.ones(rows, np.int32)},
        "reward": np.float32(rewards),
        "is_first": last[::-1],
        "is_last": last & is_last,
        "is_terminal": last & is_terminal,
    }
    return {"steps": steps, "invalid": invalid}


EPISODES = [
    robot_episode([1, 2, 0], is_terminal=True),
    robot_episode([1, 2, np.nan]),
    robot_episode([0, 0, 1, 0], is_terminal=True),
    robot_episode([1, 2], is_last=False),
    robot_episode([1, 2, 3, 4], invalid=True),
    robot_episode([0]),
]
ENDS = [(2, True), (2, False), (3, True), (2, False)]


@pytest.fixture
def robot(save_tfds, tmp_path):
    observation = {
        "camera": tfds.features.Image(shape=(8, 8, 3), encoding_format="jpeg"),
        "depth": tfds.features.Image(shape=(8, 8, 1), dtype=np.uint16),
        "arm": {"angles": vector(2, np.float64, encoding="zlib")},
        "hint": tfds.features.Text(),
    }
    action = {"move": vector(2), "grip": np.int32}
    step = {"observation": observation, "action": action, "reward": np.float32, **FLAGS}
    features = {"steps": tfds.features.Dataset(step), "invalid": np.bool_}
    folder = tmp_path / "tfds/robot/1.10.0"
    return save_tfds(folder, "robot", features, train=EPISODES, val=EPISODES[:1])


def test_episode_ends_and_row_accounting(read, robot):
    result = read(robot)
    assert result.ends == ENDS
    assert result.dropped == 17 - 9
    assert [episode.reward.sum() for episode in result.episodes] == [3, 3, 1, 3]
    assert [len(episode.observation["camera"]) for episode in result.episodes] == [3, 3, 4, 2]
    assert sorted(result.remarks.values()) == [1]


def test_nested_features(read, robot):
    episode = read(robot).episodes[0]
    assert list(episode.observation) == ["arm/angles", "camera", "depth"]
    assert isinstance(episode.observation["camera"], EncodedFrames)
    assert episode.observation["arm/angles"].tolist() == [[1, 1]] * 3
    assert np.all(episode.observation["depth"] == 999)
    assert episode.action.tolist() == [[1, 2, 2]] * 2
    assert (episode.task.name, episode.task.jpeg) == ("robot", True)


def test_splits(read, robot):
    assert read(robot, split="val").ends == ENDS[:1]
    assert read(robot, split="train[1:3]+val").ends == [*ENDS[1:3], ENDS[0]]
    with pytest.raises(InputError, match="Did you mean 'val'"):
        open_source(robot, split="valid")


def test_folders_and_prepared_names_need_no_bucket_and_no_rlds(read, robot, monkeypatch, tmp_path):
    monkeypatch.setattr(gcs_utils, "gcs_path", lambda *_: pytest.fail("looked in the bucket"))
    monkeypatch.setitem(sys.modules, "rlds", None)
    (robot.parent / "1.9.0").mkdir()
    (robot.parent / "1.9.0/dataset_info.json").write_text("older, and not read")
    for source in (robot.parent, "robot", "robot:1.10.0"):
        assert read(source).ends == ENDS
    write_rlds(read(robot).episodes, tmp_path / "out")


def test_only_an_exact_name_is_downloaded(read, robot, monkeypatch):
    downloads = []
    monkeypatch.setattr(
        tfds,
        "builder",
        lambda name, data_dir: SimpleNamespace(
            info=SimpleNamespace(features={"steps"}),
            download_and_prepare=lambda: downloads.append(name),
            data_dir=robot,
        ),
    )
    with pytest.raises(InputError, match="Did you mean 'Breakout_run_1'"):
        open_source("rlu_atari/Brekout_run_1")
    with pytest.raises(InputError, match="Name one"):
        open_source("rlu_atari")
    assert read("rlu_atari/Breakout_run_1").ends == ENDS
    assert downloads == ["rlu_atari/Breakout_run_1"]


def test_damaged_shards(read, robot):
    (shard,) = robot.glob("*-train.*")
    (shorter,) = robot.glob("*-val.*")
    whole = shard.read_bytes()
    for content, message in [
        (whole[:-30], "truncated"),
        (whole[:50] + b"??" + whole[52:], "corrupt"),
        (shorter.read_bytes(), "holds 1 episodes where dataset_info.json lists 6"),
    ]:
        shard.write_bytes(content)
        with pytest.raises(InputError, match=f"^{shard}: .*{message}"):
            read(robot)
    shard.unlink()
    with pytest.raises(InputError, match=f"{shard.name} does not exist"):
        open_source(robot)


def test_modules_named_in_metadata_are_not_imported(read, robot, tmp_path, monkeypatch):
    (tmp_path / "tripwire.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    info = robot / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"moduleName": "tripwire.builder"}))
    assert read(robot).ends == ENDS

    features = robot / "features.json"
    features.write_text(
        features.read_text().replace("tensorflow_datasets.core.features.text_feature", "tripwire")
    )
    with pytest.raises(InputError, match=r"refused the feature class 'tripwire.Text'"):
        open_source(robot)


def test_tfds_set_that_is_not_rlds(save_tfds, tmp_path):
    folder = save_tfds(tmp_path / "digits", "digits", {"label": np.int64}, train=[{"label": 1}])
    with pytest.raises(InputError, match="digits: is not RLDS"):
        open_source(folder)


@pytest.mark.parametrize("without", [None, "next_observations"])
def test_hdf5_and_its_tfds_copy_give_the_same_transitions(
    read, assert_same, arrays, save_hdf5, save_tfds, tmp_path, without
):
    arrays.pop(without, None)
    path = save_hdf5("hopper_medium.hdf5", arrays)
    step = {"observation": vector(11), "action": vector(3), **FLAGS}
    step |= {"reward": np.float32, "discount": np.float32}
    save_tfds(
        tmp_path / "tfds/d4rl_mujoco_hopper/v2-medium/1.2.0",
        "d4rl_mujoco_hopper",
        {"steps": tfds.features.Dataset(step)},
        "v2-medium",
        train=[episode for _, episode in dataset_utils.generate_examples(str(path))],
    )
    without_final_observation = [
        dataclasses.replace(episode, observation=episode.observation[: len(episode)])
        for episode in read(path).episodes
    ]
    assert_same(read("d4rl_mujoco_hopper/v2-medium").episodes, without_final_observation)


def test_tf_data_set_of_nested_steps(read, robot):
    dataset = tfds.builder_from_directory(robot).as_dataset("train")
    of_unknown_length = dataset.map(lambda e: e | {"steps": e["steps"].filter(lambda _: True)})
    for source in (dataset, of_unknown_length):
        result = read(source)
        assert (result.ends, result.dropped) == (ENDS, 8)
        assert list(result.episodes[0].observation) == ["arm/angles", "camera", "depth"]


def test_tf_data_set_of_batched_steps(read):
    dataset = tf.data.Dataset.from_tensors(EPISODES[0])
    assert read(dataset).ends == ENDS[:1]
    with pytest.raises(InputError, match="repeats for ever"):
        read(dataset.repeat())
    with pytest.raises(InputError, match="not RLDS episodes"):
        read(tf.data.Dataset.from_tensor_slices(EPISODES[0]["steps"]))
