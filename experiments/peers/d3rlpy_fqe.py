"""d3rlpy's FQE, at its defaults, of policies whose actions along the logs are given.

It runs in the peers' environment. It prints each policy's value and processor seconds as JSON on
its last line. Those seconds leave out the policy's own inference.
"""

import argparse
import json
import time
import types

import d3rlpy
import d3rlpy_algorithms
import numpy as np
import torch

HIDING = 2.0**24
"""The policy's action rides in further columns of the observation, too small for Q to read."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="An .npz with D4RL's keys, and `chosen`: [policies, steps, ...].")
parser.add_argument("--steps", type=int, required=True)
arguments = parser.parse_args()
torch.set_num_threads(1)

logs = dict(np.load(arguments.data))
chosen, seen = logs.pop("chosen"), logs.pop("observations")
discrete, width = chosen.ndim == 2, seen.shape[1]
seen = (seen - seen.mean(axis=0)) / (seen.std(axis=0) + 1e-3)
firsts = np.append(0, np.flatnonzero(logs["terminals"] | logs["timeouts"])[:-1] + 1)


def act(observations):
    actions = observations[:, width:] * HIDING
    return actions[:, 0].round().long() if discrete else actions


found = []
for actions in chosen:
    d3rlpy.seed(0)
    observations = np.float32(np.column_stack([seen, actions / HIDING]))
    dataset = d3rlpy.dataset.MDPDataset(observations, **logs)
    policy = types.SimpleNamespace(impl=types.SimpleNamespace(predict_best_action=act))
    began = time.process_time()
    fqe = (d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE)(policy, d3rlpy.ope.FQEConfig())
    d3rlpy_algorithms.fit(fqe, dataset, arguments.steps)
    value = fqe.predict_value(observations[firsts], actions[firsts]).mean()
    found.append({"return": float(value), "seconds": time.process_time() - began})
print(json.dumps(found))
