"""d3rlpy's algorithms, with the networks and batches of our presets."""

import dataclasses
import math

import d3rlpy
import numpy as np
import torch

MLP = d3rlpy.models.VectorEncoderFactory([256, 256])


@dataclasses.dataclass
class WarmCosine(d3rlpy.optimizers.LRSchedulerFactory):
    steps: int

    @staticmethod
    def get_type():
        return "warm_cosine"

    def create(self, optim):
        warmup = min(500, self.steps // 10)

        def share(step):
            if step < warmup:
                return (step + 1) / warmup
            done = (step - warmup) / (self.steps - warmup)
            return 0.05 + 0.95 * (1 + math.cos(math.pi * done)) / 2

        return torch.optim.lr_scheduler.LambdaLR(optim, share)


def dt(steps=10_000, batch=64, context=20, width=128, layers=3, heads=1):
    return d3rlpy.algos.DecisionTransformerConfig(
        batch_size=batch,
        learning_rate=1e-3,
        optim_factory=d3rlpy.optimizers.AdamWFactory(
            weight_decay=1e-4, clip_grad_norm=0.25, lr_scheduler_factory=WarmCosine(steps)
        ),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([width], exclude_last_activation=True),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.001),
        context_size=context,
        num_layers=layers,
        num_heads=heads,
        max_timestep=1000,
    )


def atari_dt(batch):
    return d3rlpy.algos.DiscreteDecisionTransformerConfig(
        batch_size=batch,
        encoder_factory=d3rlpy.models.PixelEncoderFactory(
            feature_size=128, exclude_last_activation=True
        ),
        observation_scaler=d3rlpy.preprocessing.PixelObservationScaler(),
        context_size=30,
        num_layers=6,
        num_heads=8,
        max_timestep=12_000,
    )


def cql_gym(batch=256):
    """Its own learning rates, with the penalty's weight fixed at 5 as ours is."""
    return d3rlpy.algos.CQLConfig(
        batch_size=batch,
        actor_encoder_factory=MLP,
        critic_encoder_factory=MLP,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        alpha_learning_rate=0.0,
        conservative_weight=5.0,
    )


def iql(batch=256):
    """With the paper's scaling of rewards, as ours has."""
    return d3rlpy.algos.IQLConfig(
        batch_size=batch,
        actor_encoder_factory=MLP,
        critic_encoder_factory=MLP,
        value_encoder_factory=MLP,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    )


def td3_bc(batch=256):
    return d3rlpy.algos.TD3PlusBCConfig(
        batch_size=batch,
        actor_encoder_factory=MLP,
        critic_encoder_factory=MLP,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    )


def discrete(batch, kind):
    """It has no C51, so this is the scalar network. Its CQL takes double DQN's targets."""
    return {"dqn": d3rlpy.algos.DQNConfig, "cql": d3rlpy.algos.DiscreteCQLConfig}[kind](
        batch_size=batch,
        encoder_factory=MLP,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        target_update_interval=250,
    )


def fit(algorithm, dataset, steps, **options):
    algorithm.fit(
        dataset,
        n_steps=steps,
        n_steps_per_epoch=steps,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        save_interval=2,
        show_progress=False,
        **options,
    )


def play(algorithm, environment, seed, target_return=None):
    """One episode's return and length."""
    actor = algorithm.as_stateful_wrapper(target_return) if target_return else None
    (observation, _), reward, total, steps, done = environment.reset(seed=seed), 0.0, 0.0, 0, False
    while not done:
        seen = observation.astype(np.float32)
        action = actor.predict(seen, reward) if actor else algorithm.predict(seen[None])[0]
        observation, reward, terminated, truncated, _ = environment.step(action)
        total, steps, done = total + reward, steps + 1, terminated or truncated
    return float(total), steps
