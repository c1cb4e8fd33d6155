"""See docs/algorithms/actor_critic.md."""

from pydantic import Field

from tf_dt.models.temporal_difference import ValueConfig


class ActorCriticConfig(ValueConfig, frozen=True):
    """CQL for continuous actions, on soft actor-critic."""

    family: str = "actor_critic"
    action_samples: int = Field(default=10, ge=1, le=10_000)
    cloning_weight: float = Field(default=0.0, ge=0)
    actor_rate: float = Field(default=1 / 3, gt=0)
