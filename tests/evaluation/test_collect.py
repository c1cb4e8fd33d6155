import shutil
import signal
import subprocess
import sys
import time

import gymnasium
import h5py
import numpy as np
import psutil
import pytest

import tf_dt
from tests.builders import TINY
from tf_dt import InputError
from tf_dt.evaluation import collect, seeds


def recipe(folder, *plays, seed=0):
    tables = "".join(f"[[play]]\n{play}\n" for play in plays)
    (folder / "recipe.toml").write_text(f"seed = {seed}\n{tables}")
    return folder / "recipe.toml"


def collected(folder, *plays, seed=0):
    shutil.rmtree(folder / "out", ignore_errors=True)
    tf_dt.collect(recipe(folder, *plays, seed=seed), folder / "out", 1)
    return list(tf_dt.load_episodes(folder / "out"))


def contents(episodes):
    return {np.asarray(episode.observation).tobytes() for episode in episodes}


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
    assert not any("LokyProcess" in " ".join(x.cmdline()) for x in psutil.Process().children())
    assert alone.returns()[:2].mean() > alone.returns()[2:].mean() + 15
    assert np.asarray(next(iter(alone)).observation).shape == (201, 84, 84, 1)


def test_recorded_steps_are_the_environments(tmp_path):
    (episode,) = tf_dt.record(
        lambda observation, random: random.integers(2), "CartPole-v1", 1, first_seed=4
    )
    environment = collect.make_environments("CartPole-v1", 1, collect.RolloutSettings())
    observations = [environment.reset(np.array([True]), np.array([4]))]
    observations += [environment.step(action[None])[0] for action in episode.action]
    np.testing.assert_array_equal(episode.observation, np.concatenate(observations))
    assert episode.terminal and episode.task.environment == "CartPole-v1"


@pytest.mark.slow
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
    done, record_episodes = [], collect.record_episodes

    def interrupted(*job):
        if done:
            raise KeyboardInterrupt
        done.append(job)
        return record_episodes(*job)

    monkeypatch.setattr(collect, "record_episodes", interrupted)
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


def test_no_two_recordings_share_an_episode_and_none_is_evaluations(tmp_path):
    def by_function(**seed):
        return list(tf_dt.record(lambda *_: 0, "CartPole-v1", 20, **seed))

    recordings = [
        collected(tmp_path, CARTPOLE.replace("20", "100")),
        collected(tmp_path, CARTPOLE, CARTPOLE, seed=1),
        collected(tmp_path, CARTPOLE.replace("20", "10"), seed=2),
        *(by_function(), by_function(seed=1), by_function(first_seed=0)),
    ]
    starts = [episode.observation[0].tobytes() for episodes in recordings for episode in episodes]
    assert len(set(starts)) == len(starts) == 210
    first = gymnasium.make("CartPole-v1").reset(seed=1_000_000)[0]
    assert first.tobytes() in starts[:100], "seed 0 records what it always has"


def test_blocks_of_seeds_are_apart_even_in_31_bits():
    full = [
        seeds.recording_seeds(seed, block, seeds.MAX_EPISODES)
        for seed in (0, 1, 42, seeds.MAX_SEED)
        for block in range(1, seeds.RECORD_BLOCK + 1)
    ]
    firsts = np.sort([block.start for block in full])
    assert firsts[0] >= seeds.MAX_EPISODES and np.diff(firsts).min() >= seeds.MAX_EPISODES
    narrow = [seeds.recording_seeds(seed, 1, 1).start % 2**31 for seed in range(10_000)]
    assert np.diff(np.sort(narrow)).min() > 10_000


def test_an_environment_of_32_bit_seeds_takes_any_recording_seed():
    class Legacy(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=int(np.random.RandomState(seed).randint(2**30)))

    def make():
        return Legacy(gymnasium.make("CartPole-v1"))

    both = [
        *tf_dt.record(lambda *_: 0, make, 3, seed=7),
        *tf_dt.record(lambda *_: 0, make, 3, seed=8),
    ]
    assert len(contents(both)) == 6


def test_a_teachers_episodes_differ_by_default(tmp_path):
    teacher = 'environment = "Breakout"\npolicy = "teacher"\nepisodes = 3\nmax_steps = 100'
    assert len(contents(collected(tmp_path, teacher) + collected(tmp_path, teacher, seed=1))) == 6
    with pytest.warns(UserWarning, match="3 identical episodes of Breakout"):
        assert len(contents(collected(tmp_path, teacher + "\nsticky_actions = 0"))) == 1


def test_blackjack_is_gymnasiums_card_game(tmp_path):
    hands = collected(tmp_path, CARTPOLE.replace("CartPole", "Blackjack"))
    assert (len(hands[0].observation), hands[0].task.action.size) == (3, 2)


def test_an_epsilon_without_episodes_is_reported(tmp_path):
    with pytest.warns(UserWarning, match=r"no episodes left for epsilon \[1.0\]"):
        collected(tmp_path, CARTPOLE.replace("20", "1") + "\nepsilon = [0, 1]")


@pytest.mark.slow
def test_a_killed_collection_leaves_no_process_and_no_lasting_folder(tmp_path):
    endless = recipe(tmp_path, CARTPOLE.replace("20", "1_000_000"))
    arguments = ["collect", endless, "--out", tmp_path / "out", "--workers", "2"]
    with subprocess.Popen([sys.executable, "-m", "tf_dt", *arguments]) as command:
        try:
            while not any(path.is_file() for path in tmp_path.glob(".*/**/0")):
                assert command.poll() is None
                time.sleep(0.1)
            children = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.send_signal(signal.SIGKILL)
    _, left = psutil.wait_procs(children, timeout=10)
    alive = [child for child in left if child.status() != psutil.STATUS_ZOMBIE]
    for child in alive:
        child.kill()
    assert len(children) >= 2 and not alive
    collected(tmp_path, CARTPOLE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "recipe.toml"]
