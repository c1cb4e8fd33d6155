import gymnasium
import numpy as np
import pytest
from PIL import Image

import tf_dt
from tests.builders import tiny_model
from tf_dt import InputError


@pytest.fixture(scope="module")
def cartpole():
    return tf_dt.make_policy(tiny_model("discrete")[0], action_temperature=5)


def test_episodes_depend_on_their_seeds_alone(cartpole):
    def play(**options):
        return tf_dt.evaluate(cartpole, "CartPole-v1", **options).games["CartPole-v1"]

    together = play(episodes=7, seed=3)
    assert len(set(together.returns)) > 3
    assert together.returns == together.lengths, "the last step's reward counts"
    assert play(episodes=7, seed=3, batch_size=2).returns == together.returns
    assert play(episodes=2, seed=8).returns == together.returns[-2:]
    assert play(episodes=7, max_steps=3).returns == [3] * 7


def test_a_factory_plays_like_its_id_and_delay_keeps_the_score(cartpole):
    delayed = tf_dt.evaluate(
        cartpole, lambda: tf_dt.DelayedReward(gymnasium.make("CartPole-v1")), 2
    )
    game = delayed.games["CartPole-v1"]
    assert game.returns == game.lengths


def test_targets_default_to_the_data_and_warn_outside_it(cartpole):
    seen = cartpole.card.returns["toy"]
    assert (
        tf_dt.evaluate(cartpole, "CartPole-v1", 2).games["CartPole-v1"].target_return == seen.high
    )
    with pytest.warns(UserWarning, match="outside the returns of CartPole"):
        sweep = tf_dt.sweep_targets(cartpole, "CartPole-v1", [seen.low, 500], episodes=2)
    assert [game.target_return for game in sweep.values()] == [seen.low, 500]


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (
            "Acrobot-v1",
            r"Acrobot has observations float32\[6\], but the model was trained on float32\[4\]",
        ),
        (
            "InvertedPendulum-v5",
            "has 1 continuous actions, but the model was trained on 2 discrete",
        ),
        ("Brekout", "Did you mean 'Breakout'"),
        ("Thermostat-v0", "name it as `your_module:Thermostat-v0`"),
        (None, "names no environment"),
    ],
)
def test_a_wrong_environment_is_refused_with_the_difference(cartpole, environment, message):
    with pytest.raises(InputError, match=message):
        tf_dt.evaluate(cartpole, environment, 1)


def test_one_environment_object_is_never_stepped_as_many(cartpole):
    class Open(gymnasium.Wrapper):
        def close(self):
            pytest.fail("closed the user's environment")

    one = Open(gymnasium.make("CartPole-v1"))
    ways = "CartPole-v1", one, lambda: one, lambda: gymnasium.Wrapper(one)
    by_id, *others = (tf_dt.evaluate(cartpole, way, 4).games["CartPole-v1"].returns for way in ways)
    assert others == [by_id] * 3


def test_nan_observations_are_not_scored(cartpole):
    def make():
        plain = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(plain, lambda x: x * np.nan, None)

    with pytest.raises(
        InputError, match="observation is NaN or infinite in the episode with seed 5"
    ):
        tf_dt.evaluate(cartpole, make, seed=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 10**9}, "episodes: .* less than or equal to 1000000"),
        ({"episodes": 0}, "episodes: .* greater than or equal to 1"),
        ({"episodes": 10**6, "batch_size": 10**6}, "At most 4,096 environments"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"seed": -1}, "seed: .* greater than or equal to 0"),
        ({"max_step": None}, "Did you mean 'max_steps'"),
        ({"noop_max": 30}, "are for Atari games"),
    ],
)
def test_bad_settings_are_refused(cartpole, options, message):
    with pytest.raises(InputError, match=message):
        tf_dt.evaluate(cartpole, "CartPole-v1", **options)


def test_record_can_repeat_the_episodes_of_an_evaluation(cartpole):
    scored = tf_dt.evaluate(cartpole, "CartPole-v1", 4, seed=2).games["CartPole-v1"]
    recorded = tf_dt.record(cartpole, "CartPole-v1", 4, first_seed=2)
    assert sorted(map(len, recorded)) == sorted(scored.lengths)


@pytest.mark.slow
def test_a_multi_game_policy_plays_any_game_with_that_games_actions(tmp_path):
    policy = tf_dt.make_policy(tiny_model("conv")[0], action_percentile=0, action_temperature=50)
    (episode,) = tf_dt.record(policy, "Skiing", 1, max_steps=60)
    assert set(episode.action) == {0, 3, 4}, "Skiing's own, without Breakout's FIRE"
    assert (len(episode.observation), episode.terminal) == (61, False)
    text = str(tf_dt.evaluate(policy, ["Breakout", "Pooyan"], 2, max_steps=20, noop_max=30))
    assert "Over 1 of 2 games" in text and "1 to 30 no-ops" in text and "at most 20 steps" in text
    tf_dt.save_gif(policy, tmp_path / "play.gif", ["Pong", "Boxing"], max_steps=9)
    assert Image.open(tmp_path / "play.gif").size == (504, 252)


def test_the_progress_bar_counts_steps_before_any_episode_ends(cartpole, monkeypatch):
    shown = []
    monkeypatch.setattr("tf_dt.evaluation.evaluate.STEPS_BETWEEN_COUNTS", 2)
    monkeypatch.setattr("tqdm.tqdm.set_postfix_str", lambda bar, x, **_: shown.append((bar.n, x)))
    tf_dt.evaluate(cartpole, "CartPole-v1", 3, max_steps=5)
    assert shown == [(0, "0 steps"), (0, "6 steps"), (0, "12 steps")]
