"""From a name, a factory, an environment or a data set's task to a batch of environments."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tf_dt.envs import small_tasks
from tf_dt.envs.atari import games
from tf_dt.envs.atari.emulator import AtariEnvironments
from tf_dt.envs.base import MAX_COPIES, Environments, RolloutSettings
from tf_dt.envs.gym import GymEnvironments, task_name
from tf_dt.envs.options import EnvironmentOptions
from tf_dt.envs.rebuild import assigned_attributes, rebuild
from tf_dt.errors import InputError, unknown


@dataclass(frozen=True)
class ConfiguredEnvironment:
    """An id and the options that data gives it. Without options it is what the id alone means."""

    name: str
    options: EnvironmentOptions | None = None

    @property
    def changes(self) -> str:
        """What sets it apart from the id alone."""
        options, registered = self.options or EnvironmentOptions(), _known_ids().get(self.name)
        return str(options.beyond(registered) if registered else options)


Environment: TypeAlias = str | gymnasium.Env | Callable[[], gymnasium.Env] | ConfiguredEnvironment
"""An Atari game such as `Pong`, a Gymnasium id, an environment, or a function that makes one."""


def make_environments(
    environment: Environment, count: int, protocol: RolloutSettings
) -> Environments:
    """`count` copies, or a single one if the user has only that one."""
    if count > MAX_COPIES:
        raise InputError(f"At most {MAX_COPIES:,} environments run at once, got {count:,}.")
    if isinstance(environment, str):
        environment = ConfiguredEnvironment(environment)
    if not isinstance(environment, ConfiguredEnvironment):
        _refuse_atari_settings(protocol, "an environment that you made")
        return _users_own(environment, count, protocol.max_steps)

    name, options = import_named_module(environment.name), environment.options
    if (game := games.game_named(name)) and (options is None or options.protocol):
        recorded = RolloutSettings.parse(options.protocol if options else {}, origin=name)
        limits = [x for x in (protocol.max_steps, recorded.max_steps) if x]
        protocol = protocol.with_defaults(**dict(recorded))
        limited = protocol.model_copy(update={"max_steps": min(limits, default=None)})
        return AtariEnvironments(game, count, limited)
    if game:
        games.silence_banner()
    registered = registration(name)
    _refuse_atari_settings(protocol, name)
    copies = [rebuild(registered, options or EnvironmentOptions()) for _ in range(count)]
    changes = _changes(registered, options or EnvironmentOptions())
    return GymEnvironments(copies, changes, protocol.max_steps)


def registration(name: str) -> EnvSpec:
    """What an id is registered as. Without a version, it is the latest."""
    known = _known_ids()
    if name in known:
        return known[name]
    if versions := [spec for spec in known.values() if task_name(spec.id) == name]:
        return max(versions, key=lambda spec: spec.version or 0)
    others = [key for key in known if not games.game_named(key)]
    advice = (
        "If a package or a module of yours registers it, put that on PYTHONPATH and name it as "
        f"`your_module:{name}`."
    )
    raise unknown("environment", name, [*games.ROMS, *others], advice)


def registry_entries(names: Sequence[str]) -> dict[str, EnvSpec]:
    """The entries of Gymnasium's registry that another process needs to make these ids."""
    return {
        key: spec for key, spec in gymnasium.registry.items() if {key, task_name(key)} & {*names}
    }


def import_named_module(name: str) -> str:
    """The id in `module:Name-v0`, once the module has registered it."""
    module, _, bare = name.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            raise InputError(f"{name} cannot be made: {error}") from None
    return bare


def refuse_imports(name: str, origin: str) -> str:
    """The module in `module:Name-v0` gets imported. A stored name must not have that power."""
    if ":" in name:
        raise InputError(
            f"{origin} names the environment '{name}', which would import a module. "
            "If you trust it, pass that environment yourself."
        )
    return name


def _known_ids() -> dict[str, EnvSpec]:
    return small_tasks.SPECS | gymnasium.registry


def _changes(registered: EnvSpec, options: EnvironmentOptions) -> EnvironmentOptions | None:
    """An Atari id always keeps options, since without any it means the standard protocol."""
    changes = options.beyond(registered)
    is_plain = changes == EnvironmentOptions() and not games.game_named(registered.id)
    return None if is_plain else changes


def _users_own(source: object, count: int, max_steps: int | None) -> GymEnvironments:
    """A factory that hands out the same environment again, as `lambda: env` does, has no more."""
    copies: dict[int, gymnasium.Env] = {}
    owned = not isinstance(source, gymnasium.Env)
    while len(copies) < count:
        made = source() if owned and callable(source) else source
        if not isinstance(made, gymnasium.Env):
            raise InputError(
                "An environment is a name, a `gymnasium.Env` that is not vectorised, or a function "
                f"that makes one. Received a {type(made).__name__}."
            )
        if id(made.unwrapped) in copies:
            owned = False
            break
        copies[id(made.unwrapped)] = made
    first, *rest = copies.values()
    options = None
    if spec := first.unwrapped.spec:
        options = EnvironmentOptions.of_environment(first)
        options = options.model_copy(update={"attributes": assigned_attributes(first)})
        if registered := _known_ids().get(spec.id):
            options = _changes(registered, options)
    return GymEnvironments([first, *rest], options, max_steps, owned)


def _refuse_atari_settings(protocol: RolloutSettings, name: str) -> None:
    if protocol.noop_max or protocol.sticky_actions:
        raise InputError(
            "No-ops and sticky actions are for Atari games under the standard protocol, "
            f"not for {name}."
        )
