"""For models that learn from temporal differences: their settings, transitions and target networks.

Their windows have one step, and a future of `n_steps`. `model(window)` is about that step.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops
from pydantic import Field, PositiveInt

from tf_dt.models.config import ModelConfig, Share, Steps, Widths
from tf_dt.models.data import Data
from tf_dt.ops.views import Transition, first_steps, transition
from tf_dt.specs import Tensor, Window, WindowSpec

FIELDS_READ = ["observation", "action", "reward", "discount"]

NO_PENALTY = {"cql_alpha": "this method has no conservative penalty"}
"""For `unused_settings`."""

ORDINARY_REWARDS = 1e-2, 1e3
"""A network learns values of rewards of this size as they are. Others are scaled to 1."""


class ValueConfig(ModelConfig, frozen=True):
    """See docs/algorithms/dqn.md."""

    kept_with_weights: ClassVar[tuple[str, ...]] = (*ModelConfig.kept_with_weights, "reward_scale")

    hidden: Widths = ()
    discount: Share = 0.99
    n_steps: Steps = 1
    reward_scale: float = Field(default=1.0, gt=0)
    target_period: PositiveInt = 1
    target_rate: float = Field(default=1.0, gt=0, le=1)
    cql_alpha: float = Field(default=0.0, ge=0)

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        largest = float(np.abs(reward_range(episodes, chosen)).max())
        ordinary = not largest or ORDINARY_REWARDS[0] <= largest <= ORDINARY_REWARDS[1]
        scale = 1.0 if ordinary else float(f"{largest:.3g}")
        return super().from_data(episodes, chosen, online) | {"reward_scale": scale}


class Bootstrapping:
    """A mixin of a `WindowModel` with a `ValueConfig`, an `online` network and its `target`."""

    def slow_copies(self: Any) -> list[tuple[keras.Layer, keras.Layer]]:
        """Each target network, and the network that it follows."""
        return [(self.target, self.online)]

    def finish_building(self: Any) -> None:
        super().finish_building()  # type: ignore[misc]
        for target, online in self.slow_copies():
            freeze_target(target, online)

    @property
    def window_spec(self: Any) -> WindowSpec:
        spec = super().window_spec  # type: ignore[misc]
        return dataclasses.replace(spec, future=self.config.n_steps)

    def fields_read(self) -> list[str]:
        return FIELDS_READ

    def after_update(self: Any, updates: Tensor) -> None:
        for target, online in self.slow_copies():
            update_target(target, online, self.config, updates)


def reward_range(episodes: Data, chosen: Mapping[str, Any]) -> np.ndarray:
    rewards = np.array(episodes.reward_range)
    return rewards.clip(-1, 1) if chosen.get("clip_rewards") else rewards


def present(model: Any, window: Window) -> Tensor:
    """The observation of the window's step, with its history."""
    observation = model.checked(window, ["observation"])["observation"]
    return first_steps(observation, model.history_steps + 1)


def outcome(model: Any, window: Window) -> tuple[Tensor, Tensor, Transition]:
    """Whether the window's step is valid, its action, and what came of it in scaled rewards."""
    window, now = model.checked(window), model.history_steps
    valid, found = window["valid"][:, now], transition(window, now, model.config.discount)
    reward, known = found.reward / model.config.reward_scale, ops.logical_and(valid, found.known)
    return valid, window["action"][:, now], found._replace(reward=reward, known=known)


def freeze_target(target: keras.Layer, online: keras.Layer) -> None:
    """Call it once both networks have their weights."""
    target.set_weights(online.get_weights())
    target.trainable = False


def update_target(
    target: keras.Layer, online: keras.Layer, config: ValueConfig, updates: Tensor
) -> None:
    due = ops.convert_to_tensor(updates) % config.target_period == 0
    move_target(target, online, config.target_rate * ops.cast(due, "float32"))


def move_target(target: keras.Layer, online: keras.Layer, rate: Tensor) -> None:
    for slow, fast in zip(target.weights, online.weights, strict=True):
        slow.assign((1 - rate) * slow + rate * fast)
