"""D4RL, d3rlpy, npz, trajectory lists and arrays in memory, which share one splitter."""

import pickle

import numpy as np
import pytest

from tf_dt.data.formats import hdf5, open_source
from tf_dt.errors import InputError

ENDS = [(3, True), (4, False), (5, True), (2, False)]


def test_terminal_wins_and_the_unflagged_tail_is_kept(read, arrays):
    result = read(arrays)
    assert result.ends == ENDS
    assert result.dropped == 0
    assert result.remarks == {"episodes with no end flag, kept as truncated": 1}
    assert np.array_equal(np.concatenate([e.reward for e in result.episodes]), arrays["rewards"])


def test_final_observation_is_kept_only_when_real(read, arrays):
    assert np.array_equal(read(arrays).episodes[0].observation[3], arrays["next_observations"][2])
    shifted = arrays | {"next_observations": np.roll(arrays["observations"], -1, axis=0)}
    assert len(read(shifted).episodes[0].observation) == 3
    del arrays["next_observations"]
    assert len(read(arrays).episodes[0].observation) == 3


def test_every_container_gives_the_same_episodes(read, assert_same, arrays, save_hdf5, tmp_path):
    np.savez(tmp_path / "arrays.npz", **arrays, infos=np.array([{}]))
    (tmp_path / "arrays.pkl").write_bytes(pickle.dumps(arrays))
    as_in_v1 = {key: value.astype(np.float32) for key, value in arrays.items()}
    save_hdf5("arrays.hdf5", as_in_v1 | {"rewards": as_in_v1["rewards"][:, None]})
    for suffix in ("npz", "pkl", "hdf5"):
        assert_same(read(tmp_path / f"arrays.{suffix}").episodes, read(arrays).episodes)


@pytest.mark.parametrize("rows", [1, 3, 5])
def test_shards_of_a_file_cover_it_once(read, assert_same, arrays, save_hdf5, monkeypatch, rows):
    monkeypatch.setattr(hdf5, "ROWS_PER_SHARD", rows)
    path = save_hdf5("arrays.hdf5", arrays)
    assert len(open_source(path)) == -(-14 // rows)
    assert_same(read(path).episodes, read(arrays).episodes)


@pytest.mark.parametrize(
    ("name", "task", "environment"),
    [
        ("hopper_medium-v2", "Hopper", "Hopper-v5"),
        ("hopper-expert-v0", "Hopper", "Hopper-v5"),
        ("walker2d_medium", "", None),
        ("grasshopper", "", None),
    ],
)
def test_task_comes_from_the_name_if_the_sizes_fit(
    read, arrays, save_hdf5, name, task, environment
):
    found = read(save_hdf5(f"{name}.hdf5", arrays)).episodes[0].task
    assert (found.name, found.environment) == (task, environment)


def test_only_d4rl_without_timeouts_is_cut_at_its_time_limit(read, save_hdf5):
    arrays = {
        "observations": np.zeros((2500, 11)),
        "actions": np.zeros((2500, 3)),
        "rewards": np.ones(2500),
        "terminals": np.arange(2500) == 1199,
    }
    cut = [(1000, False), (200, True), (1000, False), (300, False)]
    assert read(save_hdf5("hopper.hdf5", arrays)).ends == cut
    assert read(save_hdf5("other.hdf5", arrays)).ends == [(1200, True), (1300, False)]


def test_break_in_continuity_is_reported(read, arrays):
    arrays["timeouts"][6] = False
    assert read(arrays).remarks["steps whose next observation is not the following one"] == 1


def test_shuffled_transitions_are_refused(read, arrays):
    order = np.random.default_rng(0).permutation(14)
    with pytest.raises(InputError, match=r"shuffled transitions.*episodic"):
        read({key: value[order] for key, value in arrays.items()})
    with pytest.raises(InputError, match=r"single transitions.*episodic"):
        read([{key: value[row] for key, value in arrays.items()} for row in order])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.ones(13)}, "unequal lengths.*rewards has 13"),
        ({"rewards": np.ones((14, 2))}, "one number a step"),
        ({"timeouts": np.full(14, np.nan)}, "timeouts hold NaN"),
        ({"next_observations": np.ones((14, 2))}, r"next observations are \[2\]"),
        ({"actions": None}, "'actions' is missing"),
        ({"terminals": None, "timeouts": None}, "'terminals' is missing"),
    ],
)
def test_bad_arrays_name_the_file_and_cause(read, arrays, save_hdf5, change, message):
    arrays = {key: value for key, value in (arrays | change).items() if value is not None}
    with pytest.raises(InputError, match=f"bad.hdf5: .*{message}"):
        read(save_hdf5("bad.hdf5", arrays))


@pytest.mark.parametrize(
    ("stored", "dtype", "shape", "seen_as"),
    [
        ((84, 84), "uint8", (84, 84, 1), "uint8"),
        ((4, 20, 30), "uint8", (20, 30, 4), "uint8"),
        ((20, 30, 3), "uint8", (20, 30, 3), "uint8"),
        ((7, 7), "uint8", (7, 7), "float32"),
        ((5,), "float64", (5,), "float64"),
        ((5,), "int64", (5,), "float64"),
        ((5,), "int16", (5,), "float32"),
    ],
)
def test_observation_shapes(read, stored, dtype, shape, seen_as):
    trajectory = {"obs": np.ones((2, *stored), dtype), "actions": [[1], [0]], "rewards": [0, 1]}
    (episode,) = read([trajectory]).episodes
    assert (episode.observation.shape[1:], episode.observation.dtype) == (shape, seen_as)
    assert episode.action.tolist() == [1, 0]


def test_nested_observations_and_actions(read):
    trajectory = {
        "observation": {"arm": {"angle": np.ones((3, 2))}, "goal": np.ones(3), "hint": ["a"] * 3},
        "action": {"wrist": np.full((2, 2), 2.0), "grip": np.ones(2, bool)},
        "reward": np.ones(2),
        "terminal": True,
    }
    (episode,) = read([trajectory]).episodes
    assert list(episode.observation) == ["arm/angle", "goal", "hint"]
    assert (len(episode.observation["goal"]), episode.terminal) == (3, True)
    assert episode.action.tolist() == [[1, 2, 2]] * 2
    assert list(read([trajectory], observation_keys=["goal"]).episodes[0].observation) == ["goal"]
    with pytest.raises(InputError, match="Did you mean 'arm/angle'"):
        read([trajectory], observation_keys=["arm/angel"])


@pytest.mark.parametrize("plural", ["s", ""])
def test_pickled_trajectories(read, arrays, tmp_path, plural):
    del arrays["timeouts"]
    trajectories = [
        {key[:-1] + plural: value[rows] for key, value in arrays.items()}
        for rows in np.split(np.arange(14), [3, 7, 12])
    ]
    (tmp_path / "demos.pkl").write_bytes(pickle.dumps(trajectories))
    result = read(tmp_path / "demos.pkl")
    assert (result.ends, result.remarks) == (ENDS, {})


def test_imitation_archive(read, tmp_path):
    arrays = {"acts": np.arange(5), "rews": np.ones(5), "indices": [2], "terminal": [False, True]}
    np.savez(tmp_path / "good.npz", obs=np.arange(7.0), infos=np.array([{}] * 5), **arrays)
    result = read(tmp_path / "good.npz")
    assert result.ends == [(2, False), (3, True)]
    assert result.episodes[1].observation.tolist() == [3, 4, 5, 6]

    np.savez(tmp_path / "bad.npz", obs=np.arange(5.0), **arrays)
    with pytest.raises(InputError, match=r"bad.npz: arrays have unequal lengths"):
        read(tmp_path / "bad.npz")


def test_d3rlpy_1_ends_only_at_episode_terminals(read, save_hdf5):
    arrays = {
        "observations": np.zeros((5, 4)),
        "actions": np.ones(5, np.float32),
        "rewards": np.ones(5),
        "terminals": [0, 1, 1, 0, 0],
        "episode_terminals": [0, 0, 1, 0, 1],
        "discrete_action": True,
    }
    result = read(save_hdf5("cartpole.h5", arrays))
    assert (result.ends, result.remarks) == ([(3, True), (2, False)], {})
    assert result.episodes[0].action.dtype == np.int64


def test_d3rlpy_2_has_arrays_for_each_episode(read, save_hdf5):
    arrays = {"num_episodes": 2}
    for index, steps in enumerate([3, 2]):
        arrays |= {
            f"observations_{index}_0": np.zeros((steps, 1, 84, 84), np.uint8),
            f"observations_{index}_1": np.zeros((steps, 2)),
            f"actions_{index}": np.ones((steps, 1), np.float32),
            f"rewards_{index}": np.ones((steps, 1)),
            f"terminated_{index}": index == 0,
        }
    result = read(save_hdf5("buffer.h5", arrays))
    assert result.ends == [(3, True), (2, False)]
    assert result.episodes[1].action.tolist() == [1, 1]
    assert result.episodes[1].observation["0"].shape == (2, 84, 84, 1)


@pytest.mark.parametrize("later", [[0.5, 1.0], [-1.0, 1.0]])
def test_d3rlpy_2_actions_are_continuous_if_any_episode_says_so(
    read, save_hdf5, monkeypatch, later
):
    monkeypatch.setattr(hdf5, "ROWS_PER_SHARD", 2)
    arrays = {"num_episodes": 2, "version": "2.1"}
    for index, actions in enumerate([[0.0, 0.0], later]):
        columns = {
            "observations": np.eye(2),
            "actions": actions,
            "rewards": [1, 1],
            "costs": [0, 1],
        }
        arrays |= {f"{key}_{index}": x for key, x in (columns | {"terminated": True}).items()}
    result = read(save_hdf5("buffer.h5", arrays))
    assert [episode.action.tolist() for episode in result.episodes] == [
        [[0], [0]],
        [[x] for x in later],
    ]
    assert result.unused == {"costs"}
