"""Actors without a model: plain functions, random actions and D4RL's stored policies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from optree import tree_map

from tf_dt.data.formats.hdf5_links import checked_files
from tf_dt.errors import InputError
from tf_dt.evaluation.rollout import Actor
from tf_dt.specs import ACTION_MASK, State, Task

Behaviour = Callable[[Any, np.random.Generator], Any]
"""From one observation and a source of randomness to one action."""


@dataclass(frozen=True)
class FunctionActor:
    """Follows a `Behaviour`, with a generator seeded for each episode."""

    behaviour: Behaviour

    def initial_state(self, batch_size: int, seed: int) -> State:
        rows = np.arange(batch_size)
        return {"seed": seed + rows, "random": [None] * batch_size, "running": rows >= 0}

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        randoms = _generators(state["random"], state["seed"], is_first, stream=1)
        rows = np.flatnonzero(state["running"])
        chosen = _as_actions([self.behaviour(_row(observation, row), randoms[row]) for row in rows])
        places = np.zeros(len(randoms), int)
        places[rows] = np.arange(len(rows))
        action = tree_map(lambda part: part[places], chosen)
        return state | {"random": randoms, "action": action}


@dataclass(frozen=True)
class NoisyActor:
    """Replaces a share `epsilon` of another actor's actions with random ones."""

    actor: Actor
    task: Task
    epsilon: float

    @property
    def card(self) -> Any:
        return getattr(self.actor, "card", None)

    def initial_state(self, batch_size: int, seed: int) -> State:
        return self.actor.initial_state(batch_size, seed) | {"noise": [None] * batch_size}

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        state = dict(state)
        randoms = _generators(state.pop("noise"), state["seed"], is_first, stream=2)
        state = self.actor.act(state, observation, reward, is_first)
        chosen = tree_map(np.asarray, state["action"])
        action = [
            random_action(self.task, random, _row(observation, row))
            if random.random() < self.epsilon
            else _row(chosen, row)
            for row, random in enumerate(randoms)
        ]
        return state | {"noise": randoms, "action": _as_actions(action)}


def random_action(task: Task, random: np.random.Generator, observation: Any = None) -> Any:
    """One action in the environment's own form. It is legal, if the `observation` has a mask."""
    space = task.action
    assert space is not None
    if not space.is_complete:
        kind = "unbounded" if space.numbers else "text"
        raise InputError(f"{task.name} has {kind} actions, so none can be drawn uniformly.")
    action = np.zeros(1) if space.discrete else random.uniform(space.low, space.high)
    counts = np.array(space.column_counts)
    mask = observation.get(ACTION_MASK) if isinstance(observation, Mapping) else None
    for column, first in zip(np.flatnonzero(counts), np.cumsum((0, *space.choices)), strict=False):
        legal = np.array(task.legal_actions or range(counts[column]))
        if mask is not None and mask[first + legal].any():
            legal = legal[mask[first + legal] > 0]
        action[column] = legal[random.integers(len(legal))]
    return _row(space.decode(action.astype(int) if space.discrete else action[None]), 0)


def _row(nested: Any, row: Any) -> Any:
    return tree_map(lambda part: part[row], nested)


def d4rl_behaviour(path: str) -> Behaviour:
    """The soft actor-critic policy that a D4RL v2 file was recorded with."""
    names = ("fc0", "fc1", "last_fc", "last_fc_log_std")
    try:
        checked_files(Path(path))
        with h5py.File(path) as file:
            stored = [file[f"metadata/policy/{name}"] for name in names]
            *hidden, mean, log_std = [(layer["weight"][()], layer["bias"][()]) for layer in stored]
    except (InputError, KeyError, OSError) as error:
        raise InputError(f"{path} is not a D4RL file with a behaviour policy: {error}") from None

    def behave(observation: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if observation.shape != hidden[0][0].shape[1:]:
            raise InputError(
                f"The policy in {path} reads {hidden[0][0].shape[1]} numbers, "
                f"but the environment's observations have shape {observation.shape}."
            )
        observation = observation.astype(np.float32)  # As the policy was trained.
        for weight, bias in hidden:
            observation = np.maximum(weight @ observation + bias, 0)
        centre, spread = (weight @ observation + bias for weight, bias in (mean, log_std))
        return np.tanh(centre + np.exp(spread.clip(-20, 2)) * random.standard_normal(len(centre)))

    return behave


def _generators(current: list[Any], seeds: Any, is_first: Any, stream: int) -> list[Any]:
    """New generators where an episode starts. `stream` keeps them apart from the environment's."""
    return [
        np.random.default_rng([int(seed), stream]) if first or random is None else random
        for random, seed, first in zip(current, seeds, is_first, strict=True)
    ]


def _as_actions(actions: list[Any]) -> Any:
    """A batch of the same structure. A list or a tuple of plain numbers is one array."""
    if isinstance(first := actions[0], Mapping):
        return {key: _as_actions([action[key] for action in actions]) for key in first}
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return tuple(_as_actions(list(column)) for column in zip(*actions, strict=True))
    array = np.array(actions)
    if array.dtype.kind not in "biuf":
        raise InputError(f"An action must be a number or an array of them, got {first!r}.")
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
