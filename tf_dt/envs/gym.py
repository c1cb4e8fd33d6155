"""Copies of any Gymnasium environment, stepped one after another."""

import importlib.metadata
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector.utils import concatenate, create_empty_array

from tf_dt.envs.atari.through_gymnasium import human_reference, limits_frames
from tf_dt.envs.base import Environments
from tf_dt.envs.options import BYSTANDERS, EnvironmentOptions, wrapper_name, wrappers_of
from tf_dt.envs.references import Reference, published_reference
from tf_dt.envs.wrappers import DelayedReward
from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical
from tf_dt.specs import ActionSpec, ArraySpec, Task, map_observation

STEPS_WITHOUT_A_LIMIT = 27_000
"""Where episodes are truncated if neither the environment nor the user gives a limit."""

_KEEP_THE_SCORE = (
    *(gymnasium.ObservationWrapper, wrappers.FrameStackObservation, wrappers.AtariPreprocessing),
    *(wrappers.ClipAction, wrappers.RescaleAction, wrappers.TimeLimit, DelayedReward),
)


class GymEnvironments(Environments):
    """A copy whose episode is over is left alone until it is reset.

    Args:
        options: What sets the copies apart from their registered id.
        owned: Whether the copies are ours to close.
    """

    def __init__(
        self,
        copies: Sequence[gymnasium.Env],
        options: EnvironmentOptions | None,
        max_steps: int | None,
        owned: bool = True,
    ) -> None:
        first = copies[0]
        self._copies, self._owned = copies, owned
        self._observation_space, self._action_space = first.observation_space, first.action_space
        self.count, self.task = len(copies), _task_of(first, options)
        self.reference = _published_reference(first, options or EnvironmentOptions())
        self._observations = [first.reset(seed=0)[0]] * self.count
        self.observation = map_observation(
            lambda x: ArraySpec.of(x.shape[1:], x.dtype), self._observe()
        )
        self._steps_left = [0] * self.count

        is_limited = limits_frames(first.unwrapped) or any(
            isinstance(wrapper, wrappers.TimeLimit) for wrapper in wrappers_of(first)
        )
        self._warns_of_cut = not (is_limited or max_steps)
        cut = STEPS_WITHOUT_A_LIMIT if self._warns_of_cut else max_steps
        self._max_steps = cut or np.iinfo(int).max
        limits = [x for x in (cut, first.spec and first.spec.max_episode_steps) if x]
        libraries = ["gymnasium"] + ["mujoco"] * ("mujoco" in type(first.unwrapped).__module__)
        changes = textwrap.shorten(str(options or ""), 400, placeholder=" ...")
        self.description = ", ".join(
            [(self.task.environment or self.task.name) + f" ({changes})" * bool(changes)]
            + [f"{name} {importlib.metadata.version(name)}" for name in libraries]
            + ([f"at most {min(limits):,} steps"] if limits else [])
        )

    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> Any:
        for row in np.flatnonzero(chosen).tolist():
            self._observations[row] = _reset(self._copies[row], int(seeds[row]))
            self._steps_left[row] = self._max_steps
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        if isinstance(space := self._action_space, spaces.Box):
            action = np.clip(action.reshape(self.count, *space.shape), space.low, space.high)
        reward = np.zeros(self.count)
        terminated, truncated = np.zeros(self.count, bool), np.zeros(self.count, bool)
        for row, left in enumerate(self._steps_left):
            if not left:
                continue
            copy = self._copies[row]
            self._observations[row], reward[row], terminated[row], truncated[row], _ = copy.step(
                action[row]
            )
            is_over = terminated[row] or truncated[row]
            if left == 1 and not is_over:
                reward[row], truncated[row] = reward[row] + self._cut(copy), True
            self._steps_left[row] = 0 if is_over else left - 1
        return self._observe(), reward, terminated, truncated

    def close(self) -> None:
        for copy in self._copies if self._owned else ():
            copy.close()

    def _observe(self) -> Any:
        space = self._observation_space
        rows: Any = create_empty_array(space, self.count, np.empty)
        return canonical(concatenate(space, self._observations, rows))

    def _cut(self, copy: gymnasium.Env) -> float:
        """The delayed reward that an episode is owed when we truncate it."""
        if self._warns_of_cut:
            self._warns_of_cut = False
            warnings.warn(
                f"{self.task.name} has no time limit, so an episode was truncated after "
                f"{self._max_steps:,} steps. Set max_steps to choose the limit.",
                stacklevel=2,
            )
        return next((w.owed for w in wrappers_of(copy) if isinstance(w, DelayedReward)), 0.0)


def _reset(environment: gymnasium.Env, seed: int) -> Any:
    try:
        return environment.reset(seed=seed)[0]
    except (OverflowError, TypeError, ValueError):
        if seed < 2**31:
            raise
        # Gymnasium allows any seed, but `RandomState` and many simulators take only 32 bits.
        return environment.reset(seed=seed % 2**31)[0]


def task_name(environment_id: str) -> str:
    """An id without its version. The namespace stays: `MinAtar/Breakout` is not `Breakout`."""
    return re.sub(r"-v\d+$", "", environment_id)


def _task_of(environment: gymnasium.Env, options: EnvironmentOptions | None) -> Task:
    space, registered = environment.action_space, environment.unwrapped.spec
    if isinstance(space, spaces.Discrete) and space.start == 0:
        action = ActionSpec(int(space.n), discrete=True)
    elif isinstance(space, spaces.Box):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        action = ActionSpec(len(low), discrete=False, low=low, high=high)
    else:
        raise InputError(f"Actions must be a Box, or Discrete from 0, but they are {space}.")
    return Task(
        task_name(registered.id) if registered else type(environment.unwrapped).__name__,
        registered.id if registered else None,
        action,
        delayed_rewards=any(isinstance(w, DelayedReward) for w in wrappers_of(environment)),
        environment_options=options.to_json() if options is not None else None,
    )


def _published_reference(
    environment: gymnasium.Env, options: EnvironmentOptions
) -> Reference | None:
    """Published scores hold only for the very task that they were measured on."""
    bare = environment.unwrapped
    for wrapper in wrappers_of(environment):
        name = wrapper_name(f"{type(wrapper).__module__}:{type(wrapper).__name__}")
        keeps_score = isinstance(wrapper, _KEEP_THE_SCORE) or name in BYSTANDERS
        if not keeps_score or vars(wrapper).get("terminal_on_life_loss"):
            return None
    if not (bare.spec and type(bare).__module__.startswith("gymnasium.envs.mujoco.")):
        return human_reference(bare)
    changes = [key for key in bare.spec.kwargs if "observation" not in key and key != "render_mode"]
    if changes or options.attributes or options.max_episode_steps:
        return None
    return published_reference("d4rl", task_name(bare.spec.id))
