"""Scores that are made up, for tests of how they are stored and shown."""

from tf_dt.evaluation.scores import GameScore, Scores


def scores_of(episodes, length=100, games=("CartPole-v1",), protocol="whole episodes", **scale):
    """Each episode's return is its length."""
    returns, lengths = [float(length)] * episodes, [length] * episodes
    return Scores(
        {
            x: GameScore(x, returns, lengths, list(range(episodes)), None, protocol, **scale)
            for x in games
        },
        {"clips_rewards": False, "jpeg": False, "inference": {}},
    )
