"""RLDS that others wrote: TFDS folders, TFDS names and tf.data data sets."""

import dataclasses
import json
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.d4rl import dataset_utils

from tf_dt.data.formats import open_source, rlds_steps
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
        "language": ["up"] * rows,
        "costs": {"heat": np.arange(rows).repeat(2).reshape(rows, 2)},
        "is_first": last[::-1],
        "is_last": last & is_last,
        "is_terminal": last & is_terminal,
    }
    return {"steps": steps, "invalid": invalid, "file": "a.bag"}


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
    step["language"] = tfds.features.Text()
    step["costs"] = {"heat": vector(2, np.int64)}
    features = {"steps": tfds.features.Dataset(step), "invalid": np.bool_, "file": np.str_}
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
    assert list(episode.observation) == ["arm/angles", "camera", "depth", "hint"]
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


def test_unused_features_are_listed_and_can_be_asked_for(read, robot):
    assert read(robot).unused == {"language", "costs/heat", "file"}
    result = read(robot, fields=["costs/heat"], observation_keys=["depth"])
    assert result.episodes[0].extras["costs/heat"].tolist() == [[0, 0], [1, 1]]
    assert "costs/heat" not in result.unused and "observation/camera" in result.unused
    with pytest.raises(InputError, match="Did you mean 'costs/heat'"):
        open_source(robot, fields=["cost/heat"])


def simple(rewards):
    rows = np.arange(len(rewards))
    steps = {"observation": rows[:, None] + 1e9, "action": rows, "reward": np.float32(rewards)}
    return {"steps": steps | dict.fromkeys(FLAGS, rows == rows[-1])}


SIMPLE = {
    "steps": tfds.features.Dataset(
        {"observation": vector(1, np.float64, encoding="bytes"), "action": np.int64}
        | {"reward": np.float32, **FLAGS}
    )
}


def test_one_rewarded_last_step_makes_every_last_step_real(read, save_tfds, tmp_path):
    failed, succeeded = simple([0, 0, 0]), simple([0, 0, 1])
    folder = save_tfds(tmp_path / "a", "a", SIMPLE, train=[failed] * 3 + [succeeded], val=[failed])
    dataset = tfds.builder_from_directory(folder).as_dataset("train")
    assert read(folder).ends == read(dataset).ends == [(3, True)] * 4
    assert read(folder, split="train[:1]+val").ends == [(3, True)] * 2
    assert (read(folder).episodes[1].observation.ravel() - 1e9).tolist() == [0, 1, 2]


def test_a_rare_reward_on_a_closing_step_is_reported(read, save_tfds, tmp_path, monkeypatch):
    monkeypatch.setattr(rlds_steps, "ENOUGH_EPISODES", 2)
    episodes = [simple([1, 1, 0]), simple([1, 0]), simple([1, 1, 5])]
    result = read(save_tfds(tmp_path / "a", "a", SIMPLE, train=episodes))
    assert result.ends == [(2, True), (1, True), (2, True)]
    assert result.remarks == {"closing steps whose reward is left out": 1}


def test_antmazes_repeated_terminals_are_no_episodes(read, save_tfds, tmp_path):
    episodes = [simple([0, 0, 1, 0]), simple([1, 0]), simple([1, 0]), simple([0, 1, 0])]
    for episode in episodes:
        episode["steps"]["action"][-1] = 0
    result = read(save_tfds(tmp_path / "a", "d4rl_antmaze", SIMPLE, train=episodes))
    assert (result.ends, result.dropped) == ([(3, True), (2, True)], 6)


def test_a_url_is_read_through_gfile(read, robot):
    assert read(robot.parent.as_uri()).ends == ENDS
    assert open_source(robot.as_uri())[0].records.path.startswith("file://")


def test_the_features_file_of_an_old_tfds_is_read(read, save_tfds, tmp_path):
    def old(name, **content):
        return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

    folder = save_tfds(tmp_path / "a", "a", SIMPLE, train=[simple([1, 1, 0])])
    kinds = {"action": "int64", "reward": "float32", "is_last": "bool"}
    step = {key: old("tensor_feature.Tensor", shape=[], dtype=x) for key, x in kinds.items()}
    step["observation"] = old("tensor_feature.Tensor", shape=[1], dtype="float64", encoding="bytes")
    nest = "features_dict.FeaturesDict"
    steps = old("dataset_feature.Dataset", feature=old(nest, **step), length=None)
    (folder / "features.json").write_text(json.dumps(old(nest, steps=steps)))
    assert read(folder).ends == [(2, False)]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("features.json", '"2"', '"2000000000"', "2,000,000,000 values in one step"),
        ("dataset_info.json", '"6"', '"6000000000000"', "6,000,000,000,000 episodes"),
        ("dataset_info.json", "{DATASET}", "../other", "outside the data set's folder"),
    ],
)
def test_bad_declarations_are_refused_on_opening(robot, file, old, new, message):
    (robot / file).write_text((robot / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        open_source(robot)


def test_damaged_shards(read, robot):
    (shard,) = robot.glob("*-train.*")
    (shorter,) = robot.glob("*-val.*")
    whole = shard.read_bytes()
    for content, message in [
        (whole[:-30], "truncated"),
        (whole + whole[:5], "truncated"),
        ((1 << 45).to_bytes(8, "little") + whole[8:], "declare 35,184,372,088,848"),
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


def test_tf_data_set_of_nested_steps(read, robot, monkeypatch):
    monkeypatch.setitem(sys.modules, "rlds", None)
    dataset = tfds.builder_from_directory(robot).as_dataset("train")
    of_unknown_length = dataset.map(lambda e: e | {"steps": e["steps"].filter(lambda _: True)})
    for source in (dataset, of_unknown_length):
        result = read(source)
        assert (result.ends, result.dropped) == (ENDS, 8)
        assert list(result.episodes[0].observation) == ["arm/angles", "camera", "depth", "hint"]
        assert result.unused == read(robot).unused


def test_a_tf_data_sets_field_of_varying_shape_is_listed(read):
    steps = tf.data.Dataset.from_tensor_slices(simple([1, 1, 0])["steps"])
    steps = steps.map(lambda step: step | {"contacts": tf.range(step["action"])})
    result = read(tf.data.Dataset.from_tensors({"steps": steps}))
    assert (result.ends, result.unused) == ([(2, True)], {"contacts"})


def test_tf_data_set_of_batched_steps(read):
    dataset = tf.data.Dataset.from_tensors(EPISODES[0])
    assert read(dataset).ends == ENDS[:1]
    with pytest.raises(InputError, match="repeats for ever"):
        read(dataset.repeat())
    with pytest.raises(InputError, match="not RLDS episodes"):
        read(tf.data.Dataset.from_tensor_slices(EPISODES[0]["steps"]))
