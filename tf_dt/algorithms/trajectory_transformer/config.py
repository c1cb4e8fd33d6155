"""See docs/algorithms/trajectory_transformer.md."""

from typing import Self

import pydantic
from pydantic import Field

from tf_dt.models.config import Depth, Inference, ModelConfig, Share, Steps, Width, check_heads


class Planning(Inference, frozen=True):
    """Beam search (Janner et al. 2021, Algorithm 1), with the predicted return as its score.

    Attributes:
        horizon: The steps of a plan. The rest of the context holds the past.
        beam_width: The plans that survive each step.
        expansions: The actions that are drawn to continue each of them.
    """

    horizon: Steps = 3
    beam_width: int = Field(default=8, ge=1, le=512)
    expansions: int = Field(default=4, ge=1, le=16)


class TrajectoryConfig(ModelConfig, frozen=True):
    """A transformer over every dimension of states, actions, returns and rewards."""

    family: str = "trajectory"
    context: Steps
    layers: Depth
    heads: Width
    dropout: Share = 0.0
    bins: int = Field(default=100, ge=2, le=4096)
    discount: float = Field(default=0.99, gt=0, le=1)
    action_loss_weight: float = Field(default=5.0, ge=0)
    inference: Planning = Planning()

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Self:
        check_heads(self.width, self.heads)
        if self.inference.horizon > self.context:
            raise ValueError(
                f"a horizon of {self.inference.horizon} steps does not fit in a context of "
                f"{self.context}"
            )
        return self

    @property
    def transformer_width(self) -> int:
        return self.width
