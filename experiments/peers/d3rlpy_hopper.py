"""Trains and scores d3rlpy's Decision Transformer or CQL, with the sizes of our `dt` and `cql`.

It runs in the peers' environment, and prints each episode's return as JSON on its last line.
"""

import argparse
import json

import d3rlpy
import d3rlpy_algorithms
import gymnasium
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("preset", choices=["dt", "cql"])
parser.add_argument("data", help="An .npz with D4RL's keys.")
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--episodes", type=int, required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--target-return", type=float)
arguments = parser.parse_args()

d3rlpy.seed(arguments.seed)
is_dt = arguments.preset == "dt"
config = d3rlpy_algorithms.dt(arguments.steps) if is_dt else d3rlpy_algorithms.continuous_cql()
algorithm = config.create(device="cpu")
dataset = d3rlpy.dataset.MDPDataset(**np.load(arguments.data))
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
