"""The target return that a policy counts down, as a part of the state that Q is told."""

from typing import NamedTuple

import numpy as np

from tf_dt.evaluation.estimates.features import standardised
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.policies.card import PolicyCard
from tf_dt.specs import State


class Countdown(NamedTuple):
    """How the logs are replayed.

    Attributes:
        settings: The entries of the policy's state for each episode.
        exact: The episodes that start from the target that was asked for.
        features: `[steps, 1]`, what remains of the target; or `[steps, 0]` without one.
    """

    settings: State
    exact: np.ndarray
    features: np.ndarray


def countdown(card: PolicyCard, logs: Logs, settings: State, seed: int, vary: bool) -> Countdown:
    """If `vary`, moves the targets of half of the episodes towards the returns in the logs.

    A policy that earns more than the logs has less of its target left than it would have along
    them, so Q must see such states too. Each target moves towards the return of a random other
    episode, since an episode's own would tell of its luck.
    """
    count = len(logs.lengths)
    if "target_return" not in settings or not vary:
        return Countdown(settings, np.ones(count, bool), np.zeros((len(logs), 0), np.float32))
    random, asked = np.random.default_rng(seed), settings["target_return"]
    reward = logs.reward.clip(-1, 1) if card.clips_rewards else logs.reward
    exact, others = random.permutation(count) % 2 == 0, np.bincount(logs.episode, reward)
    for task in np.unique(logs.task):
        others[logs.task == task] = random.permutation(others[logs.task == task])
    targets = asked + np.where(exact, 0, random.uniform(-0.25, 1.25, count)) * (others - asked)
    remaining = targets[logs.episode] - logs.sums_before(reward)
    return Countdown(settings | {"target_return": targets}, exact, standardised(remaining[:, None]))
