"""Files that other people wrote, against the counts that came with them."""

import pytest

from tf_dt.data.formats import open_source
from tf_dt.data.formats.rlds_writer import write_rlds

COUNTS = {
    "rl_unplugged/Asterix/run_1-00000-of-00001": (2, 1164, 57),
    "d4rl/hopper_medium-v2.hdf5": (2, 911, 2877.91),
    "d4rl/hopper_medium.hdf5": (2, 524, 1720.03),
    "d4rl/hopper_medium_replay-v1.hdf5": (2, 49, 48.25),
    "d4rl/hopper_random-v1.hdf5": (2, 50, 48.47),
    "d4rl/halfcheetah_medium-v2.hdf5": (2, 2000, 9549.50),
    "d4rl/halfcheetah_medium.hdf5": (2, 1898, 7972.60),
    "d4rl/halfcheetah_medium_replay-v1.hdf5": (2, 2000, -608.60),
    "d4rl/halfcheetah_random-v1.hdf5": (2, 2000, -599.36),
    "minari/D4RL/door/human-v2": (25, 6729, 20070.33),
    "d3rlpy/cartpole_v1.1.0.h5": (1582, 99866, 99866),
    "rlds_bridge/bridge_dataset/1.0.0": (25, 250, 0),
    "cs285/expert_data_Hopper-v4.pkl": (2, 2000, 7435.03),
    "stable_baselines/expert_pendulum.npz": (100, 20000, -14987.28),
    "rllib/small.json": (3, 102, 102),
    "rllib/cartpole-v1_large": (21, 4137, 4137),
    "lerobot_g1": (100, 35965, 0),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_hold_before_and_after_conversion(name, shared, read, assert_same, tmp_path):
    episodes = read(shared / "data" / name).episodes
    reward = sum(episode.reward.sum(dtype=float) for episode in episodes)
    counts = (len(episodes), sum(map(len, episodes)), reward)
    assert counts == pytest.approx(COUNTS[name], abs=0.006)

    write_rlds(episodes, tmp_path / "out")
    assert_same(read(tmp_path / "out").episodes, episodes)


def test_medium_and_random_files_are_one_task(shared, read):
    (task,) = {episode.task for episode in read(shared / "data/d4rl/hopper*").episodes}
    assert (task.name, task.environment, task.action.high) == ("Hopper", "Hopper-v5", (1, 1, 1))


def test_bridge_keeps_jpeg_frames_and_instructions(shared, read):
    episode = read(shared / "data/rlds_bridge", split="val").episodes[0]
    assert list(episode.observation)[4:] == ["language_embedding", "language_instruction", "state"]
    assert episode.observation["language_instruction"].dtype.kind == "U"
    assert episode.observation["image_0"].shape == (10, 64, 64, 3)
    assert episode.task.jpeg


def test_metadata_without_its_shards_is_refused(shared):
    with pytest.raises(ValueError, match="tfrecord-00000-of-00256 does not exist"):
        open_source(shared / "data/rl_unplugged/tfds_metadata_Pong_run_1_1.1.0")
