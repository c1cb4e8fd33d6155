"""Rolling out a policy for its score."""

import collections
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from tf_dt.envs.base import Environments, RolloutSettings
from tf_dt.envs.of_data import environments_for, one_environment_for, reference_for
from tf_dt.envs.options import EnvironmentOptions
from tf_dt.envs.registry import ConfiguredEnvironment, Environment, make_environments
from tf_dt.errors import InputError
from tf_dt.evaluation.rollout import rollout
from tf_dt.evaluation.scores import GameScore, Scores
from tf_dt.evaluation.seeds import MAX_EPISODES, MAX_SEED
from tf_dt.runtime.progress import progress
from tf_dt.specs import State

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy

STEPS_BETWEEN_COUNTS = 16


class EpisodeSettings(RolloutSettings, frozen=True):
    """The arguments that `evaluate` and `record` share."""

    episodes: int = Field(ge=1, le=MAX_EPISODES)
    seed: int = Field(ge=0, le=MAX_SEED)

    @classmethod
    def given(cls, origin: str, protocol: Mapping[str, Any], **others: Any) -> Self:
        """A part of the protocol that is None keeps its default, which may be the data's."""
        known = RolloutSettings.model_fields
        chosen = {key: x for key, x in protocol.items() if x is not None or key not in known}
        return cls.parse(chosen, others, origin=origin)

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)


def evaluate(
    policy: "Policy",
    environments: Environment | Sequence[Environment] | None = None,
    episodes: int = 16,
    *,
    seed: int = 0,
    target_return: float | None = None,
    batch_size: int = 16,
    **protocol: Any,
) -> Scores:
    """Runs `episodes` whole episodes in each environment, from the seeds `seed`, `seed + 1`, ….

    Args:
        environments: Games, Gymnasium ids, environments or factories. By default, the data's.
        target_return: In the units of training. By default a multi-game model draws its own, and
            others ask for a high return from their data.
        batch_size: Episodes run at once. It changes the speed, not the episodes.
        protocol: `max_steps`, `noop_max` and `sticky_actions`.
    """
    settings = EpisodeSettings.given("evaluate", protocol, episodes=episodes, seed=seed)
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number from 1, got {batch_size!r}.")
    card, count = policy.card, min(settings.episodes, int(batch_size))
    chosen = environments_for(card.data, environments)
    names = _names(policy, chosen, settings, target_return) if len(chosen) > 1 else [""]
    games = {}
    for name, environment in zip(names, chosen, strict=True):
        with contextlib.closing(make_environments(environment, count, settings)) as copies:
            games[name or copies.task.environment or copies.task.name] = _score(
                policy, copies, settings.seeds, card.settings_for(copies, target_return)
            )
    return Scores(
        games, {"clips_rewards": card.clips_rewards, "jpeg": card.jpeg, "inference": card.inference}
    )


def sweep_targets(
    policy: "Policy", environment: Environment, targets: Iterable[float], **options: Any
) -> dict[float, GameScore]:
    """What the policy achieves for each target return. `options` are those of `evaluate`."""
    environment = one_environment_for(policy.card.data, environment)
    return {
        target: next(
            iter(evaluate(policy, environment, target_return=target, **options).games.values())
        )
        for target in targets
    }


def _names(
    policy: "Policy", chosen: list[Environment], protocol: RolloutSettings, target: float | None
) -> list[str]:
    """Tries each environment, so that a mistake in the last does not wait for the others."""
    found = []
    for environment in chosen:
        with contextlib.closing(make_environments(environment, 1, protocol)) as probe:
            policy.card.settings_for(probe, target)
        changes = (
            environment.changes
            if isinstance(environment, ConfiguredEnvironment)
            else str(EnvironmentOptions.from_json(probe.task.environment_options))
        )
        found.append((probe.task.environment or probe.task.name, changes))
    variants = collections.Counter(name for name, _ in found)
    names = [f"{name} ({how})" if how and variants[name] > 1 else name for name, how in found]
    for name, times in collections.Counter(names).items():
        if times > 1:
            raise InputError(f"{name} is named twice. Evaluate each in a call of its own.")
    return names


def _score(policy: "Policy", copies: Environments, seeds: range, settings: State) -> GameScore:
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
    with progress(copies.task.name, "episode", total=len(seeds), leave=False) as bar:
        for number, step in enumerate(rollout(policy, copies, seeds, settings)):
            if number % STEPS_BETWEEN_COUNTS == 0:  # Long episodes all end at once.
                bar.set_postfix_str(f"{lengths.sum():,} steps", refresh=False)
            running = step.episode >= 0
            returns[step.episode[running]] += step.reward[running]
            lengths[step.episode[running]] += 1
            bar.update(int(step.done.sum()))
    return GameScore(
        copies.task.name,
        returns.tolist(),
        lengths.tolist(),
        list(seeds),
        settings.get("target_return"),
        copies.description,
        *(reference_for(policy.card.data, copies) or ()),
    )
