"""Saves Stable-Baselines3's replay buffers, and beside each what its environments really did.

    python experiments/peers/write_stable_baselines.py FOLDER

`experiments/spaces/read_back.py` compares. Each buffer overflows, so its oldest steps are gone.
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv

ROWS, KEPT_ROWS = 150, 100


class Witness(gymnasium.Wrapper):
    """Keeps each step as the environment saw it."""

    def __init__(self, environment):
        super().__init__(environment)
        self.steps = []

    def reset(self, **options):
        self.seen, info = self.env.reset(**options)
        return self.seen, info

    def step(self, action):
        result = self.env.step(action)
        self.steps.append((self.seen, action, *result[1:4]))
        self.seen = result[0]
        return result


def in_parts(environment):
    space = gymnasium.spaces.Dict(state=environment.observation_space)
    return gymnasium.wrappers.TransformObservation(environment, lambda x: {"state": x}, space)


def save(path, algorithm, name, copies, nested=False):
    made = [gymnasium.make(name, max_episode_steps=25) for _ in range(copies)]
    witnesses = [Witness(x) for x in made]
    environments = DummyVecEnv([lambda x=x: in_parts(x) if nested else x for x in witnesses])
    options = {"buffer_size": KEPT_ROWS * copies, "learning_starts": 10**6, "train_freq": 1}
    model = algorithm(
        "MultiInputPolicy" if nested else "MlpPolicy", environments, seed=0, **options
    )
    model.learn(ROWS * copies).save_replay_buffer(f"{path}.pkl")

    steps = [step for witness in witnesses for step in witness.steps[-KEPT_ROWS:]]
    observation, action, reward, terminated, truncated = map(np.array, zip(*steps, strict=True))
    last = np.flatnonzero(terminated | truncated | (np.arange(1, len(steps) + 1) % KEPT_ROWS == 0))
    expected = {"observation/state" if nested else "observation": observation, "action": action}
    ends = {"lengths": np.diff(last, prepend=-1), "terminal": terminated[last]}
    np.savez(f"{path}.expected.npz", reward=reward, **expected, **ends)


if __name__ == "__main__":
    save(Path(sys.argv[1], "dqn"), DQN, "CartPole-v1", 4)
    save(Path(sys.argv[1], "sac"), SAC, "Pendulum-v1", 1)
    save(Path(sys.argv[1], "td3"), TD3, "Pendulum-v1", 3, nested=True)
