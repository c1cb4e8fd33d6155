"""Tells returns that skill earns from those that luck does, to choose the default target.

Asked for a return that only a won gamble gives, a Decision Transformer gambles (Paster et al.
2022). So each episode's return is split in two. Its skill is what its choices earn on average,
which a regression on the other episodes says. The rest is luck.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tf_dt.models.data import Data, sample_episodes
from tf_dt.specs import ActionSpec, ObservationSpec, ReturnRange, observation_items

FEWEST_EPISODES = 100
BANDS, FEWEST_IN_A_BAND = 50, 12
MOST_FEATURES = 16
"""Of a state, and of an action. More are projected at random to this many."""

CHOICES_MATTER, TOP_IS_WORSE = 1.5, 3
"""The standard errors by which each of these must show before the target is lowered."""


def without_luck(
    ranges: dict[str, ReturnRange], episodes: Data, clip_rewards: bool
) -> dict[str, ReturnRange]:
    """`ranges`, with a lower target for each task whose best episodes made poor choices."""
    if len(episodes) < FEWEST_EPISODES:
        return ranges
    by_task, spec = defaultdict(list), episodes.spec
    for episode in sample_episodes(episodes):
        rewards = episode.reward.clip(-1, 1) if clip_rewards else episode.reward
        steps = _states(episode, spec.observation), _choices(episode, spec.action)
        by_task[episode.task.name].append((rewards.sum(dtype=float), *steps))
    ranges = dict(ranges)
    for name, sampled in by_task.items():
        returns, states, choices = zip(*sampled, strict=True)
        # Of only two outcomes, asking for the better one cannot make it rarer.
        if len(returns) >= FEWEST_EPISODES and len(set(returns)) > 2:
            skill = _skill(_habits(states, choices), np.array(returns))
            if (target := _earned_target(np.array(returns), skill)) is not None:
                ranges[name] = dataclasses.replace(ranges[name], target=target)
    return ranges


def _earned_target(returns: np.ndarray, skill: np.ndarray) -> float | None:
    """The usual return of the most skilled band of episodes, if the top band is below average."""
    count = len(returns)
    if not skill.std() or np.corrcoef(skill, returns)[0, 1] * count**0.5 < CHOICES_MATTER:
        return None  # Nothing shows what the choices earn.
    ranked = np.lexsort((np.random.default_rng(0).random(count), returns))
    bands = np.array_split(ranked, min(BANDS, count // FEWEST_IN_A_BAND))

    def error(band: np.ndarray) -> float:
        return skill.std() / len(band) ** 0.5

    top = bands[-1]
    trend = np.polynomial.Polynomial.fit(returns, skill, 1)(np.median(returns[top]))
    if skill[top].mean() >= min(skill.mean(), trend - TOP_IS_WORSE * error(top)):
        return None
    by_return = defaultdict(list)
    for band in bands:
        by_return[float(returns[band[len(band) // 2]])].append(band)
    pooled = {usual: np.concatenate(alike) for usual, alike in by_return.items()}
    return max(pooled, key=lambda usual: skill[pooled[usual]].mean() - error(pooled[usual]))


def _habits(states: Sequence[np.ndarray], choices: Sequence[np.ndarray]) -> np.ndarray:
    """`[episodes, 1 + state, action]`: how actions differ from the usual, overall and by state."""
    state, choice = (_standardised(np.concatenate(rows)) for rows in (states, choices))
    state = np.column_stack([np.ones(len(state)), state / state.shape[1] ** 0.5])
    choice -= state @ np.linalg.lstsq(state, choice, rcond=1e-6)[0]
    ends = np.cumsum([len(rows) for rows in states])[:-1]
    each = zip(np.split(state, ends), np.split(choice, ends), strict=True)
    return np.array([seen.T @ chosen for seen, chosen in each])


def _skill(habits: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Each return's distance from the mean, as the best of several regressions predicts it."""
    centred = returns - returns.mean()
    candidates = [
        predicted
        for features in (habits[:, 0], habits.reshape(len(habits), -1))
        for predicted in _left_out_predictions(features, centred)
    ]
    return min(candidates, key=lambda predicted: np.square(predicted - centred).sum())


def _left_out_predictions(features: np.ndarray, centred: np.ndarray) -> Iterator[np.ndarray]:
    """For a range of penalties, what ridge regression on all the other rows predicts for each."""
    basis, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    for penalty in (sizes[0] ** 2 + 1e-9) * np.logspace(-4, 2, 7):
        kept = sizes**2 / (sizes**2 + penalty)
        own = basis**2 @ kept
        yield (basis @ (kept * (centred @ basis)) - own * centred) / (1 - own)


def _states(episode: Any, spec: ObservationSpec) -> np.ndarray:
    """The time, and what the observations hold besides images and text."""
    steps, parts = len(episode), observation_items(episode.observation)
    kept = [parts[name] for name, part in observation_items(spec).items() if not part.is_image]
    numbers = [x[:steps].reshape(steps, -1) for x in kept if x.dtype.kind in "fiub"]
    return np.column_stack([np.arange(steps), *numbers])


def _choices(episode: Any, action: ActionSpec) -> np.ndarray:
    if action.discrete:
        return episode.action[:, None] == np.arange(action.size)
    return episode.action


def _standardised(columns: np.ndarray) -> np.ndarray:
    spread = columns.std(axis=0, dtype=float)
    columns = (columns - columns.mean(axis=0, dtype=float)) / np.where(spread > 0, spread, 1)
    if (size := columns.shape[1]) <= MOST_FEATURES:
        return columns
    return columns @ np.random.default_rng(0).normal(0, size**-0.5, (size, MOST_FEATURES))
