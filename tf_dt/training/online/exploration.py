"""Rollouts with exploration, which fill a replay."""

import itertools
from typing import Any, Self

import numpy as np
import pydantic
from pydantic import Field, PositiveInt

from tf_dt.data.episodes import Episodes
from tf_dt.data.loading import load_episodes
from tf_dt.data.source import Episode
from tf_dt.envs.base import RolloutSettings
from tf_dt.envs.of_data import one_environment_for
from tf_dt.envs.registry import make_environments
from tf_dt.evaluation.behaviours import FunctionActor, random_action
from tf_dt.evaluation.rollout import Recorder, record_episodes, rollout
from tf_dt.evaluation.seeds import MAX_EPISODES
from tf_dt.policies.policy import Policy
from tf_dt.specs import State

PROBE_EPISODES, PROBE_STEPS = 4, 200


class OnlineSettings(RolloutSettings, frozen=True):
    """Counts are of environment steps, over all copies. The defaults are Dopamine's for Atari.

    Attributes:
        replay: The `HOST:PORT` of a Reverb server. By default, actors and replay are in process.
        copies: Of each environment, stepped together.
        warmup: Steps in the replay before the first update.
        update_period: Steps for each update.
        epsilon_steps: Over these, the share of random actions falls from 1 to `final_epsilon`.
        keep_experience: Keep all experience, and not only what the replay still holds.
        patience: Seconds that a learner waits for a Reverb server's actors before it stops.
    """

    environments: tuple[str, ...] = Field(min_length=1)
    replay: str | None = None
    copies: PositiveInt = 8
    capacity: int = Field(default=1_000_000, ge=100)
    warmup: PositiveInt = 20_000
    update_period: float = Field(default=4.0, gt=0)
    epsilon_steps: PositiveInt = 250_000
    final_epsilon: float = Field(default=0.01, ge=0, le=1)
    keep_experience: bool = False
    patience: float = Field(default=300.0, gt=0)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.replay and self.keep_experience:
            raise ValueError(
                "a replay server's actors keep their own experience: `actor --out DIR`"
            )
        return self

    @property
    def first_steps(self) -> int:
        return min(self.warmup, self.capacity)

    def epsilon(self, updates: int) -> float:
        steps = updates * self.update_period
        return float(np.interp(steps, [0, self.epsilon_steps], [1, self.final_epsilon]))


class Actors:
    """Steps the environments in turn. Each explores all of its own legal actions, logged or not.

    Attributes:
        epsilon: The share of random actions.
    """

    def __init__(self, policy: Policy, settings: OnlineSettings, random: np.random.Generator):
        self.epsilon, self._policy, self._copies, self._owed = 1.0, policy, settings.copies, 0.0
        data, games = policy.card.data, []
        for name in settings.environments:
            copies = make_environments(one_environment_for(data, name), settings.copies, settings)
            every = range(data.action.size)
            legal = {"action_mask": np.isin(every, copies.task.legal_actions or every)}
            suited = policy.card.settings_for(copies) | legal
            seeds = range(int(random.integers(MAX_EPISODES, 2**30)), 2**31)
            games.append((rollout(self, copies, seeds, suited), Recorder(copies)))
        self._games = itertools.cycle(games)

    def run(self, steps: float) -> list[Episode]:
        """The episodes that end in so many steps. Steps beyond them count next time."""
        self._owed += steps
        ended = []
        while self._owed > 0:
            game, recorder = next(self._games)
            ended += recorder.add(next(game))
            self._owed -= self._copies
        return ended

    def initial_state(self, batch_size: int, seed: int) -> State:
        return self._policy.initial_state(batch_size, seed)

    def act(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        state = state | {"epsilon": np.full(len(reward), self.epsilon, np.float32)}
        return self._policy.act(state, observation, reward, is_first)


def probe(settings: OnlineSettings, seed: int) -> Episodes:
    """A few random rollouts, from which a preset learns the spec and the scale of rewards."""
    protocol = settings.model_copy(update={"max_steps": PROBE_STEPS})
    episodes: list[Episode] = []
    for name in settings.environments:
        copies = make_environments(name, PROBE_EPISODES, protocol)
        actor = FunctionActor(
            lambda seen, random, task=copies.task: random_action(task, random, seen)  # type: ignore[misc]
        )
        episodes += record_episodes(actor, copies, range(seed % 2**30, 2**31)[:PROBE_EPISODES])
        copies.close()
    return load_episodes(episodes)
