"""Tasks, further fields, the spec and the fingerprint of loaded data."""

import dataclasses
import pickle

import h5py
import numpy as np
import pytest

import tf_dt
from tests.data.logs import log, on
from tf_dt import InputError
from tf_dt.specs import ArraySpec, Task


@pytest.fixture
def one_episode_files(tmp_path):
    names = ["3fa9", "ep_01_ret20", "monday/run", "tuesday/run", "20240101T1200-7"]
    paths = [tmp_path / f"demos/{name}.npz" for name in names]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **log(1, seed=number, rewards=np.full(6, number)))
    return paths


def test_file_names_make_no_tasks(one_episode_files, tmp_path):
    for source in (tmp_path / "demos", tmp_path / "demos/**/*.npz", one_episode_files):
        episodes = tf_dt.load_episodes(source)
        assert episodes.task_names == ["demos"]
        assert episodes.top_fraction(0.2).returns().tolist() == [24]
        assert {episode.task for episode in episodes} == {Task("demos")}


def test_pooled_files_say_how_to_keep_them_apart(one_episode_files):
    with pytest.raises(InputError, match=r"only one task to balance.*`mix`"):
        tf_dt.load_episodes(one_episode_files).balance_tasks()
    mixed = tf_dt.mix([tf_dt.load_episodes(path) for path in one_episode_files[:2]])
    assert mixed.balance_tasks().task_names == ["3fa9", "ep_01_ret20"]


def test_the_fingerprint_ignores_names_order_and_container(one_episode_files, tmp_path):
    before = tf_dt.load_episodes(tmp_path / "demos").fingerprint
    one_episode_files[0].rename(tmp_path / "demos/zebra.npz")
    path = one_episode_files[1]
    path.with_suffix(".pkl").write_bytes(pickle.dumps([dict(np.load(path))]))
    path.unlink()
    assert tf_dt.load_episodes((tmp_path / "demos").rename(tmp_path / "b")).fingerprint == before


def test_the_fingerprint_changes_with_any_value():
    frames = np.zeros((24, 8, 8, 3), np.uint8)
    touched = frames.copy()
    touched[7, 3, 3, 1] = 1
    arrays = log(cost=np.zeros(24))
    swapped = np.r_[1, 0, 2:24]
    variants = [
        {},
        {"actions": 2 - arrays["actions"]},
        {"rewards": arrays["rewards"][swapped]},
        {"observations": arrays["observations"][swapped]},
        {"observations": frames},
        {"observations": touched},
        {"terminals": on([5, 11, 17])},
        {"cost": on([3]) * 1.0},
        *({"next_obs": np.r_[arrays["observations"][1:], [[x] * 3]]} for x in (0.0, 1.0)),
    ]
    found = {tf_dt.load_episodes(arrays | x, fields=["cost"]).fingerprint for x in variants}
    assert len(found) == len(variants)


def test_the_fingerprint_is_the_one_that_runs_have_stored():
    arrays = log(observations=np.arange(48.0).reshape(24, 2), actions=np.arange(24) % 2)
    assert tf_dt.load_episodes(arrays | {"rewards": np.ones(24)}).fingerprint == "24136510b0861ece"


def test_logged_actions_are_those_of_the_selected_episodes():
    arrays = log(actions=np.repeat([1, 1, 3, 4], 6), rewards=np.arange(24.0))
    episodes = tf_dt.mix([tf_dt.load_episodes([log(1)]), tf_dt.load_episodes(arrays)])
    assert episodes.spec.logged_actions["arrays"] == (1, 3, 4)
    assert episodes.top_fraction(0.5).spec.logged_actions["arrays"] == (3, 4)
    assert tf_dt.load_episodes(log(actions=np.ones((24, 2)))).spec.logged_actions == {}


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_only_features_that_float32_would_lose_get_an_offset(dtype):
    small = np.arange(48).reshape(24, 2) % 5
    parts = {"plain": small.astype(dtype), "far": (small + np.array([10**9, 0])).astype(dtype)}
    episodes = tf_dt.load_episodes(log(observations=parts))
    assert episodes.spec.offsets == {"observation/far": (1e9 + 2, 0)}
    mean, deviation = episodes.mean_and_deviation("observation/far")
    np.testing.assert_allclose([mean - [1e9, 0], deviation], [small.mean(0), small.std(0)], 1e-6)
    assert np.array_equal(next(iter(episodes)).observation["far"], parts["far"][:6])


@pytest.mark.parametrize("scale", [1e-7, 1e-12])
def test_tiny_features_and_rewards_keep_their_statistics(scale):
    arrays = log()
    observations = np.c_[arrays["observations"] * scale, np.full(24, 0.1)]
    episodes = tf_dt.load_episodes(
        log(observations=observations, rewards=arrays["rewards"] * scale)
    )
    _, deviation = episodes.mean_and_deviation("observation")
    np.testing.assert_allclose(deviation, [*observations.std(0)[:3], 0], 1e-6)
    total = arrays["rewards"].sum() * scale
    assert episodes.returns().sum() == pytest.approx(total, rel=1e-6, abs=0)
    assert f"Reward sum   {total:.3g}" in str(tf_dt.audit(episodes))


def test_further_fields_are_kept_from_every_container(tmp_path):
    arrays = log(**{"infos/cost": np.arange(24.0), "lives": np.ones((24, 2), int), "note": on([])})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    np.savez(tmp_path / "a.npz", **arrays)
    dicts = [{key: x[start : start + 6] for key, x in arrays.items()} for start in range(0, 24, 6)]
    for source in (arrays, dicts, tmp_path / "a.h5", tmp_path / "a.npz"):
        assert tf_dt.audit(tf_dt.load_episodes(source)).summary["unused"] == sorted(
            arrays.keys() - log()
        )
        episodes = tf_dt.load_episodes(source, fields=["infos/cost", "lives"])
        assert episodes.spec.extras == {
            "infos/cost": ArraySpec((), "float32"),
            "lives": ArraySpec((2,), "int32"),
        }
        assert list(episodes)[1].extras["infos/cost"].tolist() == [6, 7, 8, 9, 10, 11]
        assert "Unused keys  note\n" in str(tf_dt.audit(episodes))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("discount", np.ones(24), "field of every window"),
        ("cots", None, "Did you mean 'cost'"),
        ("cost", np.ones(7), "unequal lengths"),
        ("cost", np.array(["a"] * 24), "should be numbers"),
        ("cost", np.full(24, 2**40), "beyond 32 bits"),
        ("cost", np.full(24, np.nan), "episode 0, step 0: cost is NaN"),
    ],
)
def test_fields_that_cannot_be_kept_are_refused(name, values, message):
    with pytest.raises(InputError, match=message):
        tf_dt.load_episodes(log(**{"cost": np.ones(24), name: values}), fields=[name])


def test_a_task_passes_through_the_index_untouched():
    task = Task("lake", "Lake-v1", environment_options='{"a": 1}', reference_scores=(0.0, 2.5))
    episode = dataclasses.replace(next(iter(tf_dt.load_episodes(log()))), task=task)
    assert tf_dt.load_episodes([episode]).spec.tasks == (task,)


def test_a_final_observation_of_nan_is_left_out():
    upcoming = np.roll(log()["observations"], -1, axis=0)
    upcoming[5], upcoming[11] = np.nan, 0
    episodes = tf_dt.load_episodes(log(next_observations=upcoming))
    assert episodes.table["final_observation"].tolist() == [False, True, False, True]
    assert "NaN or infinite, left out: 1" in str(tf_dt.audit(episodes))
