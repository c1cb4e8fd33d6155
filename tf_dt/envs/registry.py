"""From a name or factory to a batch of environments."""

import re
from collections.abc import Callable
from typing import TypeAlias

import gymnasium

import tf_dt.envs.key_to_door  # noqa: F401  (registers its id)
from tf_dt.envs.atari import games
from tf_dt.envs.atari.emulator import AtariEnvironments
from tf_dt.envs.base import Environments, RolloutSettings
from tf_dt.envs.gym import GymEnvironments
from tf_dt.errors import InputError, unknown

Environment: TypeAlias = str | Callable[[], gymnasium.Env]
"""An Atari game such as `Pong`, a Gymnasium id, or a function that makes one environment."""


def make_environments(
    environment: Environment, count: int, protocol: RolloutSettings
) -> Environments:
    if isinstance(environment, str) and (game := atari_game(environment)):
        return AtariEnvironments(game, count, protocol)
    if protocol.noop_max or protocol.sticky_actions:
        raise InputError(f"No-ops and sticky actions are for Atari games, not {environment}.")

    def make() -> gymnasium.Env:
        if isinstance(environment, str):
            return _make_registered(environment, protocol.max_steps)
        if protocol.max_steps:
            return gymnasium.wrappers.TimeLimit(environment(), protocol.max_steps)
        return environment()

    return GymEnvironments(make, count)


def atari_game(name: str) -> str | None:
    """The game in `Pong`, `ALE/Pong-v5` or `PongNoFrameskip-v4`. The protocol sets the rest."""
    game = re.sub(r"^ALE/|(NoFrameskip|Deterministic)?-v\d+$", "", name)
    return game if game in games.ROMS else None


def refuse_imports(name: str, origin: str) -> str:
    """Gymnasium imports the module in `module:Name-v0`. A stored name must not make it do so."""
    if ":" in name:
        raise InputError(
            f"{origin} names the environment '{name}', which would import a module. "
            "If you trust it, pass that environment yourself."
        )
    return name


def _make_registered(name: str, max_steps: int | None) -> gymnasium.Env:
    try:
        return gymnasium.make(name, max_episode_steps=max_steps, disable_env_checker=True)
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{name} needs a package that is missing: {error}") from None
    except (gymnasium.error.Error, ImportError) as error:
        if name in gymnasium.registry or ":" in name:
            raise InputError(f"{name} cannot be made: {error}") from None
        others = [key for key in gymnasium.registry if not atari_game(key)]
        advice = (
            "If a module of yours registers it, put that on PYTHONPATH and name it as "
            f"`your_module:{name}`."
        )
        raise unknown("environment", name, [*games.ROMS, *others], advice) from None
