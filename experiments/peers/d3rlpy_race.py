"""Trains one of d3rlpy's algorithms for a given time, and scores it along the way.

It runs in the peers' environment, and prints `[seconds, mean return]` pairs as JSON on its last
line. Settings are d3rlpy's own, with standardised observations, except where the method's
reproduction script or our `dt` does better on a short run.
"""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path

import d3rlpy
import d3rlpy_algorithms as own
import gymnasium
import numpy as np
import psutil

sys.path.append(str(Path(__file__).resolve().parents[2]))
from tf_dt.envs.small_tasks import SPECS

SCALED = {"observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
CONFIGS = {
    "DT": lambda: own.dt(steps=2000),
    "IQL": own.iql,
    "TD3+BC": own.td3_bc,
    "ReBRAC": lambda: d3rlpy.algos.ReBRACConfig(
        actor_encoder_factory=d3rlpy.models.VectorEncoderFactory([256] * 3),
        critic_encoder_factory=d3rlpy.models.VectorEncoderFactory([256] * 3, use_layer_norm=True),
        batch_size=256,
        actor_beta=0.01 if "Hopper" in arguments.environment else 0.001,
        **SCALED,
    ),
    "Discrete DT": lambda: d3rlpy.algos.DiscreteDecisionTransformerConfig(
        context_size=8, num_layers=3, **SCALED
    ),
    "Discrete CQL": lambda: own.discrete(128, "cql"),
    "Discrete BCQ": lambda: d3rlpy.algos.DiscreteBCQConfig(**VALUES),
    "Double DQN": lambda: d3rlpy.algos.DoubleDQNConfig(**VALUES),
}
VALUES = SCALED | {"batch_size": 128, "learning_rate": 3e-4, "target_update_interval": 250}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("method", choices=CONFIGS)
parser.add_argument("data", help="An .npz with D4RL's keys.")
parser.add_argument("environment")
parser.add_argument("--seconds", type=float, required=True)
parser.add_argument("--points", type=int, required=True)
parser.add_argument("--episodes", type=int, required=True)
arguments = parser.parse_args()

d3rlpy.seed(0)
algorithm = CONFIGS[arguments.method]().create(device="cpu")
arrays = {key: x for key, x in np.load(arguments.data).items() if key != "next_observations"}
dataset = d3rlpy.dataset.MDPDataset(**arrays)
returns = [episode.compute_return() for episode in dataset.episodes]
target = float(np.quantile(returns, 0.99)) if arguments.method.endswith("DT") else None
environment = gymnasium.make(SPECS.get(arguments.environment, arguments.environment))
start, curve = psutil.Process().create_time(), []


def score_when_due(*_):
    global start
    seconds = time.time() - start
    if seconds >= arguments.seconds * (len(curve) + 1) / arguments.points:
        # A transformer is slow to play, so only its last score has all the episodes.
        few = target is not None and len(curve) + 1 < arguments.points
        seeds = range(2 if few else arguments.episodes)
        curve.append(
            (seconds, np.mean([own.play(algorithm, environment, x, target)[0] for x in seeds]))
        )
        start = time.time() - seconds
        if len(curve) == arguments.points:
            raise TimeoutError


with contextlib.suppress(TimeoutError):
    own.fit(algorithm, dataset, 10**9, callback=score_when_due)
print(json.dumps(curve))
