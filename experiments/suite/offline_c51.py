"""Offline C51 on a teacher's games of Boxing, with and without its threshold on actions.

python experiments/suite/offline_c51.py [--out runs/offline_c51] [--seed 0]
"""

import argparse
from pathlib import Path

from baselines import trained

import tf_dt

RECIPE = """
[[play]]
environment = "Boxing"
policy = "teacher"
episodes = 12
epsilon = [0, 0, 0.05, 0.1, 0.2, 0.5]
sticky_actions = 0.25
noop_max = 30
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="runs/offline_c51")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=1500)
arguments = parser.parse_args()

if not (data := arguments.out / "boxing").exists():
    arguments.out.mkdir(parents=True, exist_ok=True)
    (recipe := arguments.out / "recipe.toml").write_text(RECIPE, "utf-8")
    tf_dt.collect(recipe, data, workers=1)
print(f"logs: {tf_dt.load_episodes(data).returns().mean():.1f}")

training = {"steps": arguments.steps, "batch_size": 32}
for settings in ({"action_threshold": 0.0}, {}):
    model = trained("multi_game_c51_small", data, arguments.seed, training, settings)
    (game,) = tf_dt.evaluate(tf_dt.make_policy(model), episodes=4, noop_max=30).games.values()
    logs = {key: round(float(x), 3) for key, x in model.get_metrics_result().items()}
    print(f"action_threshold {model.config.action_threshold}: {game.returns}, {logs}", flush=True)
