"""The Decision Transformer's default target where returns are luck, and its way out of loops."""

import numpy as np
import pytest

import tf_dt
from tests.builders import tiny_preset

TINY = {"width": 8, "layers": 1}


def rounds(win, chance, loss, episodes=2000, length=5, continuous=False, shuffled=False):
    """Each round pays 1, or gambles. If `shuffled`, the state says which action is the gamble."""
    random, steps = np.random.default_rng(0), episodes * length
    seen, action = random.choice([-1.0, 1.0], (steps, 2)), random.integers(2, size=steps)
    gambles = action ^ (shuffled & (seen[:, 0] > 0))
    return tf_dt.load_episodes(
        {
            "observations": seen,
            "actions": action[:, None] - random.random((steps, 1)) if continuous else action,
            "rewards": np.where(gambles, np.where(random.random(steps) < chance, win, loss), 1.0),
            "terminals": np.arange(steps) % length == length - 1,
        }
    )


def targets(episodes):
    model = tf_dt.from_preset("dt", episodes, **TINY)
    (own,), (usual,) = model.returns.values(), episodes.return_ranges().values()
    return own.target, usual.target, model.describe_fit(episodes)


@pytest.mark.parametrize("options", [{}, {"continuous": True}, {"shuffled": True}])
def test_it_does_not_ask_for_a_won_gamble(options):
    own, usual, (sentence,) = targets(rounds(5, 0.2, -1, **options))
    assert own <= 5 < usual  # Nothing above 5 is sure.
    assert f"is {own:g} rather than {usual:g}" in sentence


@pytest.mark.parametrize(
    "arguments",
    [(5, 0.5, -1), (3, 1, 0), (1, 0.5, 1), (2, 0.1, 1, 1000, 1), (5, 0.2, -1, 20)],
    ids=["a good gamble", "no chance", "one return", "two returns", "few episodes"],
)
def test_elsewhere_it_asks_for_the_99th_percentile(arguments):
    own, usual, sentences = targets(rounds(*arguments))
    assert own == usual and not sentences


def test_it_is_greedy_until_an_observation_comes_again():
    model, _ = tiny_preset("dt", "discrete", action_chunk=2)
    model.fields["action"].head.set_weights([np.zeros((16, 2)), np.log([0.75, 0.25])])
    policy, count = tf_dt.make_policy(model), 1000
    state, shares = policy.initial_state(count), []
    for value, first in [(0, True), (1, False), (0, False), (2, False), (2, True)]:
        seen = np.full((count, 4), value, np.float32)
        state = policy.act(state, seen, np.zeros(count), np.full(count, first))
        np.testing.assert_array_equal(state["action_chunk"][:, 0], state["action"])
        shares.append(np.mean(state["action"]))
    assert shares == [0, 0, pytest.approx(0.25, abs=0.05), 0, 0]
