"""See docs/algorithms/iql.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from tf_dt.models.data import Data
from tf_dt.models.temporal_difference import ValueConfig

RETURN_SPAN = 1000
"""The paper scales rewards so that the best and the worst episode are this far apart."""


class ImplicitQConfig(ValueConfig, frozen=True):
    family: str = "iql"
    expectile: float = Field(default=0.7, gt=0, lt=1)
    inverse_temperature: float = Field(default=3.0, ge=0)
    max_weight: float = Field(default=100.0, gt=0)

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        fitted = super().from_data(episodes, chosen, online)
        returns = episodes.returns(bool(chosen.get("clip_rewards")))
        # Episodes that are all about as good would otherwise blow the rewards up.
        span = max(np.ptp(returns), np.abs(returns).max() / 2)
        return fitted | ({"reward_scale": float(f"{span / RETURN_SPAN:.3g}")} if span else {})
