"""A run's `[data]` table."""

import functools
from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field

from tf_dt.data.episodes import DEFAULT_MEMORY_BUDGET, Episodes, mix
from tf_dt.data.loading import load_episodes
from tf_dt.envs.spaces import written
from tf_dt.errors import InputError
from tf_dt.settings import Settings


class DataSettings(Settings, frozen=True):
    """Which episodes to train on. Each selection is a method of `Episodes`.

    Attributes:
        seed: Of `uniform_fraction` and the validation split, which all training seeds then share.
    """

    sources: tuple[str, ...] = ()
    weights: tuple[float, ...] | None = None
    split: str | None = None
    observation_keys: tuple[str, ...] | None = None
    fields: tuple[str, ...] = ()
    spaces: dict[str, Annotated[str | list[str | int | float], BeforeValidator(written)]] = Field(
        default_factory=dict
    )
    tasks: tuple[str, ...] = ()
    uniform_fraction: float = Field(default=1.0, gt=0, le=1)
    top_fraction: float = Field(default=1.0, gt=0, le=1)
    top_fraction_of: Literal["episodes", "steps"] = "episodes"
    validation_fraction: float = Field(default=0.0, ge=0, lt=1)
    seed: int = Field(default=0, ge=0, lt=2**31)
    balance_tasks: bool = False
    delay_rewards: bool = False
    memory_budget: ByteSize = ByteSize(DEFAULT_MEMORY_BUDGET)
    service: str | None = Field(default=None, pattern=r"^\S+:\d+$")

    def load(self) -> tuple[Episodes, Episodes | None]:
        """The training episodes, and the validation episodes if any are asked for."""
        if not self.sources:
            raise InputError("No data was named. Pass `--data SOURCE`.")
        load = functools.partial(
            load_episodes,
            split=self.split,
            observation_keys=self.observation_keys,
            fields=self.fields,
            spaces=self.spaces,
        )
        # Sources that name no task are one task, unless a setting tells them apart.
        if self.weights is not None or self.tasks or self.balance_tasks:
            episodes = mix([load(source) for source in self.sources], self.weights)
        else:
            episodes = load(*self.sources)
        if self.tasks:
            episodes = episodes.only(*self.tasks)
        if self.delay_rewards:
            episodes = episodes.delay_rewards()
        episodes = episodes.uniform_fraction(self.uniform_fraction, self.seed)
        episodes = episodes.top_fraction(self.top_fraction, self.top_fraction_of)
        if self.balance_tasks:
            episodes = episodes.balance_tasks()
        return (
            episodes.split(self.validation_fraction, self.seed)
            if self.validation_fraction
            else (episodes, None)
        )
