"""Gymnasium-Robotics' U-shaped PointMaze with one fixed goal, and a controller that ignores it.

With this folder on PYTHONPATH, `tf-dt evaluate` plays it as `--env point_maze:PointUMaze-v0`.
"""

from pathlib import Path

import gymnasium
import numpy as np

CORRIDOR = [(1, 1), (1, 2), (1, 3), (2, 3), (3, 3), (3, 2), (3, 1)]
"""The open cells as (row, column), in order from the start to the goal."""

CENTRES = np.array([(column - 2.0, 2.0 - row) for row, column in CORRIDOR])
TIME_LIMIT = 300


class PointUMaze(gymnasium.Env):
    """A ball is pushed to the far end of the U, which earns 1 and ends the episode.

    An observation is the ball's position and velocity.

    Args:
        anywhere: Start in a random cell in place of the first, as the logs do.
    """

    def __init__(self, anywhere=False):
        from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv

        self._maze = PointMazeEnv(continuing_task=False)
        Path(self._maze.tmp_xml_file_path).unlink()  # It would leave one behind for each copy.
        self._starts = CORRIDOR[:-1] if anywhere else CORRIDOR[:1]
        self.observation_space = self._maze.observation_space["observation"]
        self.action_space = self._maze.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = self._starts[self.np_random.integers(len(self._starts))]
        seen, _ = self._maze.reset(seed=seed, options={"reset_cell": np.array(start)})
        self._maze.goal = CENTRES[-1]  # Without the noise that the maze adds, which is not shown.
        return seen["observation"], {}

    def step(self, action):
        seen, reward, terminated, truncated, _ = self._maze.step(action)
        return seen["observation"], float(reward), terminated, truncated, {}

    def close(self):
        self._maze.close()


def cell_of(seen):
    return np.linalg.norm(CENTRES - seen[:2], axis=1).argmin()


def steer(seen, target):
    """A proportional-derivative controller, aimed at the next cell on the way to `target`."""
    cell = cell_of(seen)
    return np.clip(10 * (CENTRES[cell + np.sign(target - cell)] - seen[:2]) - seen[2:], -1, 1)


def wanderer(noise=0.5):
    """Heads for one random cell after another."""
    targets = {}  # Each episode has a generator of its own.

    def behave(seen, random):
        while random not in targets or targets[random] == cell_of(seen):
            targets[random] = random.integers(len(CORRIDOR))
        return np.clip(random.normal(steer(seen, targets[random]), noise), -1, 1)

    return behave


gymnasium.register("PointUMaze-v0", PointUMaze, max_episode_steps=TIME_LIMIT)
