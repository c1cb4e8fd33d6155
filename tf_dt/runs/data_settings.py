"""A run's `[data]` table."""

import functools
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, InstanceOf, field_serializer

from tf_dt.data.episodes import DEFAULT_MEMORY_BUDGET, Episodes, mix
from tf_dt.data.formats import is_list_of_paths
from tf_dt.data.formats.tables import roles
from tf_dt.data.loading import load_episodes
from tf_dt.envs.spaces import written
from tf_dt.errors import InputError
from tf_dt.settings import Settings
from tf_dt.specs import DataSpec

IN_MEMORY = "(in memory)"
"""What a run's config has in place of a source that is no file."""

_OF_READING = ("split", "observation_keys", "fields", "columns", "spaces")


class InMemory:
    """A source that is an object, such as `Episodes` or a DataFrame."""

    def __init__(self, source: Any) -> None:
        self.source = source


def _roles(columns: Any) -> Any:
    return dict(roles.checked(columns))


class DataSettings(Settings, frozen=True):
    """Which episodes to train on. Each selection is a method of `Episodes`.

    Attributes:
        seed: Of `uniform_fraction` and the validation split, which all training seeds then share.
    """

    sources: tuple[str | InstanceOf[InMemory], ...] = ()
    weights: tuple[float, ...] | None = None
    split: str | None = None
    observation_keys: tuple[str, ...] | None = None
    fields: tuple[str, ...] = ()
    columns: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_roles)] = Field(
        default_factory=dict
    )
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

    @field_serializer("sources")
    def _as_names(self, sources: tuple[str | InMemory, ...]) -> list[str]:
        return [source if isinstance(source, str) else IN_MEMORY for source in sources]

    def load(self, remembered: DataSpec | None = None) -> tuple[Episodes, Episodes | None]:
        """The training episodes, and the validation episodes if any are asked for.

        Args:
            remembered: Of a model whose columns tables are read with, where `columns` is silent.
        """
        return self.select(self.read(remembered))

    def read(self, remembered: DataSpec | None = None) -> Episodes:
        """All episodes of the sources."""
        if not self.sources:
            raise InputError("No data was named. Pass `--data SOURCE`.")
        if IN_MEMORY in self.sources:
            raise InputError("The run's data was in memory, so it is not stored. Pass it again.")
        options = {name: getattr(self, name) for name in _OF_READING}
        load = functools.partial(load_episodes, remembered=remembered, **options)
        sources = [x if isinstance(x, str) else x.source for x in self.sources]
        loaded = any(isinstance(source, Episodes) for source in sources)
        for name in filter(options.__getitem__, options if loaded else ()):
            raise InputError(
                f"The setting data.{name} would do nothing: these episodes are loaded already. "
                "Give it to `load_episodes`."
            )
        # Sources that name no task are one task, unless a setting tells them apart.
        if not (loaded or self.weights is not None or self.tasks or self.balance_tasks):
            return load(*sources)
        parts = [source if isinstance(source, Episodes) else load(source) for source in sources]
        return parts[0] if len(parts) == 1 and self.weights is None else mix(parts, self.weights)

    def select(self, episodes: Episodes) -> tuple[Episodes, Episodes | None]:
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


def data_table(data: Any) -> dict[str, Any]:
    """What `train` takes as `data`, as settings: these themselves, or anything with episodes."""
    is_arrays = isinstance(data, Mapping) and any(hasattr(x, "dtype") for x in data.values())
    if not isinstance(data, Mapping) or (is_arrays and "sources" not in data):
        data = {"sources": data if is_list_of_paths(data) else [data]}
    if "sources" not in data:
        return dict(data)
    sources = data["sources"] if isinstance(data["sources"], list | tuple) else [data["sources"]]
    named = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in sources]
    return {**data, "sources": [x if isinstance(x, str | InMemory) else InMemory(x) for x in named]}
