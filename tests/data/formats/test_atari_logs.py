"""RL Unplugged, raw and prepared, and DQN Replay."""

import gzip

import cv2
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.rl_unplugged import atari_utils

from tf_dt.data.formats import atari_logs, open_source
from tf_dt.data.source import EncodedFrames
from tf_dt.errors import InputError


def logged_episode(actions=(0, 1, 2, 3), last_discount=0.0, side=84, id_key="episode_idx"):
    example = tf.train.Example()
    stored = example.features.feature
    for step in range(len(actions)):
        frame = np.full((side, side), step, np.uint8)
        stored["observations"].bytes_list.value.append(cv2.imencode(".png", frame)[1].tobytes())
    stored["actions"].int64_list.value.extend(actions)
    stored["discounts"].float_list.value.extend([1.0] * (len(actions) - 1) + [last_discount])
    for key in ("clipped_rewards", "unclipped_rewards"):
        stored[key].float_list.value.extend([1.0] * len(actions))
    for key in ("episode_return", "clipped_episode_return"):
        stored[key].float_list.value.append(len(actions))
    stored[id_key].int64_list.value.append(0)
    if id_key == "episode_idx":
        stored["checkpoint_idx"].int64_list.value.append(0)
    return example


def with_only(key):
    return tf.train.Example(features=tf.train.Features(feature={key: tf.train.Feature()}))


@pytest.fixture
def save_shard(tmp_path):
    def save(*examples, game="Breakout"):
        path = tmp_path / game / "run_1-00000-of-00001"
        path.parent.mkdir()
        with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
            for example in examples:
                writer.write(example.SerializeToString())
        return path

    return save


@pytest.mark.parametrize("id_key", ["episode_idx", "episode_id"])
def test_rl_unplugged_keeps_every_step_and_maps_actions(read, save_shard, id_key):
    path = save_shard(*(logged_episode(last_discount=end, id_key=id_key) for end in (0, 1)))
    result = read(path.parent)
    episode = result.episodes[0]
    assert result.ends == [(4, True), (4, False)]
    assert episode.action.tolist() == [0, 1, 3, 4]
    assert (episode.task.name, episode.task.clipped_rewards) == ("Breakout", True)
    assert isinstance(episode.observation, EncodedFrames)
    assert np.asarray(episode.observation)[:, 0, 0, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (logged_episode(actions=[0, 4]), "action 4 is out of range: Breakout has actions 0 to 3"),
        (logged_episode(side=64), r"frames are \[64, 64, 1\]"),
        (with_only("o_t"), "holds shuffled .*'rlu_atari'"),
        (with_only("image"), "'observations' is missing"),
    ],
    ids=["action", "frame", "transitions", "key"],
)
def test_bad_shards(read, save_shard, example, message):
    with pytest.raises(InputError, match=f"run_1-00000-of-00001: {message}"):
        read(save_shard(example))


@pytest.mark.parametrize("kept", [0, 0.05, 0.5, 0.9])
def test_truncated_shard(read, save_shard, kept):
    path = save_shard(logged_episode(), logged_episode(actions=[3, 1] * 20))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"run_1-00000-of-00001: .*truncated"):
        read(path)


@pytest.mark.parametrize(
    ("names", "game"),
    [
        (["Pong", "ms_pacman_run_1"], "MsPacman"),
        (["dqn", "UpNDown", "1", "replay_logs"], "UpNDown"),
        (["BreakoutNoFrameskip-v4"], "Breakout"),
    ],
)
def test_game_is_told_from_the_nearest_name(names, game):
    assert atari_logs.find_task(*names).name == game


def test_unknown_game(save_shard):
    with pytest.raises(InputError, match="cannot tell the Atari game"):
        open_source(save_shard(logged_episode(), game="downloads"))


def test_prepared_set_equals_its_raw_shard(read, assert_same, save_shard, save_tfds, tmp_path):
    examples = [logged_episode(), logged_episode(actions=[2, 0], last_discount=1.0)]
    prepared = [
        tfds.as_numpy(atari_utils.atari_example_to_rlds(example.SerializeToString()))
        for example in examples
    ]
    name, config = "rlu_atari_checkpoints_ordered", "Breakout_run_1"
    save_tfds(
        tmp_path / "tfds" / name / config / "1.1.0",
        name,
        dict(atari_utils.features_dict().items()),
        config,
        checkpoint_00=prepared[:1],
        checkpoint_01=prepared[1:],
    )
    assert_same(read(f"{name}/{config}").episodes, read(save_shard(*examples)).episodes)


@pytest.fixture
def save_checkpoint(tmp_path):
    """Saves a buffer with a row for each digit: 0 is padding, and 9 is a terminal step."""

    def save(rows, add_count, number=0):
        values = np.array(list(map(int, rows)), np.uint8)
        arrays = {
            "$store$_observation": np.tile(values[:, None, None], (1, 84, 84)),
            "$store$_action": (values > 0).astype(np.int32) * 2,
            "$store$_reward": values.astype(np.float32),
            "$store$_terminal": (values == 9).astype(np.uint8),
            "add_count": np.array(add_count),
        }
        folder = tmp_path / "Pong/1/replay_logs"
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in arrays.items():
            with gzip.open(folder / f"{name}_ckpt.{number}.gz", "wb") as file:
                np.save(file, array)
        return folder

    return save


@pytest.mark.parametrize(
    ("rows", "add_count", "episodes", "dropped"),
    [
        ("000129000347", 11, ["129", "34"], 7),
        ("690001290005", 23, ["129", "569"], 6),
        ("000129000129", 12, ["129", "129"], 6),
        ("000129000349", 23, ["129", "34", "9"], 6),
        ("009000127770", 8, ["9", "12"], 9),
    ],
    ids=["first file", "wrapped", "full", "wrapped at an end", "last file"],
)
def test_dqn_replay(read, save_checkpoint, rows, add_count, episodes, dropped):
    result = read(save_checkpoint(rows, add_count))
    found = ["".join(map(str, e.observation[:, 0, 0, 0])) for e in result.episodes]
    assert (sorted(found), result.dropped) == (sorted(episodes), dropped)
    for episode in result.episodes:
        assert np.array_equal(episode.reward, episode.observation[:, 0, 0, 0])
        assert episode.terminal == (episode.reward[-1] == 9)
        assert set(episode.action) == {3}


def test_dqn_replay_has_a_shard_for_each_checkpoint(read, save_checkpoint, tmp_path):
    save_checkpoint("000120", 5)
    folder = save_checkpoint("490003", 11, number=1)
    assert len(open_source(tmp_path / "Pong")) == 2
    assert read(folder).remarks["episodes that began in an earlier checkpoint"] == 1

    frames = folder / "$store$_observation_ckpt.0.gz"
    frames.write_bytes(frames.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"observation_ckpt.0.gz: .*truncated"):
        read(folder)
    (folder / "$store$_reward_ckpt.1.gz").unlink()
    with pytest.raises(InputError, match=r"reward_ckpt.1.gz does not exist"):
        open_source(folder)
