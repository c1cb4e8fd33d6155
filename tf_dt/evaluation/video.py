"""An animation of a rollout, in the pixels that the policy sees or that the environment draws."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

from tf_dt.envs.gym import GymEnvironments
from tf_dt.envs.of_data import environments_for
from tf_dt.envs.options import EnvironmentOptions
from tf_dt.envs.registry import ConfiguredEnvironment, Environment, make_environments
from tf_dt.errors import InputError
from tf_dt.evaluation.collect import record
from tf_dt.evaluation.evaluate import EpisodeSettings
from tf_dt.evaluation.rollout import rollout
from tf_dt.runtime import storage
from tf_dt.specs import ArraySpec

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

ZOOM = 3
MILLISECONDS_A_STEP = 50
LARGEST_SIDE = 360
"""Pixels. What an environment draws is shrunk to this."""

Film: TypeAlias = tuple[np.ndarray, float]
"""`[steps, height, width, channels]`, and the milliseconds of a step."""


def save_gif(
    policy: "Policy",
    path: str | PathLike[str],
    environments: Environment | Sequence[Environment] | None = None,
    max_steps: int = 500,
    **options: Any,
) -> None:
    """Saves one episode of each environment, side by side. `options` are those of `record`.

    A policy that reads one frame is shown its frames. For any other, the environment must render.
    """
    spec = policy.card.data.observation
    sees_frames = isinstance(spec, ArraySpec) and spec.is_image and spec.shape[-1] in (1, 3)
    film_of = _observed if sees_frames else _rendered
    films = [
        film_of(policy, environment, max_steps=max_steps, **options)
        for environment in environments_for(policy.card.data, environments)
    ]
    steps, height = np.max([frames.shape[:2] for frames, _ in films], axis=0)
    padded = [
        np.pad(x, [(0, 0), (0, height - x.shape[1]), (0, 0), (0, 0)])[
            np.arange(steps).clip(max=len(x) - 1)
        ]
        for x, _ in films
    ]
    first, *rest = (Image.fromarray(frame.squeeze()) for frame in np.concatenate(padded, axis=2))
    with storage.new_file(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=films[0][1], loop=0)


def _observed(policy: "Policy", environment: Environment, **options: Any) -> Film:
    frames = next(record(policy, environment, 1, **options)).observation
    return frames.repeat(ZOOM, axis=1).repeat(ZOOM, axis=2), MILLISECONDS_A_STEP


def _rendered(
    policy: "Policy",
    environment: Environment,
    seed: int = 0,
    first_seed: int | None = None,
    **protocol: Any,
) -> Film:
    settings = EpisodeSettings.given("save_gif", protocol, episodes=1, seed=first_seed or seed)
    with contextlib.closing(make_environments(environment, 1, settings)) as plain:
        if not isinstance(plain, GymEnvironments) or not plain.frames_a_second:
            raise InputError(f"{plain.task.name} does not render, and the policy reads no frames.")
    if isinstance(environment, ConfiguredEnvironment):
        options = environment.options or EnvironmentOptions()
        kwargs = options.kwargs | {"render_mode": "rgb_array"}
        options = options.model_copy(update={"kwargs": kwargs})
        environment = dataclasses.replace(environment, options=options)
    with contextlib.closing(make_environments(environment, 1, settings)) as copy:
        assert isinstance(copy, GymEnvironments)
        state = policy.card.settings_for(copy)
        frames = [_shrunk(copy.render()) for _ in rollout(policy, copy, settings.seeds, state)]
    # Browsers slow a GIF down if its frames last under 20 ms.
    return np.array(frames), max(20, 1000 / plain.frames_a_second)


def _shrunk(frame: np.ndarray) -> np.ndarray:
    factor = math.ceil(max(frame.shape[:2]) / LARGEST_SIDE)
    return np.asarray(Image.fromarray(frame).convert("RGB").reduce(factor))
