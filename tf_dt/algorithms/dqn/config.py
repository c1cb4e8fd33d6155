"""See docs/algorithms/dqn.md."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import Field

from tf_dt.models.data import Data
from tf_dt.models.temporal_difference import ValueConfig, reward_range


class QConfig(ValueConfig, frozen=True):
    """DQN and double DQN with one atom, C51 with more, and with `cql_alpha` CQL."""

    kept_with_weights: ClassVar[tuple[str, ...]] = (*ValueConfig.kept_with_weights, "support")
    fine_tuning: ClassVar[dict[str, Any]] = {  # Lee et al. 2022, C
        "model": {"cql_alpha": 4.0},
        "training": {"batch_size": 32},
    }
    learns_online: ClassVar[bool] = True

    family: str = "q"
    atoms: int = Field(default=1, ge=1, le=4096)
    support: tuple[float, float] = (-10.0, 10.0)
    double: bool = False
    action_threshold: float = Field(default=0.0, ge=0, le=1)
    epsilon: float = Field(default=0.0, ge=0, le=1)

    @pydantic.model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.support[0] >= self.support[1]:
            raise ValueError(f"support must be [lowest, highest], got {list(self.support)}")
        return self

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        fitted = super().from_data(episodes, chosen, online)
        discount = chosen.get("discount", cls.model_fields["discount"].default)
        if isinstance(discount, float | int) and discount < 1:
            fitted["support"] = _support(episodes, chosen, 1 / (1 - discount), online)
        return fitted


def _support(
    episodes: Data, chosen: Mapping[str, Any], horizon: float, online: bool
) -> list[float]:
    """The range of values that C51's atoms must cover."""
    rewards = reward_range(episodes, chosen)
    if online or not rewards.any():  # A better policy may meet rewards of either sign.
        rewards = np.array([-1, 1]) * (np.abs(rewards).max() or 1.0)
    bounds = rewards * horizon
    if not (online or episodes.has_time_outs):  # Sparse rewards add up to far less than that.
        ranges = episodes.return_ranges(bool(chosen.get("clip_rewards"))).values()
        reach = max(0, *(r.high for r in ranges)) - min(0, *(r.low for r in ranges))
        reach += np.ptp(rewards) * (rewards[0] < 0 < rewards[1])
        bounds = bounds.clip(-(reach or 1), reach or 1)
    return [float(f"{bound:.6g}") for bound in bounds]
