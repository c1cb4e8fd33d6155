"""Any Gymnasium environment, by id or factory."""

import importlib.metadata
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tf_dt.envs.base import Environments
from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical
from tf_dt.specs import ActionSpec, ArraySpec, Task, map_observation


class GymEnvironments(Environments):
    """Copies of a Gymnasium environment, stepped one after another."""

    def __init__(self, make: Callable[[], gymnasium.Env], count: int) -> None:
        self._copies = gymnasium.vector.SyncVectorEnv([make] * count)
        first = self._copies.envs[0]
        self.count, self.task = count, _task_of(first)
        self.observation = map_observation(
            lambda x: ArraySpec.of(x.shape[1:], x.dtype), canonical(self._copies.reset(seed=0)[0])
        )
        libraries = ["gymnasium"] + ["mujoco"] * ("mujoco" in type(first.unwrapped).__module__)
        limit = first.spec and first.spec.max_episode_steps
        self.description = ", ".join(
            [self.task.environment or self.task.name]
            + [f"{name} {importlib.metadata.version(name)}" for name in libraries]
            + ([f"at most {limit:,} steps"] if limit else [])
        )

    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> Any:
        observation, _ = self._copies.reset(seed=seeds.tolist(), options={"reset_mask": chosen})
        return canonical(observation)

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        space = self._copies.action_space
        if isinstance(space, spaces.Box):
            action = np.clip(action.reshape(space.shape), space.low, space.high)
        observation, reward, terminated, truncated, _ = self._copies.step(action)
        return canonical(observation), reward, terminated, truncated

    def close(self) -> None:
        self._copies.close()


def _task_of(environment: gymnasium.Env) -> Task:
    space, registration = environment.action_space, environment.unwrapped.spec
    if isinstance(space, spaces.Discrete) and space.start == 0:
        action = ActionSpec(int(space.n), discrete=True)
    elif isinstance(space, spaces.Box):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        action = ActionSpec(len(low), discrete=False, low=low, high=high)
    else:
        raise InputError(f"Actions must be a Box, or Discrete from 0, but they are {space}.")
    if registration is None:
        return Task(type(environment.unwrapped).__name__, action=action)
    return Task(registration.name, registration.id, action)
