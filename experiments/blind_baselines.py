"""What random play and the best constant action score, under the quickstart's protocol.

python experiments/blind_baselines.py Pong Breakout Boxing
"""

import sys

import numpy as np

import tf_dt


def score(game, choices, episodes):
    # A constant action that never serves the ball would otherwise wait for 27,000 steps.
    played = tf_dt.record(
        lambda _, random: random.choice(choices), game, episodes, noop_max=30, max_steps=2000
    )
    return np.mean([episode.reward.sum() for episode in played])


for game in sys.argv[1:]:
    task = next(tf_dt.record(lambda *_: 0, game, 1, max_steps=1)).task
    constant = {task.action.names[a]: score(game, [a], 2) for a in task.legal_actions}
    best = max(constant, key=constant.get)
    random_play = score(game, task.legal_actions, 8)
    print(f"{game}: random {random_play:.1f}, always {best} {constant[best]:.1f}")
