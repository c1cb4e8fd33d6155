"""Learns a task of each kind of space, and prints the figures of docs/spaces.md and docs/robots.md.

    python experiments/spaces/learn.py taxi buttons lever shelves doors doors_without_text

The door tasks need the package `minigrid`.
"""

import argparse
import json
import tempfile
import time

import logged_tasks as tasks
import numpy as np

import tf_dt
from tf_dt.settings import merge, parse_assignment

LOGS_FROM_SEED = 100_000


def chase(kind):
    return kind, [(tasks.erratic(kind, share), 200) for share in (0.1, 0.5, 0.9)]


TASKS = {
    "taxi": (tasks.TAXI, [(tasks.taxi_expert, 500)]),
    "buttons": chase(tasks.ChaseByButtons),
    "lever": chase(tasks.ChaseByLever),
    "shelves": (tasks.Shelves, [(tasks.any_open_shelf, 300)]),
    "doors": (tasks.go_to_door, [(tasks.door_expert, 2000)]),
    "doors_without_text": (tasks.go_to_door, [(tasks.door_expert, 2000)]),
}


def mean_return(episodes):
    return round(float(np.mean([episode.reward.sum() for episode in episodes])), 2)


def learn(name, preset, folder, seed=0, **settings):
    """Trains on the task's logs, and plays the exported policy on other seeds."""
    environment, behaviours = TASKS[name]
    logs = []
    for behaviour, count in behaviours:
        logs += tf_dt.record(behaviour, environment, count, seed=LOGS_FROM_SEED + len(logs))
    tf_dt.write_rlds(logs, f"{folder}/data")
    data = {"sources": [f"{folder}/data"]}
    if name == "doors_without_text":
        data["observation_keys"] = ["image", "direction"]
    start = time.process_time()
    usual = {"data": data, "seed": seed, "training": {"estimate": False}}
    tf_dt.train(preset, f"{folder}/run", **merge(usual, settings))
    figures = {"train_core_seconds": round(time.process_time() - start), "logs": mean_return(logs)}

    tasks.Shelves.played = tasks.Shelves.illegal = 0
    policy, count = tf_dt.load_policy(f"{folder}/run/policy"), 500 if name == "shelves" else 200
    (score,) = tf_dt.evaluate(policy, environment, count, batch_size=50).games.values()
    figures["policy"] = round(float(np.mean(score.returns)), 2)
    if name == "shelves":
        figures |= {"played": tasks.Shelves.played, "illegal": tasks.Shelves.illegal}
    elif name.startswith("doors"):
        figures["success"] = float(np.mean(np.array(score.returns) > 0))
    else:
        expert = tasks.taxi_expert if name == "taxi" else tasks.erratic(environment, 0)
        figures["expert"] = mean_return(tf_dt.record(expert, environment, count))
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--preset", help="By default, the one that `tf-dt train` chooses.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = merge(*map(parse_assignment, arguments.set))
    for seed in arguments.seeds:
        for name in arguments.tasks:
            with tempfile.TemporaryDirectory() as folder:
                figures = learn(name, arguments.preset, folder, seed, **settings)
            print(json.dumps({"task": name, "seed": seed} | figures), flush=True)


if __name__ == "__main__":
    main()
