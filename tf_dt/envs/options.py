"""How a Gymnasium environment was set up, as the plain values of `Task.environment_options`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from tf_dt.envs import arguments
from tf_dt.errors import InputError
from tf_dt.settings import Settings

NO_TIME_LIMIT = -1
"""As `gymnasium.make` spells it."""

BYSTANDERS = {
    *("PassiveEnvChecker", "OrderEnforcing", "Autoreset", "RecordEpisodeStatistics"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "minari:DataCollector"),
}
"""Wrappers that watch an episode and do not change it."""


class WrapperOptions(Settings, frozen=True):
    """Gymnasium's own wrappers have bare names, and others are `package:Class`."""

    name: str
    kwargs: dict[str, Any] = Field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(_assignments(self.kwargs))})"


class EnvironmentOptions(Settings, frozen=True):
    """What `gymnasium.make(id)` alone would not give. Values are in the form of `arguments`.

    Attributes:
        class_name: Of the bare environment, which shows whether the id still means the same.
        attributes: Numbers that were assigned to the bare environment after it was made.
        max_episode_steps: The limit beneath the wrappers. By default the registered one.
        wrappers: From the innermost. By default the registered ones.
        protocol: `RolloutSettings` that an Atari game was recorded under.
    """

    class_name: str | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    attributes: dict[str, Any] = Field(default_factory=dict)
    max_episode_steps: int | None = Field(default=None, ge=NO_TIME_LIMIT)
    wrappers: tuple[WrapperOptions, ...] | None = Field(default=None, max_length=100)
    protocol: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def from_json(cls, text: str | None) -> Self:
        origin = "The data's environment options"
        try:
            options = cls.parse(json.loads(text or "{}"), origin=origin)
            str(options)  # Decodes every value.
        except InputError:
            raise
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{origin} are damaged: {error}") from None
        return options

    @classmethod
    def of_spec(cls, spec: Mapping[str, Any]) -> Self:
        """From the JSON of a Gymnasium `EnvSpec`. It does not depend on what is registered."""
        wrappers = [
            _wrapper(wrapper["entry_point"], wrapper["kwargs"])
            for wrapper in spec.get("additional_wrappers") or ()
        ]
        return cls._of(
            class_name(spec.get("entry_point")),
            spec.get("kwargs") or {},
            spec.get("max_episode_steps"),
            wrappers,
        )

    @classmethod
    def of_environment(cls, environment: gymnasium.Env) -> Self:
        """From one that `gymnasium.make` made. Its spec would not tell where time limits sit."""
        spec, limit, wrappers = environment.unwrapped.spec, None, list[WrapperOptions]()
        assert spec is not None
        for layer in reversed(list(wrappers_of(environment))):
            kind, own = type(layer), layer.spec
            if kind is gymnasium.wrappers.TimeLimit and own:
                is_from_make = type(layer.env) is gymnasium.wrappers.OrderEnforcing
                if limit is None and (is_from_make or _without_bystanders(wrappers) == ()):
                    limit = own.max_episode_steps
                    continue
                kwargs: Any = {"max_episode_steps": own.max_episode_steps}
            else:
                listed = own.additional_wrappers if own else ()
                kwargs = listed[-1].kwargs if listed else None
            wrappers.append(_wrapper(f"{kind.__module__}:{kind.__name__}", kwargs))
        return cls._of(class_name(spec.entry_point), spec.kwargs, limit, wrappers)

    @classmethod
    def _of(
        cls, name: str | None, kwargs: Mapping[str, Any], limit: Any, wrappers: list[WrapperOptions]
    ) -> Self:
        # A window must not open, and only that wrapper makes the picture matter.
        renders = any(wrapper.name == "AddRenderObservation" for wrapper in wrappers)
        kwargs = {key: value for key, value in kwargs.items() if key != "render_mode"}
        return cls(
            class_name=name,
            kwargs=_stored(kwargs | ({"render_mode": "rgb_array"} if renders else {})),
            max_episode_steps=limit or NO_TIME_LIMIT,
            wrappers=_without_bystanders(wrappers),
        )

    def to_json(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True), sort_keys=True)

    def beyond(self, registered: EnvSpec) -> Self:
        """Only what differs from the registered environment."""
        usual = registered.kwargs
        kwargs = {
            key: value
            for key, value in self.kwargs.items()
            if not (key in usual and arguments.is_same(value, usual[key]))
        }
        same_class = self.class_name == class_name(registered.entry_point)
        same_limit = self.max_episode_steps == (registered.max_episode_steps or NO_TIME_LIMIT)
        same_wrappers = not self.wrappers and not registered.additional_wrappers
        return self.model_copy(
            update={
                "class_name": None if same_class else self.class_name,
                "kwargs": kwargs,
                "max_episode_steps": None if same_limit else self.max_episode_steps,
                "wrappers": None if same_wrappers else self.wrappers,
            }
        )

    def __str__(self) -> str:
        """Equal for options that make the same environment, and empty for the registered one."""
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        values = self.kwargs | self.attributes | limit | self.protocol
        return ", ".join([*_assignments(values), *map(str, self.wrappers or ())])


def wrappers_of(environment: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """From the outermost."""
    while isinstance(environment, gymnasium.Wrapper):
        yield environment
        environment = environment.env


def wrapper_name(entry_point: str) -> str:
    module, _, name = entry_point.partition(":")
    is_gymnasiums = f"{module}.".startswith("gymnasium.wrappers.")
    return name if is_gymnasiums else f"{module.partition('.')[0]}:{name}"


def class_name(entry_point: Any) -> str | None:
    """Without the module, since packages move their classes."""
    if isinstance(entry_point, str):
        return entry_point.rpartition(":")[2]
    return getattr(entry_point, "__name__", None)


def _wrapper(entry_point: str, kwargs: Mapping[str, Any] | None) -> WrapperOptions:
    return WrapperOptions(name=wrapper_name(entry_point), kwargs=_stored(kwargs or {}))


def _without_bystanders(wrappers: list[WrapperOptions]) -> tuple[WrapperOptions, ...]:
    return tuple(wrapper for wrapper in wrappers if wrapper.name not in BYSTANDERS)


def _stored(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: arguments.stored(key, value) for key, value in kwargs.items()}


def _assignments(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={arguments.shown(values[key])}" for key in sorted(values)]
