import json
import tracemalloc

import numpy as np
import pydantic
import pytest

from tf_dt.evaluation.scores import GameScore, Scores

POLICY = {"clips_rewards": False, "jpeg": False}


def scores_of(returns, **more):
    return Scores({"a": GameScore("a", returns, [], [0], None, "", **more)}, POLICY)


def test_scores_by_hand():
    def game(task, random, human, normalised, scale="human"):
        returns = [random + (human - random) * (normalised + spread) for spread in (-0.1, 0.1)]
        return task, GameScore(task, returns, [1, 1], [0, 1], None, "", scale)

    games = [
        game("Pong", -20.7, 14.6, 0),
        game("Breakout", 1.7, 30.5, 1),
        game("Boxing", 0.1, 12.1, 2),
        game("Freeway", 0, 29.6, 6),
        game("Enduro", 0, 860.5, 50),
        game("Hopper", -20.272305, 3234.3, 0.5, "d4rl"),
    ]
    summary = Scores(dict(games), {}).summary
    human = summary["aggregates"]["human"]
    assert [human["games"], human["iqm"]["value"], human["median"]["value"]] == pytest.approx(
        [5, 3, 2]
    )
    np.testing.assert_allclose(human["median"]["interval"], [1.9, 2.1])
    assert summary["games"]["Hopper"]["normalised"] == pytest.approx(0.5)
    assert summary["games"]["Breakout"]["mean"] == pytest.approx(30.5)


def test_stored_scores_keep_their_reference():
    summary = scores_of([3.0, 5.0], scale="data", reference_scores=(2.0, 10.0)).summary
    again = pydantic.TypeAdapter(Scores).validate_python(json.loads(json.dumps(summary)))
    assert again.summary == summary and summary["games"]["a"]["normalised"] == 0.25


@pytest.mark.parametrize(
    ("returns", "row"),
    [
        ([0.03, 0.05], "0.0400 0.0300 to 0.0500"),
        ([1000.01, 1000.03], "1,000.02 1,000.01 to 1,000.03"),
        ([1e-9, 3e-9], "2.00e-09 1.00e-09 to 3.00e-09"),
        ([100.0, 300.0], "200.0 100.0 to 300.0"),
        ([0.0], "0.0 -"),
    ],
)
def test_a_score_of_any_size_shows(returns, row):
    assert " ".join(str(scores_of(returns)).splitlines()[1].split()[1:-2]) == row


def test_the_bootstrap_of_many_returns_needs_little_memory():
    scores = scores_of(np.linspace(0, 1, 20_000).tolist())
    tracemalloc.start()
    low, high = scores.summary["games"]["a"]["interval"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6, "all resamples at once take 640 MB"
    assert high - low == pytest.approx(2 * 1.96 / (12 * 20_000) ** 0.5, rel=0.1)
