"""The one rollout loop. Evaluation and recording both consume it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from optree import tree_map

from tf_dt.data.source import Episode
from tf_dt.envs.base import Environments
from tf_dt.errors import InputError
from tf_dt.specs import State, Task, observation_items

_NONFINITE_ADVICE = (
    "Fix the environment, or wrap it so that it gives finite numbers.",
    "Check the policy: its training may have diverged.",
)


class Actor(Protocol):
    """Anything that chooses actions.

    Its state has a `seed` for each row and, after `act`, an `action`. If it has `running`, that is
    kept false for the rows that have no episode, whose actions are not used.
    """

    def initial_state(self, batch_size: int, seed: int) -> State: ...

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State: ...


class Step(NamedTuple):
    """One step of every copy. `episode` indexes the seeds, and is -1 for a copy left idle."""

    episode: np.ndarray
    observation: Any
    action: np.ndarray
    reward: np.ndarray
    next_observation: Any
    terminated: np.ndarray
    done: np.ndarray


def rollout(
    actor: Actor, environments: Environments, seeds: range, settings: State | None = None
) -> Iterator[Step]:
    """Runs one episode for each seed to its end, so that short episodes are not favoured.

    An episode depends on its seed alone, not on which copy runs it or on how many there are.

    Args:
        settings: Entries of the actor's state to overwrite, each with one row's value.
    """
    if card := getattr(actor, "card", None):
        environments.serve(card.data)
    count, task = environments.count, environments.task
    state = actor.initial_state(count, 0)
    for key, value in (settings or {}).items():
        if key != "task" or key in state:  # Older SavedModels have no such entry.
            state[key] = np.full(state[key].shape, value, np.asarray(state[key]).dtype)
    read = observation_items(card.data.observation if card else environments.observation)

    def refuse_nonfinite(**arrays: np.ndarray) -> None:
        for name, values in arrays.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                bad = ~np.isfinite(values).reshape(count, -1).all(axis=1) & (episode >= 0)
                if bad.any():
                    raise InputError(
                        f"{task.name}: the {name} is NaN or infinite in the episode with seed "
                        f"{seeds[episode[bad][0]]}. {_NONFINITE_ADVICE[name == 'action']}"
                    )

    def checked(observation: Any) -> Any:
        parts = observation_items(observation)
        refuse_nonfinite(**{name: parts[name] for name in read if name in parts})
        return observation

    episode, reward = np.full(count, -1), np.zeros(count)
    free, started = np.ones(count, bool), 0
    while True:
        is_first = free
        if free.any():
            is_first = free & (np.cumsum(free) <= len(seeds) - started)
            episode = np.where(is_first, started + np.cumsum(free) - 1, np.where(free, -1, episode))
            if (episode < 0).all():
                return
        if is_first.any():
            started += is_first.sum()
            seed = seeds.start + seeds.step * np.maximum(episode, 0)
            observation = checked(environments.reset(is_first, seed))
            before = np.asarray(state["seed"])
            fitting = seed & np.iinfo(before.dtype).max  # A policy's seeds have 32 bits.
            state["seed"] = np.where(is_first, fitting, before).astype(before.dtype)
        if "running" in state:
            state["running"] = episode >= 0
        state = actor.act(state, observation, reward.astype(np.float32), is_first)
        action = state["action"]
        if has_parts := bool(task.action and task.action.parts):
            action = encoded(action, task)
        refuse_nonfinite(action=(action := np.asarray(action)))
        action = action if has_parts else _in_space(action, task)
        next_observation, reward, terminated, truncated = environments.step(action)
        refuse_nonfinite(reward=reward)
        free = (terminated | truncated) & (episode >= 0)
        yield Step(
            episode, observation, action, reward, checked(next_observation), terminated, free
        )
        observation = next_observation


def encoded(action: Any, task: Task) -> np.ndarray:
    """Actions in the environment's own form, as episodes hold them."""
    assert task.action is not None
    if any(part.kind == "choice" and not part.counts for part in task.action.parts):
        raise InputError(
            f"{task.name} takes text as its action, which only a trained policy knows."
        )
    try:
        return task.action.encode(action)
    except InputError as error:
        raise InputError(f"{task.name}: {error}") from None


def _in_space(action: np.ndarray, task: Task) -> np.ndarray:
    """Actions in the shape and type of the task's, however a function spelled them."""
    space = task.action
    assert space is not None
    shape = (len(action), *space.shape)
    if action.size != math.prod(shape):
        raise InputError(f"{task.name} has {space}, but received shape {action.shape[1:]}.")
    for choice in action.ravel().tolist() if space.discrete else ():
        if choice % 1 or not 0 <= choice < space.size:
            raise InputError(
                f"{task.name} has the actions 0 to {space.size - 1}, but received {choice}."
            )
    return action.astype(space.dtype, copy=False).reshape(shape)


def record_episodes(
    actor: Actor, environments: Environments, seeds: range, settings: State | None = None
) -> Iterator[Episode]:
    """The episodes of a rollout, in the order in which they end."""
    recorder = Recorder(environments)
    for step in rollout(actor, environments, seeds, settings):
        yield from recorder.add(step)


class Recorder:
    """Gathers steps into episodes."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments
        self._logs: list[list[Any]] = [[] for _ in range(environments.count)]

    def add(self, step: Step) -> list[Episode]:
        """The episodes that this step ends."""
        for row in np.flatnonzero(step.episode >= 0):
            self._logs[row].append(
                (_row(step.observation, row), step.action[row], step.reward[row])
            )
        return [self._close(step, row) for row in np.flatnonzero(step.done)]

    def _close(self, step: Step, row: np.intp) -> Episode:
        observations, actions, rewards = zip(*self._logs[row], strict=True)
        self._logs[row] = []
        final = _row(step.next_observation, row)
        return Episode(
            observation=tree_map(lambda *rows: np.stack(rows), *observations, final),
            action=np.array(actions),
            reward=np.array(rewards, np.float32),
            terminal=bool(step.terminated[row]),
            task=self._environments.task,
        )


def _row(observation: Any, row: np.intp) -> Any:
    return tree_map(lambda part: np.copy(part[row]), observation)
