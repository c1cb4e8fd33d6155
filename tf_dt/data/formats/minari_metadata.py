"""What a Minari data set's metadata says of its environment, actions and reference scores."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf_dt.envs.atari.through_gymnasium import standard_task
from tf_dt.envs.gym import task_name
from tf_dt.envs.options import EnvironmentOptions
from tf_dt.envs.spaces import action_spec, observation_parts
from tf_dt.errors import InputError
from tf_dt.specs import ActionSpec, Task


class Recording(NamedTuple):
    """A task, and whether its actions index an Atari game's minimal set and must be mapped."""

    task: Task
    has_minimal_actions: bool = False


def recording_of(metadata: Mapping[str, Any]) -> Recording:
    """The task is evaluated in the set's evaluation environment, if it has one apart."""
    action = _action_spec(json.loads(metadata.get("action_space") or "{}"))
    seen = json.loads(metadata.get("observation_space") or "{}")
    parts = observation_parts(_space(seen, boxes=False)) if seen else ()
    recorded, evaluated = (_spec(metadata, key) for key in ("env_spec", "eval_env_spec"))
    scores = _reference_scores(metadata)
    if not (evaluated := evaluated or recorded):
        return Recording(Task("", action=action, reference_scores=scores, spaces=parts))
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
        spaces=parts,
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


def _action_spec(stored: Mapping[str, Any]) -> ActionSpec | None:
    """None leaves it to be inferred."""
    if not stored:
        return None
    action = action_spec(_space(stored))
    if any(part.kind == "choice" and not part.counts for part in action.parts):
        raise InputError("its actions are text. Record them as a Discrete space.")
    return action if action.parts or action.is_complete else None


def _space(stored: Mapping[str, Any], boxes: bool = True) -> spaces.Space:
    """Without `boxes`, each is a stand-in, which spares making the bounds of large frames."""
    match stored["type"]:
        case "Dict":
            return spaces.Dict({key: _space(x, boxes) for key, x in stored["subspaces"].items()})
        case "Tuple":
            return spaces.Tuple([_space(x, boxes) for x in stored["subspaces"]])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored.get("start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], start=stored.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(stored["n"])
        case "Box" if boxes:
            low, high = (np.array(stored[end], stored["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=stored["dtype"])
    return spaces.Text(1)
