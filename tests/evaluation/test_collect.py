import shutil

import h5py
import numpy as np
import pytest

import tf_dt
from tests.builders import TINY
from tf_dt import InputError
from tf_dt.evaluation import collect


def recipe(folder, *plays):
    (folder / "recipe.toml").write_text("".join(f"[[play]]\n{play}\n" for play in plays))
    return folder / "recipe.toml"


BOXING = """environment = "Boxing"
policy = "teacher"
episodes = 4
epsilon = [0, 1]
max_steps = 200
noop_max = 30"""
CARTPOLE = 'environment = "CartPole-v1"\npolicy = "random"\nepisodes = 20'


def test_skill_varies_and_the_data_does_not_depend_on_the_workers(tmp_path):
    for workers in (1, 2):
        tf_dt.collect(recipe(tmp_path, BOXING), tmp_path / str(workers), workers)
    alone, shared = (tf_dt.load_episodes(tmp_path / name) for name in "12")
    assert alone.fingerprint == shared.fingerprint
    assert alone.returns()[:2].mean() > alone.returns()[2:].mean() + 15
    assert np.asarray(next(iter(alone)).observation).shape == (201, 84, 84, 1)


def test_recorded_steps_are_the_environments(tmp_path):
    (episode,) = tf_dt.record(
        lambda observation, random: random.integers(2), "CartPole-v1", 1, seed=4
    )
    environment = collect.make_environments("CartPole-v1", 1, collect.RolloutSettings())
    observations = [environment.reset(np.array([True]), np.array([4]))]
    observations += [environment.step(action[None])[0] for action in episode.action]
    np.testing.assert_array_equal(episode.observation, np.concatenate(observations))
    assert episode.terminal and episode.task.environment == "CartPole-v1"


def test_an_exported_policy_collects(tmp_path):
    tf_dt.collect(recipe(tmp_path, CARTPOLE), tmp_path / "random", 1)
    model = tf_dt.from_preset("dt", tf_dt.load_episodes(tmp_path / "random"), **TINY)
    model.fields["action"].head.bias.assign([0, 9])
    tf_dt.export(tf_dt.make_policy(model), tmp_path / "policy")
    tf_dt.collect(recipe(tmp_path, CARTPOLE.replace("random", "policy")), tmp_path / "played", 1)
    played = tf_dt.load_episodes(tmp_path / "played")
    assert len(played) == 20 and all(episode.action.all() for episode in played)

    model.fields["action"].head.bias.assign([9, 0])
    shutil.rmtree(tmp_path / "policy")
    tf_dt.export(tf_dt.make_policy(model), tmp_path / "policy")
    tf_dt.collect(tmp_path / "recipe.toml", tmp_path / "again", 1)
    assert not any(episode.action.any() for episode in tf_dt.load_episodes(tmp_path / "again"))


HOPPER = 'environment = "Hopper-v5"\npolicy = "{}"\nepisodes = 8'


def test_a_stored_behaviour_policy_is_a_squashed_gaussian(tmp_path):
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        for name, shape, bias in [
            ("fc0", (5, 11), 1),
            ("fc1", (5, 5), 1),
            ("last_fc", (3, 5), 0.5),
            ("last_fc_log_std", (3, 5), -30),
        ]:
            file[f"metadata/policy/{name}/weight"] = np.zeros(shape)
            file[f"metadata/policy/{name}/bias"] = np.full(shape[0], bias)
    tf_dt.collect(recipe(tmp_path, HOPPER.format("d4rl.hdf5")), tmp_path / "out", 1)
    np.testing.assert_allclose(
        next(iter(tf_dt.load_episodes(tmp_path / "out"))).action, np.tanh(0.5), 1e-5
    )


def test_d4rls_medium_policy_plays_at_a_medium_level(shared, tmp_path):
    tf_dt.collect(
        recipe(tmp_path, HOPPER.format(shared / "data/d4rl/hopper_medium-v2.hdf5")),
        tmp_path / "out",
        1,
    )
    assert 900 < tf_dt.load_episodes(tmp_path / "out").returns().mean() < 1700


def test_an_interrupted_collection_leaves_nothing(tmp_path, monkeypatch):
    done, record_job = [], collect._record_job

    def interrupted(*job):
        if done:
            raise KeyboardInterrupt
        done.append(job)
        return record_job(*job)

    monkeypatch.setattr(collect, "_record_job", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tf_dt.collect(recipe(tmp_path, CARTPOLE), tmp_path / "out", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.toml"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Boxing", "Boxin", "Did you mean 'Boxing'"),
        ("Boxing", "Alien", "game with a teacher 'Alien'"),
        ("teacher", "techer", "techer does not exist"),
        ("episodes", "episods", "play.1: Unknown setting 'episods'. Did you mean 'episodes'"),
        ("[0, 1]", "[2]", "play.1.epsilon.0: Input should be less than or equal to 1"),
    ],
)
def test_a_bad_recipe_is_refused_before_any_play(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        tf_dt.collect(recipe(tmp_path, BOXING, BOXING.replace(old, new)), tmp_path / "out")
