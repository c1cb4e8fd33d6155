import ale_py
import gymnasium
import numpy as np
import pytest

from tf_dt.envs.atari import games
from tf_dt.envs.atari.emulator import AtariEnvironments, GameWithRam
from tf_dt.envs.base import RolloutSettings
from tf_dt.evaluation.behaviours import FunctionActor
from tf_dt.evaluation.rollout import record_episodes

ONE, SEED = np.array([True]), np.array([0])


@pytest.mark.parametrize("game", ["Breakout", "Asterix"])
def test_both_emulators_give_dopamines_pixels_and_raw_rewards(game):
    """Gymnasium's wrapper is Dopamine's preprocessing."""
    emulator = ale_py.AtariEnv(
        games.ROMS[game],
        obs_type="grayscale",
        frameskip=1,
        repeat_action_probability=0.0,
        full_action_space=True,
    )
    reference = gymnasium.wrappers.AtariPreprocessing(emulator, noop_max=0, grayscale_newaxis=True)
    ours = [AtariEnvironments(game, 1, RolloutSettings()), GameWithRam(game, RolloutSettings())]
    frame, _ = reference.reset(seed=0)
    for environment in ours:
        np.testing.assert_array_equal(environment.reset(ONE, SEED)[0], frame)
    total = 0
    for action in np.random.default_rng(1).choice(games.game_task(game).legal_actions, 120):
        frame, reward, *_ = reference.step(action)
        total += reward
        for environment in ours:
            frames, rewards, terminated, _ = environment.step(np.array([action]))
            np.testing.assert_array_equal(frames[0], frame)
            assert (rewards[0], terminated[0]) == (reward, False)
    assert game == "Breakout" or total >= 50


def test_every_episode_opens_with_at_least_one_noop():
    copies = AtariEnvironments("Pong", 8, RolloutSettings(noop_max=2))
    copies.reset(np.ones(8, bool), np.arange(8))
    frames = copies._games.step(np.zeros(8, np.int32))[-1]["episode_frame_number"]
    assert set(frames - 4) == {1, 2}


def test_minimal_action_sets_are_those_that_the_data_was_logged_with():
    assert games.game_task("Breakout").legal_actions == (0, 1, 3, 4)
    assert games.game_task("Pong").legal_actions == (0, 1, 3, 4, 11, 12)
    assert games.game_task("UpNDown").legal_actions == (0, 1, 2, 5, 10, 13)


def test_a_reused_copy_plays_the_episode_that_a_fresh_one_would():
    def lengths(count):
        actor = FunctionActor(lambda frame, random: random.choice([1, 3, 4]))
        copies = AtariEnvironments(
            "Breakout", count, RolloutSettings(noop_max=30, sticky_actions=0.25)
        )
        episodes = record_episodes(actor, copies, range(3))
        return sorted((len(episode), int(episode.observation.sum())) for episode in episodes)

    assert lengths(2) == lengths(3)


@pytest.mark.parametrize(
    ("name", "game"),
    [
        ("Pong", "Pong"),
        ("ALE/Pong-v5", "Pong"),
        ("PongNoFrameskip-v4", "Pong"),
        ("PongDeterministic-v4", "Pong"),
        ("ALE/Blackjack-v5", "Blackjack"),
        ("Blackjack-v1", None),
        ("MinAtar/Breakout-v1", None),
        ("Breakout-v1", None),
    ],
)
def test_only_ales_ids_are_games(name, game):
    assert games.game_named(name) == game


def test_a_users_own_id_is_not_a_game(monkeypatch):
    mine = gymnasium.envs.registration.EnvSpec("Pong-v0", "mine:Pong")
    monkeypatch.setitem(gymnasium.registry, "Pong-v0", mine)
    assert games.game_named("Pong-v0") is None


def test_max_steps_does_not_lift_the_protocols_limit(monkeypatch):
    monkeypatch.setattr("tf_dt.envs.atari.emulator.MAX_STEPS", 4)
    protocol = RolloutSettings(max_steps=9)
    for game in (AtariEnvironments("Pong", 1, protocol), GameWithRam("Pong", protocol)):
        (episode,) = record_episodes(FunctionActor(lambda *_: 0), game, range(1))
        assert (len(episode), episode.terminal) == (4, False)
