"""Statistics over training seeds and tasks, as in Agarwal et al. 2021.

Scores are `[..., seeds, tasks]`. A bootstrap adds a leading axis, which every statistic keeps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats

RESAMPLES = 2000
_AT_ONCE = 100


class Estimate(NamedTuple):
    """A statistic and its 95% interval, which needs more than one seed."""

    value: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of all runs in all tasks."""
    return scipy.stats.trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1)


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(axis=(-2, -1))


def median(scores: np.ndarray) -> np.ndarray:
    """Of the tasks' means."""
    return np.median(scores.mean(axis=-2), axis=-1)


def profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """`[..., thresholds]`: the share of all runs that score above each."""
    return (scores[..., None] > thresholds).mean(axis=(-3, -2))


def improvement(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The chance that a run beats one of the `others` in a random task. A tie counts half."""
    signs = np.sign(scores[..., :, None, :] - others[..., None, :, :])
    return (1 + signs.mean(axis=(-3, -2, -1))) / 2


def estimate(statistic: Callable[..., np.ndarray], *scores: np.ndarray) -> Estimate:
    """By a stratified percentile bootstrap: it draws seeds anew in each task of each method."""
    value = statistic(*scores)
    if min(map(len, scores)) < 2:
        return Estimate(value, None, None)
    random = np.random.default_rng(0)

    def resampled(table: np.ndarray) -> np.ndarray:
        seeds = random.integers(len(table), size=(_AT_ONCE, *table.shape))
        return table[seeds, np.arange(table.shape[1])]

    draws = [statistic(*map(resampled, scores)) for _ in range(RESAMPLES // _AT_ONCE)]
    return Estimate(value, *np.percentile(np.concatenate(draws), [2.5, 97.5], axis=0))


def mean_curve(curves: np.ndarray) -> Estimate:
    """Of `[seeds, steps]`. Its bootstrap draws whole curves."""
    seeds = len(curves)
    if seeds < 2:
        return Estimate(curves[0], None, None)
    counts = np.random.default_rng(0).multinomial(seeds, [1 / seeds] * seeds, RESAMPLES)
    bounds = np.percentile(counts @ curves / seeds, [2.5, 97.5], axis=0)
    return Estimate(curves.mean(axis=0), *bounds)
