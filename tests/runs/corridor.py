"""An environment from outside the package, and logs of it that name no environment."""

import gymnasium
import numpy as np

STEPS = 6
ENV = "tests.runs.corridor:Corridor-v0"
MLP, SMALL = "udrl_small", {"width": 8, "head_layers": [8], "atari_frames_only": False}
"""The preset and settings that compile soonest."""


class Corridor(gymnasium.Env):
    """Each step pays 1 for the action that matches the sign of the observation."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float(action == (self.sign[0] > 0)), self.time + 1
        return self.observe(), reward, self.time == STEPS, False, {}

    def observe(self):
        self.sign = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.sign

    def render(self):
        picture = np.full((20, 20 * (STEPS + 1), 3), 230, np.uint8)
        picture[:, 20 * self.time : 20 * self.time + 20] = 200, 40, 40
        return picture


def write_logs(path, episodes=40):
    """Of random play. Returns their mean return."""
    random, steps = np.random.default_rng(0), episodes * STEPS
    observations, actions = random.uniform(-1, 1, (steps, 1)), random.integers(2, size=steps)
    rewards = 1.0 * (actions == (observations[:, 0] > 0))
    ends = np.arange(steps) % STEPS == STEPS - 1
    np.savez(path, observations=observations, actions=actions, rewards=rewards, terminals=ends)
    return rewards.sum() / episodes


gymnasium.register("Corridor-v0", entry_point=Corridor)
