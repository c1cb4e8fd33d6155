"""Copies of any Gymnasium environment, stepped one after another."""

import importlib.metadata
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from tf_dt.envs.atari.through_gymnasium import human_reference, limits_frames
from tf_dt.envs.base import Environments
from tf_dt.envs.options import BYSTANDERS, EnvironmentOptions, wrapper_name, wrappers_of
from tf_dt.envs.references import Reference, published_reference
from tf_dt.envs.spaces import action_spec, leaves_of, observation_parts
from tf_dt.envs.wrappers import DelayedReward
from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical
from tf_dt.spaces import nest, pick
from tf_dt.specs import ACTION_MASK, ArraySpec, DataSpec, ObservationSpec, Task, map_observation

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
        varying = spaces.Sequence | spaces.Graph | spaces.OneOf
        self._observed = [
            x for x in leaves_of(first.observation_space) if not isinstance(x[1], varying)
        ]
        self._acted = list(leaves_of(first.action_space))
        self.count, self.task = len(copies), _task_of(first, options)
        self.reference = _published_reference(first, options or EnvironmentOptions())
        observation, info = first.reset(seed=0)
        self._observations, self._infos = [observation] * self.count, [info] * self.count
        self._adds_mask = False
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
            self._observations[row], self._infos[row] = _reset(self._copies[row], int(seeds[row]))
            self._steps_left[row] = self._max_steps
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        actions = self.own_actions(action)
        reward = np.zeros(self.count)
        terminated, truncated = np.zeros(self.count, bool), np.zeros(self.count, bool)
        for row, left in enumerate(self._steps_left):
            if not left:
                continue
            copy = self._copies[row]
            seen, reward[row], terminated[row], truncated[row], info = copy.step(actions[row])
            self._observations[row], self._infos[row] = seen, info
            is_over = terminated[row] or truncated[row]
            if left == 1 and not is_over:
                reward[row], truncated[row] = reward[row] + self._cut(copy), True
            self._steps_left[row] = 0 if is_over else left - 1
        return self._observe(), reward, terminated, truncated

    def observation_for(self, data: DataSpec) -> ObservationSpec:
        has_mask = isinstance(self.observation, dict) and ACTION_MASK in self.observation
        if has_mask or not data.masked or (mask := self._mask(0)) is None:
            return self.observation
        return _with_mask(self.observation, ArraySpec(mask.shape, "float32"))

    def serve(self, data: DataSpec) -> None:
        self._adds_mask |= self.observation_for(data) != self.observation
        super().serve(data)

    @property
    def frames_a_second(self) -> float | None:
        """None if the environment cannot draw itself as an array."""
        metadata = self._copies[0].metadata
        draws = "rgb_array" in metadata.get("render_modes", ())
        return (metadata.get("render_fps") or 20) if draws else None

    def render(self) -> np.ndarray:
        """The first copy's picture."""
        if (first := self._copies[0]).render_mode != "rgb_array":
            raise InputError(f"Make {self.task.name} with render_mode='rgb_array' to film it.")
        try:
            return np.asarray(first.render(), np.uint8)
        except Exception as error:  # A missing package or display fails in the renderer's own way.
            advice = " Without a display, set MUJOCO_GL=egl or osmesa."
            cause = str(error).strip().partition("\n")[0] + advice * ("mujoco" in self.description)
            raise InputError(f"{self.task.name} cannot render: {cause}") from error

    def presented(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """What `step` would observe, for a single copy that its owner has stepped."""
        self._observations, self._infos = [observation], [dict(info)]
        return self._observe()

    def close(self) -> None:
        for copy in self._copies if self._owned else ():
            copy.close()

    def _observe(self) -> Any:
        parts = {
            path: np.array([pick(seen, path) for seen in self._observations], _dtype_of(space))
            for path, space in self._observed
        }
        observation = (
            parts.pop(()) if () in parts else {"/".join(map(str, k)): x for k, x in parts.items()}
        )
        if self._adds_mask:
            observation = _with_mask(
                observation, np.array(list(map(self._mask, range(self.count))))
            )
        return canonical(observation)

    def _mask(self, row: int) -> Any:
        """As Gymnasium's own environments give it, or as Stable-Baselines3 asks for it."""
        copy, mask = self._copies[row], self._infos[row].get(ACTION_MASK)
        if mask is None and copy.has_wrapper_attr("action_masks"):
            mask = copy.get_wrapper_attr("action_masks")()
        return mask if mask is None else np.hstack(mask)

    def own_actions(self, action: np.ndarray) -> Any:
        """For each copy, its action as a member of its space."""
        assert self.task.action is not None
        own = self.task.action.decode(action)
        parts = {path: _within(space, pick(own, path)) for path, space in self._acted}
        if () in parts:
            return parts[()]
        return [nest({path: x[row] for path, x in parts.items()}) for row in range(self.count)]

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


def _dtype_of(space: spaces.Space) -> Any:
    return space.dtype if space.dtype is not None and space.dtype.kind in "biuf" else None


def _with_mask(observation: Any, mask: Any) -> dict[str, Any]:
    parts = observation if isinstance(observation, dict) else {"observation": observation}
    return parts | {ACTION_MASK: mask}


def _within(space: spaces.Space, rows: np.ndarray) -> Any:
    if isinstance(space, spaces.Text):
        return rows.tolist()
    if isinstance(space, spaces.Box):
        rows = np.clip(rows.reshape(len(rows), *space.shape), space.low, space.high)
    is_whole = np.dtype(space.dtype).kind != "f"
    return (rows.round() if is_whole else rows).astype(space.dtype, copy=False)


def _reset(environment: gymnasium.Env, seed: int) -> Any:
    try:
        return environment.reset(seed=seed)
    except (OverflowError, TypeError, ValueError):
        if seed < 2**31:
            raise
        # Gymnasium allows any seed, but `RandomState` and many simulators take only 32 bits.
        return environment.reset(seed=seed % 2**31)


def task_name(environment_id: str) -> str:
    """An id without its version. The namespace stays: `MinAtar/Breakout` is not `Breakout`."""
    return re.sub(r"-v\d+$", "", environment_id)


def _task_of(environment: gymnasium.Env, options: EnvironmentOptions | None) -> Task:
    registered = environment.unwrapped.spec
    return Task(
        task_name(registered.id) if registered else type(environment.unwrapped).__name__,
        registered.id if registered else None,
        action_spec(environment.action_space),
        delayed_rewards=any(isinstance(w, DelayedReward) for w in wrappers_of(environment)),
        environment_options=options.to_json() if options is not None else None,
        spaces=observation_parts(environment.observation_space),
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
