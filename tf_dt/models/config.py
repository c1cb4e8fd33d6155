"""The settings of a sequence model, and of the way that it plays."""

from typing import Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from tf_dt.layers.transformer import Activation
from tf_dt.settings import Settings
from tf_dt.specs import DataSpec


class Inference(Settings, frozen=True):
    """How returns and discrete actions are drawn. The defaults are Algorithm 1 of Lee et al. 2022.

    Attributes:
        kappa: The strength of the preference for high returns.
        return_percentile: Only logits above this percentile of their values are drawn.
        return_temperature: Divides the logits; 0 takes the likeliest.
        return_samples: Draw this many returns and keep the highest.
        regenerate_returns: Draw every return in the window anew at each step, rather than keep
            the earlier ones. A model with a single return token always does.
        mask_history: Hide the steps before an episode's first. If not, they are seen as zeros.
        illegal_actions: Keep actions that a game lacks from being drawn, or play them as NOOP.
    """

    kappa: float = 10.0
    return_percentile: float = Field(default=85.0, ge=0, le=100)
    return_temperature: float = Field(default=1.0, ge=0)
    return_samples: PositiveInt = 1
    regenerate_returns: bool = False
    action_percentile: float = Field(default=85.0, ge=0, le=100)
    action_temperature: float = Field(default=1.0, ge=0)
    mask_history: bool = True
    illegal_actions: Literal["mask", "noop"] = "mask"


class SequenceConfig(Settings, frozen=True):
    """A Decision Transformer of either paper. `docs/models.md` explains each setting."""

    # The transformer
    context: PositiveInt
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    mlp_width: PositiveInt | None = None
    activation: Activation = "gelu_tanh"
    initializer: Literal["normal", "depth_scaled"] = "normal"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    embedding_dropout: float = Field(default=0.0, ge=0, lt=1)
    attention_dropout: float = Field(default=0.0, ge=0, lt=1)
    precision: Literal["auto", "float32", "mixed_bfloat16"] = "auto"

    # Frames
    tokenizer: Literal["conv", "patches"] = "conv"
    grid: PositiveInt = 1
    channels: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 64)
    frame_stack: PositiveInt = 1
    frame_differences: bool = False
    atari_frames_only: bool = False

    # Returns, actions and rewards
    return_range: tuple[int, int] | None = None
    return_scale: float = Field(default=1.0, gt=0)
    single_return_token: bool = False
    return_head: bool = False
    reward_head: bool = False
    return_loss_weight: float = Field(default=1.0, ge=0)
    reward_loss_weight: float = Field(default=1.0, ge=0)
    clip_rewards: bool = False
    hide_past_actions: bool = False
    squash_actions: bool = True

    # What is added to the tokens
    position_embedding: bool = False
    timesteps: int = Field(default=0, ge=0)
    embedding_norm: bool = False
    embedding_tanh: bool = False

    inference: Inference = Inference()

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        if self.return_range and self.return_range[0] >= self.return_range[1]:
            raise ValueError(f"return_range must be [lowest, highest], got {self.return_range}")
        if self.frame_differences and self.frame_stack < 2:
            raise ValueError("frame_differences needs a frame_stack above 1")
        return self

    def clips_rewards_of(self, data: DataSpec) -> bool:
        """Data that was stored clipped can only be learned, and played, in clipped units."""
        return self.clip_rewards or any(task.clipped_rewards for task in data.tasks)

    @property
    def infers_returns(self) -> bool:
        """The model can choose its own target, by drawing from its return distribution."""
        return self.return_head and self.return_range is not None

    @property
    def is_critic(self) -> bool:
        """The model estimates the return as a number, so it must not see the earlier ones."""
        return self.return_head and self.return_range is None
