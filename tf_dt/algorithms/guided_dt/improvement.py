"""How the policy leaves the logs: by a lower bound over choices, and up a gradient over numbers."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tf_dt.algorithms.guided_dt.config import GuidedConfig
from tf_dt.algorithms.guided_dt.networks import TypicalSize
from tf_dt.models.data import Data, sample_episodes
from tf_dt.models.terms import Term
from tf_dt.ops import actions
from tf_dt.specs import ActionSpec, Tensor, Window

LEAST_SUPPORT = 0.015
"""Options that the logs take less often, relative to the likeliest, are all but ruled out."""

TEMPERATURE = 0.03
"""Of the choices, in units of the typical temporal-difference error."""

NOISE = 0.1
"""The deviation of the noise on the numbers that targets are valued at (Fujimoto et al. 2018)."""

LOG_DEVIATION_RANGE = -4.0, 0.5
NARROW = 0.2
"""Logs whose numbers vary less than this say little of other ones, so the step shrinks fast."""

FIRST_STEP, STEP_GROWTH = 2.0, 0.05
"""The longest step at an episode's start, in typical ones, and what each timestep adds to it."""

ACTOR_WEIGHT = 100.0
GOOD_QUANTILE, SHORTFALL, LEAST_WEIGHT = 0.85, 0.33, 0.003


class Proposal(NamedTuple):
    """The actor's outputs. Numbers are from -1 to 1, and None if the actions have none.

    Attributes:
        logits: Of the logs' own choices.
        numbers: The policy's.
        mean, deviation: Of the logs' own numbers. One deviation stands for all of them.
    """

    logits: Tensor
    numbers: Tensor = None
    mean: Tensor = None
    deviation: Tensor = None

    @staticmethod
    def size(spec: ActionSpec) -> int:
        return sum(spec.choices) + 2 * spec.numbers + bool(spec.numbers)

    @classmethod
    def of(cls, spec: ActionSpec, outputs: Tensor) -> "Proposal":
        options = sum(spec.choices)
        if not spec.numbers:
            return cls(outputs)
        numbers, mean = ops.split(ops.tanh(outputs[..., options:-1]), 2, -1)
        lowest, highest = LOG_DEVIATION_RANGE
        deviation = ops.exp(lowest + (highest - lowest) * ops.sigmoid(outputs[..., -1] + 1))
        return cls(outputs[..., :options], numbers, mean, deviation)


def preferences(spec: ActionSpec, advantages: Tensor, logits: Tensor, pessimism: float) -> Tensor:
    """The policy's logits: a bound that narrows as the root of how often an option was logged."""
    logged = ops.maximum(actions.probabilities(spec, logits), 1e-9)
    shares = [x / ops.max(x, -1, keepdims=True) for x in actions.per_choice(spec, logged)]
    # An expert's logs say nothing of the other options, whose values are then arbitrary.
    unsupported = ops.square(LEAST_SUPPORT / ops.maximum(ops.concatenate(shares, -1), 1e-4))
    return (advantages - pessimism * ops.rsqrt(logged) - unsupported) / TEMPERATURE


def steadiness(proposal: Proposal) -> Tensor:
    """Near 1 where the logs' numbers have a purpose, and 0.8 where they are uniformly random.

    The policy's own distance from the logs would not do. It is largest just before a disaster, so
    traces would be cut there, and the critic would learn that any disaster can be averted.
    """
    return ops.exp(-2 * ops.power(proposal.deviation, 4))


class Guide(keras.layers.Layer):
    """The losses of the numbers: stay near the logs, and climb the critic as far as they vary.

    The mean of two gaits is no gait, so on mixed logs the policy must imitate one of them. With
    `prefer_good_episodes`, those far below their task's best have little weight.
    """

    def __init__(self, tasks: int, config: GuidedConfig, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.config = config
        self.slope, self.deviation = TypicalSize(), TypicalSize()
        self.good_return, self.sharpness, self.mean_weight = (
            self.add_weight((tasks + 1,), start, name=name, trainable=False)
            for name, start in [("good", "zeros"), ("sharpness", "zeros"), ("weight", "ones")]
        )
        self.built = True

    def adapt(self, episodes: Data, tasks: list[str], clip: bool) -> None:
        if not self.config.prefer_good_episodes:
            return
        sample = list(sample_episodes(episodes))
        found = np.tile([0.0, 0.0, 1.0], (len(tasks) + 1, 1))
        for row, task in zip(found, tasks, strict=False):
            own = [
                x.reward.clip(-1, 1) if clip else x.reward for x in sample if x.task.name == task
            ]
            returns = np.repeat([x.sum(dtype=float) for x in own], [len(x) for x in own])
            if len(returns) and np.ptp(returns):
                low, good, high = np.quantile(returns, [0.01, GOOD_QUANTILE, 0.99])
                row[:2] = good, 1 / (SHORTFALL * (max(abs(good), high - low) or np.ptp(returns)))
                row[2] = np.mean(
                    ops.convert_to_numpy(_weight(np.float32(returns), *map(float, row[:2])))
                )
        for weight, values in zip(self.non_trainable_weights, found.T, strict=True):
            weight.assign(np.float32(values))

    def terms(self, proposal: Proposal, steps: Window, gradient: Tensor) -> dict[str, Term]:
        """`gradient` is the critic's, at about the proposed numbers.

        Args:
            steps: Their logged `numbers`, whether each is `known`, and the window's fields.
        """
        logged, known = steps["numbers"], steps["known"]
        good, sharpness, mean_weight = (
            ops.take(ops.convert_to_tensor(x), steps["task"]) for x in self.non_trainable_weights
        )
        weight = _weight(steps["episode_return"], good, sharpness) / mean_weight
        typical = self.deviation.size
        slope = ops.sqrt(ops.mean(ops.square(gradient), -1))
        relative = ops.square(ops.stop_gradient(proposal.deviation) / typical) / self.slope.size
        # An episode's first states are few and alike, so their wide, steep estimates are the worst.
        longest = FIRST_STEP + ops.cast(steps["timestep"], "float32") * STEP_GROWTH
        longest = ops.minimum(longest, self.config.longest_step)
        relative *= ops.rsqrt(1 + ops.square(relative * slope / longest))
        step = self.config.guidance * typical * ops.square(ops.minimum(typical / NARROW, 1))
        step *= relative
        distance = ops.mean(ops.square(proposal.numbers - logged - step[..., None] * gradient), -1)
        error = ops.mean(ops.square(proposal.mean - logged), -1)
        spread = ops.stop_gradient(error) / (2 * ops.square(proposal.deviation))
        spread += ops.log(proposal.deviation) - LOG_DEVIATION_RANGE[0]
        return {
            "actor_loss": Term(weight * distance / 2, known, ACTOR_WEIGHT),
            "mean_loss": Term(weight * error / 2, known, ACTOR_WEIGHT),
            "deviation_loss": Term(weight * spread, known),
            "deviation": Term(self.deviation.measure(weight * proposal.deviation), known),
            "slope": Term(self.slope.measure(weight * slope), known),
        }


def _weight(episode_return: Tensor, good: Tensor, sharpness: Tensor) -> Tensor:
    shortfall = ops.relu(good - episode_return) * sharpness
    return LEAST_WEIGHT + (1 - LEAST_WEIGHT) * ops.exp(-ops.power(shortfall, 4))
