"""Trains and scores one of d3rlpy's algorithms, with the sizes of our preset of that name.

It runs in the peers' environment, and prints each episode's return as JSON on its last line.
"""

import argparse
import json

import d3rlpy
import d3rlpy_algorithms
import gymnasium
import numpy as np

CONFIGS = {
    "dt": lambda: d3rlpy_algorithms.dt(arguments.steps),
    "cql_gym": d3rlpy_algorithms.cql_gym,
    "iql": d3rlpy_algorithms.iql,
    "td3_bc": d3rlpy_algorithms.td3_bc,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("preset", choices=CONFIGS)
parser.add_argument("data", help="An .npz with D4RL's keys.")
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--episodes", type=int, required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--target-return", type=float)
arguments = parser.parse_args()

d3rlpy.seed(arguments.seed)
algorithm = CONFIGS[arguments.preset]().create(device="cpu")
arrays = {key: x for key, x in np.load(arguments.data).items() if key != "next_observations"}
dataset = d3rlpy.dataset.MDPDataset(**arrays)
d3rlpy_algorithms.fit(algorithm, dataset, arguments.steps)

environment = gymnasium.make("Hopper-v5")
seeds = range(arguments.episodes)
print(
    json.dumps(
        [
            d3rlpy_algorithms.play(algorithm, environment, seed, arguments.target_return)[0]
            for seed in seeds
        ]
    )
)
