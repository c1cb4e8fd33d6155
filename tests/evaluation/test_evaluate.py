import dataclasses

import gymnasium
import numpy as np
import pytest
from PIL import Image

import tf_dt
from tests.builders import TINY, random_episodes, tiny_model
from tf_dt import InputError
from tf_dt.evaluation.scores import GameScore, Scores
from tf_dt.specs import Task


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


def test_data_cannot_make_gymnasium_import_a_module():
    logged = [
        dataclasses.replace(e, task=Task("x", "some_module:Env-v0"))
        for e in random_episodes("discrete")
    ]
    policy = tf_dt.make_policy(tf_dt.from_preset("dt", tf_dt.load_episodes(logged), **TINY))
    with pytest.raises(InputError, match="would import a module"):
        tf_dt.evaluate(policy)


def test_a_multi_game_policy_plays_any_game_with_that_games_actions(tmp_path):
    policy = tf_dt.make_policy(tiny_model("conv")[0], action_percentile=0, action_temperature=50)
    (episode,) = tf_dt.record(policy, "Freeway", 1, max_steps=60)
    assert set(episode.action) == {0, 2, 5}
    assert (len(episode.observation), episode.terminal) == (61, False)
    text = str(tf_dt.evaluate(policy, ["Breakout", "Pooyan"], 2, max_steps=20, noop_max=30))
    assert "Over 1 of 2 games" in text and "1 to 30 no-ops" in text and "at most 20 steps" in text
    tf_dt.save_gif(policy, tmp_path / "play.gif", ["Pong", "Boxing"], max_steps=9)
    assert Image.open(tmp_path / "play.gif").size == (504, 252)


def test_scores_by_hand():
    def game(task, random, human, normalised):
        returns = [random + (human - random) * (normalised + spread) for spread in (-0.1, 0.1)]
        return task, GameScore(task, returns, [1, 1], [0, 1], None, "")

    games = [
        game("Pong", -20.7, 14.6, 0),
        game("Breakout", 1.7, 30.5, 1),
        game("Boxing", 0.1, 12.1, 2),
        game("Freeway", 0, 29.6, 6),
        game("Enduro", 0, 860.5, 50),
        game("Hopper", -20.272305, 3234.3, 0.5),
    ]
    summary = Scores(dict(games), {}).summary
    human = summary["aggregates"]["human"]
    assert [human["games"], human["iqm"]["value"], human["median"]["value"]] == pytest.approx(
        [5, 3, 2]
    )
    np.testing.assert_allclose(human["median"]["interval"], [1.9, 2.1])
    assert summary["games"]["Hopper"]["normalised"] == pytest.approx(0.5)
    assert summary["games"]["Breakout"]["mean"] == pytest.approx(30.5)
