"""The suite's rows: each one's logs, the environment that scores a policy, and the score to reach.

python experiments/suite/tasks.py --inputs FOLDER --out data/suite [ROW ...]   # Makes the data.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import logs
import numpy as np

import tf_dt
from tf_dt.envs import gambling, inventory, maze, recall


@dataclass(frozen=True)
class Data:
    """A row's file of flat arrays, and mean returns: the logs', the best known, the target."""

    path: Path
    logs: float
    best: float | None
    target: float


@dataclass(frozen=True)
class Row:
    """A policy's score is its mean return, which for a row whose `metric` is success is a share.

    Attributes:
        record: From the folder of input files to the logged episodes.
        environment: What `tf_dt.evaluate` is given, with `episodes` and `max_steps`.
        target: The score to reach, or a function of the logs' mean and the best score.
        best: From the folder of input files to the optimum, or to the expert's score.
    """

    name: str
    record: Callable
    environment: str | Callable
    episodes: int
    target: float | Callable
    best: Callable = lambda inputs: None
    metric: str = "return"
    max_steps: int | None = None

    def data(self, folder, inputs=None):
        """Makes `folder/NAME.npz` on first use. `inputs` holds the stored policies and CartPole."""
        path, note = (Path(folder) / f"{self.name}.{suffix}" for suffix in ("npz", "json"))
        if not (path.exists() and note.exists()):
            episodes = self.record(inputs := inputs and Path(inputs))
            mean = np.mean([episode.reward.sum(dtype=float) for episode in episodes])
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, **logs.flat_arrays(episodes))
            note.write_text(json.dumps({"logs": mean, "best": self.best(inputs)}), "utf-8")
        known = json.loads(note.read_text("utf-8"))
        target = self.target(**known) if callable(self.target) else self.target
        return Data(path, **known, target=target)

    def score(self, policy, **options):
        """`options` are those of `tf_dt.evaluate`, such as `seed` or fewer `episodes`."""
        options = {"episodes": self.episodes, "max_steps": self.max_steps} | options
        options.setdefault("batch_size", min(options["episodes"], 100))
        (game,) = tf_dt.evaluate(policy, self.environment, **options).games.values()
        return game.mean


def near_the_expert(logs, best):
    return 0.95 * best


def most_of_the_way(logs, best):
    return logs + 0.9 * (best - logs)


def delayed_hopper():
    return tf_dt.DelayedReward(gymnasium.make("Hopper-v5"))


def locomotion(name, robot, record, target, environment=None):
    best = partial(logs.expert_score, robot)
    return Row(name, partial(record, robot), environment or f"{robot}-v5", 32, target, best)


def success(name, record, environment, episodes, best=1.0):
    return Row(name, record, environment, episodes, 0.9, lambda _: best, "success")


def stochastic(name, record, environment, task):
    return Row(name, record, environment, 2000, most_of_the_way, lambda _: task.optimum())


def random_play(environment, actions, episodes):
    return partial(logs.random_play, environment, actions, episodes), environment


ROWS = {
    row.name: row
    for row in [
        locomotion("hopper_medium", "Hopper", logs.medium, 2800),
        locomotion("halfcheetah_medium", "HalfCheetah", logs.medium, 5500),
        locomotion("hopper_medium_expert", "Hopper", logs.medium_expert, near_the_expert),
        locomotion("halfcheetah_medium_expert", "HalfCheetah", logs.medium_expert, near_the_expert),
        locomotion("halfcheetah_expert", "HalfCheetah", logs.expert, near_the_expert),
        stochastic("gambling", *random_play("Gambling-v0", 2, 4000), gambling),
        stochastic("inventory", logs.timid_orders, "Inventory-v0", inventory),
        success("maze", logs.short_walks, "GridMaze-v0", 100, maze.optimum()),
        success("point_maze", logs.wandering, "PointUMaze-v0", 100),
        success("key_to_door", *random_play("KeyToDoorRelative-v0", 4, 10_000), 500),
        success("recall", *random_play("Recall-v0", 4, 4000), 500, recall.optimum()),
        locomotion("hopper_delayed", "Hopper", logs.delayed, 3300, delayed_hopper),
        Row("cartpole", logs.cartpole, "CartPole-v1", 100, 200, lambda _: 200, max_steps=200),
    ]
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Makes the suite's data.")
    parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    parser.add_argument("--inputs", type=Path, help="Holds the stored policies and CartPole.")
    parser.add_argument("--out", type=Path, default="data/suite")
    arguments = parser.parse_args()
    for name in arguments.rows:
        print(ROWS[name].data(arguments.out, arguments.inputs), flush=True)
