"""What the rollout loop needs from a batch of environments, and the protocol of a rollout."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from pydantic import Field

from tf_dt.envs.matching import action_mismatch, observation_mismatch, with_labels_of
from tf_dt.envs.references import Reference
from tf_dt.errors import InputError
from tf_dt.settings import Settings
from tf_dt.specs import DataSpec, ObservationSpec, Task

MAX_COPIES = 4096


class RolloutSettings(Settings, frozen=True):
    """The settings that change a score. The defaults are those of Lee et al. 2022, B.4.

    Attributes:
        max_steps: Truncates episodes. It never lifts a time limit that the environment has.
        noop_max: Atari episodes open with 1 to this many no-op frames.
        sticky_actions: The chance that an Atari frame repeats the action of the frame before.
    """

    max_steps: int | None = Field(default=None, ge=1, le=10**9)
    noop_max: int = Field(default=0, ge=0, le=1000)
    sticky_actions: float = Field(default=0.0, ge=0, le=1)

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with other values for those that were not given."""
        unset = {key: x for key, x in defaults.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset)


class Environments(ABC):
    """`count` copies of one environment, stepped together. Rewards are raw.

    Attributes:
        task: Its name and action space.
        observation: The spec of one copy's observation.
        description: The simulator, its version and the protocol, to print beside a score.
        reference: The published scores that hold for it, if there are any.
    """

    count: int
    task: Task
    observation: ObservationSpec
    description: str
    reference: Reference | None = None

    @abstractmethod
    def reset(self, chosen: np.ndarray, seeds: np.ndarray) -> Any:
        """Restarts the `chosen` copies, each from its entry of `seeds`. Observes all copies."""

    @abstractmethod
    def step(self, action: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
        """Returns observation, reward, terminated and truncated. A final observation is real.

        What it returns for a copy whose episode is over means nothing until that copy is reset.
        """

    def close(self) -> None:  # noqa: B027
        """Frees what garbage collection would not."""

    def check(self, data: DataSpec) -> None:
        """Refuses a model of `data` that would misread its observations or actions."""
        observation = self.observation_for(data)
        mismatch = observation_mismatch(self.task, observation, data) or action_mismatch(
            self.task, data
        )
        if mismatch:
            has, wants = mismatch
            raise InputError(f"{self.task.name} has {has}, but the model was trained on {wants}.")

    def observation_for(self, data: DataSpec) -> ObservationSpec:
        """The spec of the observation once it serves a model of `data`."""
        return self.observation

    def serve(self, data: DataSpec) -> None:
        """From the next reset on, gives what such a model needs, and takes its labels."""
        assert self.task.action is not None
        self.observation = self.observation_for(data)
        self.task = dataclasses.replace(self.task, action=with_labels_of(self.task.action, data))
