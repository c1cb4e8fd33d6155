"""What a Minari data set's metadata says of its environment, actions and reference scores."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_dt.envs.atari.through_gymnasium import standard_task
from tf_dt.envs.gym import task_name
from tf_dt.envs.options import EnvironmentOptions
from tf_dt.errors import InputError
from tf_dt.specs import ActionSpec, Task


class Recording(NamedTuple):
    """A task, and whether its actions index an Atari game's minimal set and must be mapped."""

    task: Task
    has_minimal_actions: bool = False


def recording_of(metadata: Mapping[str, Any]) -> Recording:
    """The task is evaluated in the set's evaluation environment, if it has one apart."""
    action = _action_spec(json.loads(metadata.get("action_space") or "{}"))
    recorded, evaluated = (_spec(metadata, key) for key in ("env_spec", "eval_env_spec"))
    scores = _reference_scores(metadata)
    if not (evaluated := evaluated or recorded):
        return Recording(Task("", action=action, reference_scores=scores))
    recorded = recorded or evaluated
    options, recorded_options = map(EnvironmentOptions.of_spec, (evaluated, recorded))
    game = standard_task(evaluated["id"], options)
    recorded_game = standard_task(recorded["id"], recorded_options)
    if game and recorded_game and game.name == recorded_game.name:
        is_minimal = not recorded_options.kwargs.get("full_action_space")
        return Recording(dataclasses.replace(game, reference_scores=scores), is_minimal)
    task = Task(
        task_name(recorded["id"]),
        evaluated["id"],
        action,
        delayed_rewards=any(
            x.name == "tf_dt:DelayedReward" for x in recorded_options.wrappers or ()
        ),
        environment_options=options.to_json(),
        reference_scores=scores,
    )
    return Recording(task)


def _spec(metadata: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Empty unless it has a plain id: the module in `module:Name-v0` would get imported."""
    spec = json.loads(metadata.get(key) or "{}")
    return spec if re.fullmatch(r"[^:]+", spec.get("id") or "") else {}


def _reference_scores(metadata: Mapping[str, Any]) -> tuple[float, float] | None:
    random, expert = (metadata.get(f"ref_{end}_score") for end in ("min", "max"))
    if random is None or expert is None:
        return None
    scores = float(random), float(expert)
    return scores if np.isfinite(scores).all() and scores[0] != scores[1] else None


def _action_spec(space: Mapping[str, Any]) -> ActionSpec | None:
    """None leaves it to be inferred. What would be misread is refused."""
    parts = dict(_leaves(space, "action")) if space else {}
    for name, part in parts.items():
        is_continuous = part["type"] == "Box" and np.dtype(part["dtype"]).kind == "f"
        if not is_continuous and (len(parts) > 1 or part["type"] not in ("Discrete", "Box")):
            raise InputError(
                f"'{name}' is a {part['type']}, but an action must be one choice or an array of "
                "floats. Record the set with a wrapper that numbers the combinations of choices, "
                "or that makes them continuous."
            )
        if part.get("start"):
            raise InputError(
                f"'{name}' counts from {part['start']}, but discrete actions must count from 0. "
                "Record the set with a wrapper that shifts them."
            )
    if space.get("type") == "Discrete":
        return ActionSpec(space["n"], discrete=True)
    if space.get("type") == "Box" and np.dtype(space["dtype"]).kind == "f":
        low, high = (tuple(np.ravel(space[bound]).tolist()) for bound in ("low", "high"))
        if np.isfinite(low + high).all():
            return ActionSpec(len(low), discrete=False, low=low, high=high)
    return None


def _leaves(space: Mapping[str, Any], name: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if (parts := space.get("subspaces")) is None:
        yield name, space
        return
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _leaves(part, f"{name}/{key}")
