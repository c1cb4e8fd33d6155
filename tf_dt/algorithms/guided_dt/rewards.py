"""What the critic learns from: rewards in its own units and, if they came late, spread out."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tf_dt.layers.observations import join_vectors
from tf_dt.models.data import Data, returns_to_go, sample_episodes
from tf_dt.specs import DataSpec, Tensor, Window, observation_items

FEWEST_EPISODES, MOST_FEATURES = 20, 1024
LEAST_EXPLAINED = 0.8
"""The share of the returns' variance, on held-out episodes, that spread rewards must explain."""


class Rewards(keras.layers.Layer):
    """Scales and shifts rewards, so that the logs' discounted returns are about 0 ± 1.

    Args:
        redistribute: Replace them by a quadratic in each step's features, whose sums over the
            episodes fit their returns (Arjona-Medina et al. 2019, Ren et al. 2022).
    """

    def __init__(
        self, data: DataSpec, discount: float, clip: bool, redistribute: bool, **kwargs: Any
    ) -> None:
        super().__init__(dtype="float32", autocast=False, **kwargs)
        self.data, self.discount, self.clip = data, discount, clip

        def statistic(name: str, shape: tuple[int, ...] = (), start: str = "zeros") -> Any:
            return self.add_weight(shape, start, name=name, trainable=False)

        self.mean, self.scale = statistic("mean"), statistic("scale", start="ones")
        self.decomposition = None
        if redistribute:
            size = 1 + sum(_sizes(data).values())
            self.decomposition = statistic("decomposition", (len(Decomposition._fields), size))
        self.built = True

    def call(self, steps: Window) -> Tensor:
        reward, continues = steps["reward"], steps["discount"]
        if self.decomposition is not None:
            fields = observation_items(steps["observation"]) | {"action": steps["action"]}
            ones = ops.ones_like(reward)
            features = join_vectors([ones, *(fields[key] for key in _sizes(self.data))])
            reward = Decomposition(*ops.unstack(self.decomposition)).of(features, continues)
        # A shift of every value by `mean` takes this from each reward, and changes no policy.
        return (reward - self.mean * (1 - self.discount * continues)) / self.scale

    def in_own_units(self, value: Tensor) -> Tensor:
        return value * self.scale + self.mean

    def adapt(self, episodes: Data) -> None:
        sample = list(sample_episodes(episodes))
        rewards = [x.reward.clip(-1, 1) if self.clip else x.reward for x in sample]
        if self.decomposition is not None:
            found = decompose(episodes, self.data, self.clip)[0]
            self.decomposition.assign(np.array(found, np.float32))
            rewards = [found.of(_features(x, self.data), _continues(x)) for x in sample]
        returns = np.concatenate([returns_to_go(x, discount=self.discount) for x in rewards])
        # Where the logs hardly ever earn a reward, a good policy's values are far above theirs.
        largest = max(np.abs(x).max() for x in rewards)
        self.mean.assign(returns.mean())
        self.scale.assign(max(returns.std(), largest / 4) or 1.0)


class Decomposition(NamedTuple):
    """A step's reward from its features, the first of which is 1. Each field has one for each."""

    centre: Tensor
    deviation: Tensor
    linear: Tensor
    square: Tensor
    on_terminating: Tensor

    def of(self, features: Tensor, continues: Tensor) -> Tensor:
        x = (features - self.centre) / self.deviation
        each = x * (
            self.linear + x * self.square + self.on_terminating * (1 - continues[..., None])
        )
        return each.sum(-1) if isinstance(each, np.ndarray) else ops.sum(each, -1)


def only_at_ends(episodes: Data) -> bool:
    return not any(np.any(episode.reward[:-1]) for episode in sample_episodes(episodes))


def are_flags(episodes: Data) -> bool:
    """Rewards take three values at most, as for a step, a goal and a trap."""
    return len(np.unique(np.concatenate([x.reward for x in sample_episodes(episodes)]))) <= 3


def can_be_spread(episodes: Data, clip: bool) -> bool:
    """Whether the steps' features explain the returns."""
    enough = len(episodes) >= FEWEST_EPISODES
    return enough and decompose(episodes, episodes.spec, clip)[1] >= LEAST_EXPLAINED


def decompose(episodes: Data, data: DataSpec, clip: bool) -> tuple[Decomposition, float]:
    """Ridge regression of returns on summed features, and the share of variance that it explains.

    The share is by leave-one-out, and of what terminating or not leaves open. So it is 0 for a
    reward for reaching a goal, which belongs where it is.
    """
    sample = list(sample_episodes(episodes))
    features = [_features(episode, data) for episode in sample]
    steps = np.concatenate(features)
    centre, deviation = steps.mean(0), np.where(steps.std(0) > 0, steps.std(0), 1)
    centre[0] = 0
    standard = [(x - centre) / deviation for x in features]
    sums = np.array([np.concatenate([x.sum(0), np.square(x).sum(0)]) for x in standard])
    returns = np.array([(x.reward.clip(-1, 1) if clip else x.reward).sum() for x in sample], float)

    ends = np.array([(not x.terminal, x.terminal) for x in sample], float)
    explain = np.linalg.pinv(ends)
    unexplained, free = returns - ends @ (explain @ returns), sums - ends @ (explain @ sums)
    left, singular, right = np.linalg.svd(free, full_matrices=False)
    fits = []
    for ridge in (singular[0] ** 2 + 1) * np.logspace(-9, 0, 10):
        kept = singular**2 / (singular**2 + ridge)
        leverage = np.square(left) @ kept + (ends * explain.T).sum(1)
        errors = (unexplained - left @ (kept * (left.T @ unexplained))) / (1 + 1e-9 - leverage)
        fits.append((np.square(errors).sum(), ridge))
    error, ridge = min(fits)
    weights = right.T @ (singular / (singular**2 + ridge) * (left.T @ unexplained))
    on_terminating = np.zeros_like(centre)
    on_terminating[0] = (explain @ (returns - sums @ weights))[1]
    variance = np.square(unexplained).sum()
    varies = variance > 1e-10 * np.square(returns).sum()
    linear, square = np.split(weights, 2)
    found = Decomposition(centre, deviation, linear, square, on_terminating)
    return found, 1 - error / variance if varies else 0.0


def _sizes(data: DataSpec) -> dict[str, int]:
    """Of the fields that are plain numbers, unless they are too many to regress on."""
    sizes = {
        key: math.prod(part.shape)
        for key, part in observation_items(data.observation).items()
        if part.dtype == "float32" and not part.categories and part.words is None
    } | ({} if data.action.discrete else {"action": data.action.size})
    return sizes if sum(sizes.values()) <= MOST_FEATURES else {}


def _features(episode: Any, data: DataSpec) -> np.ndarray:
    fields, steps = (
        observation_items(episode.observation) | {"action": episode.action},
        len(episode),
    )
    columns = [
        np.reshape(fields[key][:steps], (steps, -1)) - np.array(data.offsets.get(key, 0.0))
        for key in _sizes(data)
    ]
    return np.concatenate([np.ones((steps, 1)), *columns], axis=1)


def _continues(episode: Any) -> np.ndarray:
    return np.array([1.0] * (len(episode) - 1) + [float(not episode.terminal)])
