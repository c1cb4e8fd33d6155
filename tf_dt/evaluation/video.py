"""An animation of a rollout, in the pixels that the policy sees."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from tf_dt.envs.of_data import environments_for
from tf_dt.envs.registry import Environment
from tf_dt.errors import InputError
from tf_dt.evaluation.collect import record
from tf_dt.runtime import storage
from tf_dt.specs import ArraySpec

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

ZOOM = 3
MILLISECONDS_A_STEP = 50


def save_gif(
    policy: "Policy",
    path: str | PathLike[str],
    environments: Environment | Sequence[Environment] | None = None,
    max_steps: int = 500,
    **options: Any,
) -> None:
    """Saves one episode of each environment, side by side. `options` are those of `record`."""
    spec = policy.card.data.observation
    if not (isinstance(spec, ArraySpec) and spec.is_image and spec.shape[-1] in (1, 3)):
        raise InputError("A GIF needs a policy whose observation is one grey or RGB frame.")
    films = [
        next(record(policy, environment, 1, max_steps=max_steps, **options)).observation
        for environment in environments_for(policy.card.data, environments)
    ]
    steps = np.arange(max(map(len, films)))
    strip = np.concatenate([film.take(steps, axis=0, mode="clip") for film in films], axis=2)
    strip = strip.repeat(ZOOM, axis=1).repeat(ZOOM, axis=2)
    first, *rest = (Image.fromarray(frame.squeeze()) for frame in strip)
    with storage.new_file(path) as file:
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=MILLISECONDS_A_STEP, loop=0
        )
