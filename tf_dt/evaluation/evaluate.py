"""Playing a policy for its score."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_dt.envs.base import Environments, RolloutSettings
from tf_dt.envs.registry import Environment, make_environments, refuse_imports
from tf_dt.errors import InputError
from tf_dt.evaluation.rollout import rollout
from tf_dt.evaluation.scores import GameScore, Scores
from tf_dt.runtime.progress import progress
from tf_dt.specs import State

if TYPE_CHECKING:
    from tf_dt.policies.policy import Policy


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
    """Plays `episodes` whole episodes in each environment, from the seeds `seed`, `seed + 1`, ….

    Args:
        environments: Atari games, Gymnasium ids or factories. By default, those of the data.
        target_return: In the units of training. By default a multi-game model draws its own, and
            others ask for a high return from their data.
        batch_size: Episodes played at once. It changes the speed, not the episodes.
        protocol: `max_steps`, `noop_max` and `sticky_actions`.
    """
    if min(episodes, batch_size) < 1:
        raise InputError(
            f"episodes and batch_size must be at least 1, got {episodes} and {batch_size}."
        )
    rules, seeds = RolloutSettings.parse(protocol, origin="evaluate"), range(seed, seed + episodes)
    chosen = environments_for(policy, environments)
    for environment in chosen[1:]:  # A mistake in the last should not wait for the others to play.
        with contextlib.closing(make_environments(environment, 1, rules)) as probe:
            policy.card.settings_for(probe, target_return)
    games = {}
    for environment in chosen:
        with contextlib.closing(
            make_environments(environment, min(episodes, batch_size), rules)
        ) as copies:
            name = copies.task.environment or copies.task.name
            if name in games:
                raise InputError(f"{name} is named twice. Evaluate each in a call of its own.")
            games[name] = _play(
                policy, copies, seeds, policy.card.settings_for(copies, target_return)
            )
    card = policy.card
    return Scores(
        games, {"clips_rewards": card.clips_rewards, "jpeg": card.jpeg, "inference": card.inference}
    )


def sweep_targets(
    policy: "Policy", environment: Environment, targets: Iterable[float], **options: Any
) -> dict[float, GameScore]:
    """What the policy achieves for each target return. `options` are those of `evaluate`."""
    return {
        target: next(
            iter(evaluate(policy, environment, target_return=target, **options).games.values())
        )
        for target in targets
    }


def environments_for(
    policy: "Policy", named: Environment | Sequence[Environment] | None
) -> list[Environment]:
    if isinstance(named, str) or callable(named):
        return [named]
    if named:
        return list(named)
    stored = [task.environment for task in policy.card.data.tasks if task.environment]
    if not stored:
        raise InputError(
            "The training data names no environment. Name one, as in `--env Hopper-v5`."
        )
    return [refuse_imports(name, "The policy's data") for name in dict.fromkeys(stored)]


def _play(policy: "Policy", copies: Environments, seeds: range, settings: State) -> GameScore:
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
    with progress(copies.task.name, "episode", total=len(seeds), leave=False) as bar:
        for step in rollout(policy, copies, seeds, settings):
            playing = step.episode >= 0
            returns[step.episode[playing]] += step.reward[playing]
            lengths[step.episode[playing]] += 1
            bar.update(int(step.done.sum()))
    target = settings.get("target_return")
    return GameScore(
        copies.task.name,
        returns.tolist(),
        lengths.tolist(),
        list(seeds),
        target,
        copies.description,
    )
