"""How the suite's logs are recorded. Each function takes the folder of input files."""

import dataclasses
import functools
import sys
from pathlib import Path

import gymnasium
import numpy as np
import point_maze

import tf_dt
from tf_dt.envs import inventory
from tf_dt.envs.small_tasks import SPECS
from tf_dt.evaluation.behaviours import d4rl_behaviour

sys.path.append(str(Path(__file__).resolve().parents[1] / "papers"))
import experts
from recordings import find

EXPERTS = {
    "Hopper": (experts.hopper, "Hopper.npz", 0.1),
    "HalfCheetah": (experts.halfcheetah, "HalfCheetah_expert.npz", 0.05),
}
"""Each robot's expert, the file of its weights, and the deviation of the noise in its logs."""


def record(behaviour, environment, steps, seed=1, **protocol):
    """The fewest whole episodes that hold `steps`. No evaluation has their seeds."""
    episodes = []
    for episode in tf_dt.record(behaviour, environment, steps, seed, **protocol):
        episodes.append(episode)
        if (steps := steps - len(episode)) <= 0:
            return episodes
    return episodes


@functools.cache
def medium(robot, inputs):
    """300,000 steps of the policy that recorded D4RL's medium data."""
    policy = d4rl_behaviour(str(find(inputs, f"{robot.lower()}_medium-v2.hdf5")))
    return record(policy, f"{robot}-v5", 300_000)


@functools.cache
def expert(robot, inputs):
    """100,000 steps."""
    make, weights, noise = EXPERTS[robot]
    return record(make(find(inputs, weights), noise), f"{robot}-v5", 100_000, seed=2)


@functools.cache
def expert_score(robot, inputs):
    """Its mean without noise, over the first 32 episodes of an evaluation."""
    make, weights, _ = EXPERTS[robot]
    played = tf_dt.record(make(find(inputs, weights), 0.0), f"{robot}-v5", 32, first_seed=0)
    return float(np.mean([episode.reward.sum() for episode in played]))


def medium_expert(robot, inputs):
    """200,000 of the medium steps, and the expert's."""
    episodes = medium(robot, inputs)
    count = np.searchsorted(np.cumsum([len(episode) for episode in episodes]), 200_000) + 1
    return episodes[:count] + expert(robot, inputs)


def delayed(robot, inputs):
    """Medium-expert, with each episode's whole return paid at its last step."""
    return [
        dataclasses.replace(x, reward=np.append(0 * x.reward[1:], x.reward.sum()))
        for x in medium_expert(robot, inputs)
    ]


def random_play(environment, actions, episodes, inputs):
    return list(tf_dt.record(lambda _, random: random.integers(actions), environment, episodes, 1))


def timid_orders(inputs):
    """1,000 months of a keeper who orders 4 units when nearly sold out, or on a whim anything."""

    def order(seen, random):
        if random.random() < 0.3:
            return random.integers(len(inventory.ORDERS))
        return inventory.ORDERS.index(4 if seen[0] < 1 else 0)

    return list(tf_dt.record(order, "Inventory-v0", 1000, 1))


def short_walks(inputs):
    """5,000 random walks of 8 steps from random cells. The goal is 16 from the start."""
    anywhere = functools.partial(
        gymnasium.make, SPECS["GridMaze-v0"], anywhere=True, max_episode_steps=8
    )
    return random_play(anywhere, 4, 5000, inputs)


def wandering(inputs):
    """200,000 steps of heading for random cells, in episodes of at most 100 from random cells."""
    anywhere = functools.partial(gymnasium.make, "PointUMaze-v0", anywhere=True)
    return record(point_maze.wanderer(), anywhere, 200_000, max_steps=100)


def cartpole(inputs):
    """The file that d3rlpy publishes. It lacks the observation after an episode's last step."""
    return list(tf_dt.load_episodes(find(inputs, "cartpole_v1.1.0.h5")))


def flat_arrays(episodes):
    """D4RL's layout, which other libraries read too."""

    def rows(episode):
        seen, last = np.float32(episode.observation), np.arange(len(episode)) == len(episode) - 1
        arrays = {
            "observations": seen[: len(episode)],
            "actions": episode.action,
            "rewards": np.float32(episode.reward),
            "terminals": last & episode.terminal,
            "timeouts": last & (not episode.terminal),
        }
        return arrays | ({"next_observations": seen[1:]} if len(seen) > len(episode) else {})

    parts = list(map(rows, episodes))
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
