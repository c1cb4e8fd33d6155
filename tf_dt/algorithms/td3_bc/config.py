"""See docs/algorithms/td3_bc.md."""

from pydantic import Field, PositiveInt

from tf_dt.models.temporal_difference import ValueConfig


class Td3Config(ValueConfig, frozen=True):
    family: str = "td3_bc"
    value_weight: float = Field(default=2.5, ge=0)
    target_noise: float = Field(default=0.2, ge=0)
    target_noise_limit: float = Field(default=0.5, ge=0)
    actor_period: PositiveInt = 2
