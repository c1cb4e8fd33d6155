import signal

import gymnasium
import numpy as np
import pytest

import tf_dt
from tests.builders import random_episodes
from tf_dt import InputError
from tf_dt.training.online.experience import ExperienceLog
from tf_dt.training.online.exploration import Actors, OnlineSettings
from tf_dt.training.periodic import Progress


def train(out, preset="c51", environments=("CartPole-v1",), steps=300, **online):
    images = {} if preset == "c51" else {"channels": (2, 2, 2)}
    return tf_dt.train(
        preset,
        out,
        model={"width": 8, "hidden": (), "precision": "float32"} | images,
        online={"environments": environments, "warmup": 100, "copies": 2} | online,
        training={"steps": steps, "batch_size": 4, "checkpoint_every": 100},
    )


@pytest.fixture
def played(monkeypatch):
    """The epsilon of each environment step."""
    epsilons, act = [], Actors.act

    def counted(self, state, observation, reward, is_first):
        epsilons.extend([self.epsilon] * len(reward))
        return act(self, state, observation, reward, is_first)

    monkeypatch.setattr(Actors, "act", counted)
    return epsilons


def test_steps_keep_pace_with_updates_and_are_logged_as_rlds(played, tmp_path):
    train(tmp_path, update_period=3, epsilon_steps=600, keep_experience=True, capacity=200)
    warmup = played.count(1.0)
    assert 100 <= warmup < 250 and len(played) - warmup == 3 * 300
    assert played[-1] == 0.01 and played == sorted(played, reverse=True)

    episodes = tf_dt.load_episodes(tmp_path / "experience")
    assert len(played) - 300 < episodes.steps <= len(played)
    simulator = gymnasium.make("CartPole-v1").unwrapped
    for episode in episodes:
        simulator.reset()
        simulator.state = episode.observation[-2]
        following, _, terminated, _, _ = simulator.step(int(episode.action[-1]))
        np.testing.assert_allclose(following, episode.observation[-1], atol=1e-5)
        assert terminated == episode.terminal


def test_a_stopped_run_finds_its_replay_again(played, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "fire", lambda *_: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(tf_dt.Stopped, match="at step 50"):
            train(tmp_path)
    played.clear()
    assert train(tmp_path).optimizer.iterations == 300
    assert len(played) == 4 * 250  # No second warm-up.


def test_the_log_keeps_what_the_replay_holds(tmp_path):
    log = ExperienceLog(str(tmp_path))
    for length in (5, 6, 7):
        log.append(random_episodes("discrete", [length]))
    log.trim(8)
    assert [len(e) for e in ExperienceLog(str(tmp_path)).newest(100)] == [6, 7]


@pytest.mark.slow
def test_several_games_share_one_network_and_each_tries_its_own_actions(tmp_path):
    games = ("Breakout", "Freeway")
    train(tmp_path, "multi_game_c51_small", games, steps=10, max_steps=50, keep_experience=True)
    by_game = tf_dt.load_episodes(tmp_path / "experience").by_task()
    assert set(by_game) == set(games)
    tried = {game: set(np.concatenate([e.action for e in by_game[game]])) for game in games}
    assert tried == {"Breakout": {0, 1, 3, 4}, "Freeway": {0, 2, 5}}
    assert set(tf_dt.evaluate(tf_dt.load_policy(tmp_path), episodes=1, max_steps=3).games) == set(
        games
    )


def test_what_cannot_learn_online_is_refused(tmp_path):
    online = {"environments": ["CartPole-v1"]}
    with pytest.raises(InputError, match="Only value methods"):
        tf_dt.train("dt", tmp_path / "a", online=online)
    with pytest.raises(InputError, match="no `--data`"):
        tf_dt.train("dqn", tmp_path / "a", online=online, data={"sources": ["x"]})
    (tmp_path / "run.toml").write_text('preset = "dqn"\nonline.environments = ["os:X-v0"]')
    with pytest.raises(InputError, match="would import a module"):
        tf_dt.train(tmp_path / "run.toml", tmp_path / "a")
    with pytest.raises(InputError, match="actor --out"):
        OnlineSettings.parse(online, {"replay": "127.0.0.1:1", "keep_experience": True})
