"""Trains and scores d3rlpy's Decision Transformer, with the sizes and optimizer of our `dt`.

It runs in the peers' environment, and prints each episode's return as JSON on its last line.
"""

import argparse
import dataclasses
import json
import math

import d3rlpy
import gymnasium
import numpy as np
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="An .npz with D4RL's keys.")
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--target-return", type=float, required=True)
parser.add_argument("--episodes", type=int, required=True)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()


@dataclasses.dataclass
class WarmCosine(d3rlpy.optimizers.LRSchedulerFactory):
    @staticmethod
    def get_type():
        return "warm_cosine"

    def create(self, optim):
        warmup = min(500, arguments.steps // 10)

        def share(step):
            if step < warmup:
                return (step + 1) / warmup
            done = (step - warmup) / (arguments.steps - warmup)
            return 0.05 + 0.95 * (1 + math.cos(math.pi * done)) / 2

        return torch.optim.lr_scheduler.LambdaLR(optim, share)


d3rlpy.seed(arguments.seed)
transformer = d3rlpy.algos.DecisionTransformerConfig(
    learning_rate=1e-3,
    optim_factory=d3rlpy.optimizers.AdamWFactory(
        weight_decay=1e-4, clip_grad_norm=0.25, lr_scheduler_factory=WarmCosine()
    ),
    encoder_factory=d3rlpy.models.VectorEncoderFactory([128], exclude_last_activation=True),
    observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.001),
    context_size=20,
    max_timestep=1000,
).create(device="cpu")
transformer.fit(
    d3rlpy.dataset.MDPDataset(**np.load(arguments.data)),
    n_steps=arguments.steps,
    n_steps_per_epoch=arguments.steps,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    save_interval=2,
    show_progress=False,
)

environment, returns = gymnasium.make("Hopper-v5"), []
for seed in range(arguments.episodes):
    actor = transformer.as_stateful_wrapper(arguments.target_return)
    (observation, _), reward, total, done = environment.reset(seed=seed), 0.0, 0.0, False
    while not done:
        action = actor.predict(observation.astype(np.float32), reward)
        observation, reward, terminated, truncated, _ = environment.step(action)
        total, done = total + reward, terminated or truncated
    returns.append(float(total))
print(json.dumps(returns))
