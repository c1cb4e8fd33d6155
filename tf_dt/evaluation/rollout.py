"""The one rollout loop. Evaluation and recording both consume it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from optree import tree_map

from tf_dt.data.source import Episode
from tf_dt.envs.base import Environments
from tf_dt.errors import InputError
from tf_dt.specs import State


class Actor(Protocol):
    """Anything that plays. Its state has a `seed` for each row and, after `act`, an `action`."""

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
    """Plays one episode for each seed to its end, so that short episodes are not favoured.

    An episode depends on its seed alone, not on which copy plays it or on how many there are.

    Args:
        settings: Entries of the actor's state to overwrite, each with one row's value.
    """
    if seeds and not (seeds[0] >= 0 and seeds[-1] < 2**31):
        raise InputError(f"Seeds must be from 0 to {2**31 - 1}.")
    count = environments.count
    state = actor.initial_state(count, 0)
    for key, value in (settings or {}).items():
        state[key] = np.full(state[key].shape, value, np.asarray(state[key]).dtype)
    episode, reward = np.full(count, -1), np.zeros(count)
    free, started = np.ones(count, bool), 0
    while True:
        is_first = free & (np.cumsum(free) <= len(seeds) - started)
        episode = np.where(is_first, started + np.cumsum(free) - 1, np.where(free, -1, episode))
        if (episode < 0).all():
            return
        if is_first.any():
            started += is_first.sum()
            seed = np.array([seeds[number] for number in episode])
            observation = environments.reset(is_first, seed)
            state["seed"] = np.where(is_first, seed, state["seed"]).astype(np.int32)
        state = actor.act(state, observation, reward.astype(np.float32), is_first)
        action = np.asarray(state["action"])
        next_observation, reward, terminated, truncated = environments.step(action)
        free = (terminated | truncated) & (episode >= 0)
        yield Step(episode, observation, action, reward, next_observation, terminated, free)
        observation = next_observation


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
        self._task = environments.task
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
            task=self._task,
        )


def _row(observation: Any, row: np.intp) -> Any:
    return tree_map(lambda part: part[row].copy(), observation)
