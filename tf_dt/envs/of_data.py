"""The environments that a model's data came from, and what a name means to that model."""

import contextlib
from collections.abc import Sequence

from tf_dt.envs.atari import games
from tf_dt.envs.base import Environments
from tf_dt.envs.gym import task_name
from tf_dt.envs.options import EnvironmentOptions
from tf_dt.envs.references import Reference
from tf_dt.envs.registry import (
    ConfiguredEnvironment,
    Environment,
    import_named_module,
    refuse_imports,
    registration,
)
from tf_dt.errors import InputError
from tf_dt.specs import DataSpec, Task


def environments_for(
    data: DataSpec, named: Environment | Sequence[Environment] | None = None
) -> list[Environment]:
    """Those named, or else the data's own. An id that the data has keeps the data's options."""
    if named is not None and (isinstance(named, str) or not isinstance(named, Sequence)):
        named = [named]
    if named := named or [refuse_imports(name, "The policy") for name in data.scored_in]:
        return [meant for environment in named for meant in _meant_by(environment, data)]
    tasks = [task for task in data.tasks if task.environment]
    if not tasks:
        raise InputError(
            "The training data names no environment. Name one, as in `--env Hopper-v5`."
        )
    return _distinct(tasks, data)


def one_environment_for(data: DataSpec, named: Environment) -> Environment:
    first, *others = environments_for(data, named)
    if others:
        raise InputError(
            f"The policy's data has {named} in {len(others) + 1} variants. Make the one that you "
            "want, and pass it or a function that makes it."
        )
    return first


def time_limit_of(task: Task) -> int | None:
    """That of the environment that the task names, if it is known without making one."""
    if not task.environment:
        return None
    limit = EnvironmentOptions.from_json(task.environment_options).max_episode_steps
    with contextlib.suppress(InputError):  # The id may not be registered in this process.
        limit = limit or registration(task.environment).max_episode_steps
    return limit if limit and limit > 0 and not games.game_named(task.environment) else None


def reference_for(data: DataSpec, environments: Environments) -> Reference | None:
    """The data's reference scores if this is their environment, and otherwise published ones."""
    ours = environments.task
    for task in data.tasks:
        if task.reference_scores and task.environment and task.environment == ours.environment:
            is_game = task.action == games.ACTIONS  # Its options are only a protocol.
            if is_game or _configured(task).changes == _configured(ours).changes:
                return Reference("data", task.reference_scores)
    return environments.reference


def _meant_by(environment: Environment, data: DataSpec) -> list[Environment]:
    if not isinstance(environment, str):
        return [environment]
    name = import_named_module(environment)
    game = games.game_named(name)

    def is_named(stored: str) -> bool:
        same_game = game is not None and game == games.game_named(stored)
        return same_game or name in (stored, task_name(stored))

    if tasks := [task for task in data.tasks if task.environment and is_named(task.environment)]:
        return _distinct(tasks, data)
    return [_fitted(ConfiguredEnvironment(name), data)]


def _distinct(tasks: Sequence[Task], data: DataSpec) -> list[Environment]:
    configured = (_fitted(_configured(task), data) for task in tasks)
    return list({(x.name, x.changes): x for x in configured}.values())


def _fitted(environment: ConfiguredEnvironment, data: DataSpec) -> ConfiguredEnvironment:
    """To a model that the standard protocol cannot fit, an Atari id means Gymnasium's version."""
    is_atari_id = games.game_named(environment.name) not in (None, environment.name)
    if is_atari_id and environment.options is None and data.action.names != games.ACTIONS.names:
        return ConfiguredEnvironment(environment.name, EnvironmentOptions())
    return environment


def _configured(task: Task) -> ConfiguredEnvironment:
    name, text = (
        refuse_imports(task.environment or "", "The policy's data"),
        task.environment_options,
    )
    return ConfiguredEnvironment(name, EnvironmentOptions.from_json(text) if text else None)
