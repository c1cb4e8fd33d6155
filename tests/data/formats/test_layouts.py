"""Arrays with two axes of steps, groups of demonstrations, and data without rewards."""

import pickle
import sys
import types

import gymnasium as gym
import numpy as np
import pytest

from tf_dt import InputError, audit, load_episodes


def lanes(count=3, steps=12, seed=0):
    """`[lane, time]` arrays of slow random walks, in which each step has its own reward."""
    random = np.random.default_rng(seed)
    walk = (
        5 * random.normal(size=(count, 1, 4))
        + random.normal(size=(count, steps + 1, 4)).cumsum(1) / 9
    )
    return {
        "observations": np.float32(walk[:, :-1]),
        "next_observations": np.float32(walk[:, 1:]),
        "actions": random.integers(0, 3, (count, steps)),
        "rewards": 1 + np.arange(count * steps, dtype=np.float32).reshape(count, steps),
    }


def by_time(arrays):
    return {key: array.swapaxes(0, 1) for key, array in arrays.items()}


def without(arrays, *keys):
    return {key: array for key, array in arrays.items() if key not in keys}


def rewards(result):
    return [episode.reward.tolist() for episode in result.episodes]


@pytest.mark.parametrize("left_out", [(), ("next_observations",)])
def test_each_environment_is_read_in_its_own_order(read, save_hdf5, left_out):
    arrays = lanes()
    arrays["dones"], arrays["timeouts"] = np.zeros((2, 3, 12))
    arrays["dones"][0, 4] = arrays["dones"][1, 6] = arrays["timeouts"][1, 6] = 1
    stored = without(by_time(arrays), *left_out)
    for source in (stored, save_hdf5("buffer.hdf5", stored)):
        result = read(source)
        assert result.ends == [(5, True), (7, False), (7, False), (5, False), (12, False)]
        assert np.concatenate(rewards(result)).tolist() == list(range(1, 37))
        assert np.array_equal(result.episodes[2].observation[:7], arrays["observations"][1, :7])
        assert not result.unused


@pytest.mark.parametrize("count", [3, 12, 30])
def test_episodes_by_time_need_no_end_marks(read, count):
    arrays = lanes(count)
    result = read(without(arrays, "next_observations"))
    assert rewards(result) == arrays["rewards"].tolist()
    assert any("read as [episode, time]" in remark for remark in result.remarks)


def test_one_more_observation_than_steps_is_the_final_one(read):
    arrays = lanes()
    whole = np.concatenate([arrays["observations"], arrays.pop("next_observations")[:, -1:]], 1)
    result = read(arrays | {"observations": whole, "terminals": np.array([True, False, True])})
    assert result.ends == [(12, True), (12, False), (12, True)]
    assert np.array_equal([episode.observation for episode in result.episodes], whole)


@pytest.mark.parametrize("how", ["lengths", "mask", "zeros", "nan", "frozen"])
def test_padding_is_dropped(read, how):
    arrays, lengths = without(lanes(), "next_observations"), np.array([12, 5, 8])
    valid = np.arange(12) < lengths[:, None]
    arrays["terminals"] = np.arange(12) == lengths[:, None] - 1
    if how in ("lengths", "mask"):
        arrays[how] = lengths if how == "lengths" else valid
    else:
        arrays["rewards"][~valid] = arrays["actions"][~valid] = 0
        arrays["observations"][~valid] = {"zeros": 0, "nan": np.nan, "frozen": 7}[how]
    result = read(arrays)
    assert (result.ends, result.dropped) == ([(12, True), (5, True), (8, True)], 11)


def test_axes_that_nothing_tells_apart_are_refused(read):
    arrays = without(lanes(), "next_observations")
    arrays["observations"] = np.random.default_rng(0).normal(size=(3, 12, 4))
    arrays["dones"] = arrays["rewards"] == 5
    with pytest.raises(InputError, match=r"may be \[time, environment\] or \[episode, time\]"):
        read(arrays)
    assert [len(x) for x in read(arrays | {"time_axis": 1}).episodes] == [5, 7, 12, 12]
    assert len(read(arrays | {"time_axis": 0}).episodes) == 13


@pytest.fixture
def buffer(monkeypatch):
    """A ring of 12 rows for 3 environments, with the attributes of Stable-Baselines3's."""
    module = types.ModuleType("stable_baselines3.common.buffers")
    module.ReplayBuffer = type("ReplayBuffer", (), {"__module__": module.__name__})
    for name in ("stable_baselines3", "stable_baselines3.common", module.__name__):
        monkeypatch.setitem(sys.modules, name, module)
    ring = module.ReplayBuffer()
    arrays = by_time(lanes() | {"dones": np.zeros((3, 12))})
    arrays["actions"] = np.float32(arrays["actions"][..., None] - 1)
    vars(ring).update({key: np.roll(array, 5, axis=0) for key, array in arrays.items()})
    vars(ring).update(pos=5, full=True, n_envs=3, action_space=gym.spaces.Box(0, 4, (1,), seed=0))
    return ring


def test_a_full_ring_starts_at_its_oldest_row_in_the_environments_units(read, buffer, tmp_path):
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps(buffer, pickle.HIGHEST_PROTOCOL))
    for source in (buffer, tmp_path / "buffer.pkl"):
        result = read(source)
        assert rewards(result) == lanes()["rewards"].tolist()
        assert np.array_equal(result.episodes[1].action[:, 0], 2 * lanes()["actions"][1])


def test_rows_that_a_ring_never_wrote_are_left_out(read, buffer):
    buffer.full = False
    assert rewards(read(buffer)) == lanes()["rewards"][:, -5:].tolist()


@pytest.mark.parametrize("count", [1, 3])
def test_a_buffers_arrays_lose_the_rows_that_are_still_zero(read, count):
    arrays = by_time(lanes(count) | {"dones": np.zeros((count, 12))})
    for array in arrays.values():
        array[8:] = 0
    assert rewards(read(arrays)) == lanes(count)["rewards"][:, :8].tolist()


@pytest.fixture
def demonstrations(save_hdf5):
    arrays = {"mask/valid": np.array(["demo_10", "demo_2"], "S")}
    for number in range(11):
        demo = {"obs/object": np.full((6, 2), number), "states": np.zeros((6, 9))}
        demo |= {
            "actions": np.zeros((6, 3)),
            "rewards": np.arange(6) > 3,
            "dones": np.arange(6) > 3,
        }
        arrays |= {f"data/demo_{number}/{key}": array for key, array in demo.items()}
    return save_hdf5("lift.hdf5", arrays)


def test_each_of_robomimics_groups_is_one_episode(read, demonstrations):
    result = read(demonstrations)
    assert (result.ends, result.unused) == ([(6, True)] * 11, {"states"})
    assert [episode.observation["object"][0, 0] for episode in result.episodes] == [*range(11)]


def test_robomimics_filter_keys_are_splits(read, demonstrations):
    chosen = read(demonstrations, split="valid").episodes
    assert [episode.observation["object"][0, 0] for episode in chosen] == [2, 10]
    with pytest.raises(InputError, match="Unknown split 'train'"):
        read(demonstrations, split="train")


def test_data_without_rewards_is_demonstrations(arrays):
    flat = without(arrays, "rewards")
    listed = [{"obs": np.ones((4, 2)), "acts": np.ones((4, 1))}]
    for source, steps in ((flat, 14), (listed, 4), (without(lanes(), "rewards"), 36)):
        episodes = load_episodes(source)
        assert (episodes.steps, episodes.has_rewards, episodes.returns().any()) == (steps, 0, 0)
        assert "stores no rewards" in str(audit(episodes))
    assert load_episodes(arrays).has_rewards
