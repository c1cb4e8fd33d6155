"""What a model may learn about its data before it trains."""

import itertools
from collections.abc import Iterator
from typing import Any, Protocol, Self

import numpy as np

from tf_dt.specs import DataSpec, ObservationSpec, ReturnRange

SAMPLED_STEPS, SAMPLED_EPISODES = 200_000, 5000


class Data(Protocol):
    """The part of `Episodes` that models use."""

    @property
    def spec(self) -> DataSpec: ...
    @property
    def domain(self) -> str | None: ...
    @property
    def steps(self) -> int: ...
    @property
    def longest(self) -> int: ...
    @property
    def reward_range(self) -> tuple[float, float]: ...
    @property
    def has_time_outs(self) -> bool: ...
    @property
    def usual_action_range(self) -> tuple[tuple[float, ...], ...]: ...
    @property
    def stored_observation(self) -> ObservationSpec: ...

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def returns(self, clip_rewards: bool) -> np.ndarray: ...
    def return_ranges(self, clip_rewards: bool) -> dict[str, ReturnRange]: ...
    def mean_and_deviation(self, key: str) -> tuple[np.ndarray, np.ndarray]: ...
    def uniform_fraction(self, fraction: float) -> Self: ...


def sample_episodes(episodes: Data) -> Iterator[Any]:
    """Enough random episodes of every task to estimate a distribution over steps."""
    share = min(1.0, SAMPLED_STEPS / episodes.steps, SAMPLED_EPISODES / len(episodes))
    return iter(episodes.uniform_fraction(share))


def returns_to_go(rewards: np.ndarray, clip: bool = False, discount: float = 1.0) -> np.ndarray:
    later_first = (rewards.clip(-1, 1) if clip else rewards)[::-1].tolist()
    sums = itertools.accumulate(later_first, lambda later, reward: reward + discount * later)
    return np.fromiter(sums, float)[::-1]
