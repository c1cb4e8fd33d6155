"""The Decision Transformer's settings. See docs/algorithms/decision_transformer.md."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from tf_dt.algorithms.decision_transformer.luck import without_luck
from tf_dt.layers.transformer import Activation
from tf_dt.models.config import Depth, Share, Steps, Width, check_heads
from tf_dt.models.data import Data
from tf_dt.models.supervised import SupervisedConfig
from tf_dt.specs import ReturnRange

CONTEXT = 20
TIME_TABLE_ROWS, MOST_TIME_TABLE_ROWS = 1000, 100_000


class SequenceConfig(SupervisedConfig, frozen=True):
    """A Decision Transformer of either paper or, without the return token, its BC baseline."""

    kept_with_weights: ClassVar[tuple[str, ...]] = (
        *SupervisedConfig.kept_with_weights,
        *("context", "timesteps", "timestep_stride"),
    )

    family: str = "sequence"

    # The transformer
    context: Steps
    layers: Depth
    heads: Width
    mlp_width: Width | None = None
    activation: Activation = "gelu_tanh"
    initializer: Literal["normal", "depth_scaled"] = "normal"
    dropout: Share = 0.1
    embedding_dropout: Share = 0.0
    attention_dropout: Share = 0.0

    # What is hidden from it
    single_return_token: bool = False
    hide_past_actions: bool = False

    # What is added to the tokens
    position_embedding: bool = False
    timesteps: int = Field(default=0, ge=0, le=10_000_000)
    timestep_stride: PositiveInt = 1
    embedding_norm: bool = False
    embedding_tanh: bool = False

    @pydantic.model_validator(mode="after")
    def _check_heads(self) -> Self:
        check_heads(self.width, self.heads)
        return self

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        fitted = super().from_data(episodes, chosen, online)
        fitted["context"] = min(CONTEXT, episodes.longest)
        if "timesteps" not in chosen:
            stride = chosen.get("timestep_stride")
            if not (isinstance(stride, int) and stride > 0):
                stride = math.ceil(episodes.longest / TIME_TABLE_ROWS)
            rows = min(math.ceil(episodes.longest / stride), MOST_TIME_TABLE_ROWS)
            fitted |= {"timesteps": rows, "timestep_stride": stride}
        return fitted

    def return_ranges(self, episodes: Data) -> dict[str, ReturnRange]:
        ranges = super().return_ranges(episodes)
        if self.infers_returns:
            return ranges
        return without_luck(ranges, episodes, self.clips_rewards_of(episodes.spec))

    @property
    def least_parameters(self) -> int:
        mlp = 2 * self.layers * (self.mlp_width or 4 * self.width)
        return super().least_parameters + (mlp + self.timesteps) * self.width

    @property
    def transformer_width(self) -> int:
        return self.width

    @property
    def is_critic(self) -> bool:
        """The model estimates the return as a number, so it must not see the earlier ones."""
        return self.return_head and self.return_range is None
