"""The settings of each family of models, and of the way that it plays. See docs/models.md."""

from typing import Annotated, Literal, Self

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


Share = Annotated[float, Field(ge=0, lt=1)]


class ModelConfig(Settings, frozen=True):
    """What every family has: the way that it reads observations and rewards."""

    family: str
    width: PositiveInt
    precision: Literal["auto", "float32", "mixed_bfloat16"] = "auto"
    standardise: bool = True
    clip_rewards: bool = False
    inference: Inference = Inference()

    # Frames
    tokenizer: Literal["conv", "impala", "patches"] = "conv"
    grid: PositiveInt = 1
    channels: tuple[PositiveInt, ...] = Field(default=(32, 64, 64), min_length=1)
    frame_stack: PositiveInt = 1
    frame_differences: bool = False
    atari_frames_only: bool = False

    @pydantic.model_validator(mode="after")
    def _check_frames(self) -> Self:
        if self.frame_differences and self.frame_stack < 2:
            raise ValueError("frame_differences needs a frame_stack above 1")
        if self.tokenizer == "conv" and len(self.channels) != 3:
            raise ValueError(f"the conv tokenizer takes 3 channels, got {list(self.channels)}")
        return self

    def clips_rewards_of(self, data: DataSpec) -> bool:
        """Data that was stored clipped can only be learned, and played, in clipped units."""
        return self.clip_rewards or any(task.clipped_rewards for task in data.tasks)

    @property
    def transformer_width(self) -> int:
        """Of a model whose time goes into a transformer, and 0 for any other."""
        return 0

    @property
    def reads_returns(self) -> bool:
        """Its actions depend on a target return."""
        return False

    @property
    def infers_returns(self) -> bool:
        """The model can choose its own target, by drawing from its return distribution."""
        return False


class SupervisedConfig(ModelConfig, frozen=True):
    """Models that predict the data's actions, and perhaps its returns and rewards."""

    return_token: bool = True
    return_range: tuple[int, int] | None = None
    return_scale: float = Field(default=1.0, gt=0)
    return_head: bool = False
    reward_head: bool = False
    return_loss_weight: float = Field(default=1.0, ge=0)
    reward_loss_weight: float = Field(default=1.0, ge=0)
    squash_actions: bool = True

    @pydantic.model_validator(mode="after")
    def _check_returns(self) -> Self:
        if self.return_range and self.return_range[0] >= self.return_range[1]:
            raise ValueError(f"return_range must be [lowest, highest], got {self.return_range}")
        return self

    @property
    def reads_returns(self) -> bool:
        return self.return_token

    @property
    def infers_returns(self) -> bool:
        return self.return_token and self.return_head and self.return_range is not None


class SequenceConfig(SupervisedConfig, frozen=True):
    """A Decision Transformer of either paper or, without the return token, its BC baseline."""

    family: Literal["sequence"] = "sequence"

    # The transformer
    context: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    mlp_width: PositiveInt | None = None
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
    timesteps: int = Field(default=0, ge=0)
    embedding_norm: bool = False
    embedding_tanh: bool = False

    @pydantic.model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        return self

    @property
    def transformer_width(self) -> int:
        return self.width

    @property
    def is_critic(self) -> bool:
        """The model estimates the return as a number, so it must not see the earlier ones."""
        return self.return_head and self.return_range is None


class FeedForwardConfig(SupervisedConfig, frozen=True):
    """Upside-down RL or, without the return token, BC on one stack of frames."""

    family: Literal["feed_forward"] = "feed_forward"
    hidden: tuple[PositiveInt, ...] = ()
    head_layers: tuple[PositiveInt, ...] = Field(min_length=1)
    freeze_encoder: bool = False


class RepresentationConfig(FeedForwardConfig, frozen=True):
    """Contrastive pretraining of the encoder. Only BERT and ACL have the transformer."""

    family: Literal["representation"] = "representation"  # type: ignore[assignment]
    objective: Literal["cpc", "bert", "acl"]
    context: int = Field(ge=2)
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    head_size: PositiveInt = 256
    mlp_width: PositiveInt = 512
    hidden_share: float = Field(default=0.3, gt=0, lt=1)


class ValueConfig(ModelConfig, frozen=True):
    """Temporal-difference learning, against a target network."""

    hidden: tuple[PositiveInt, ...] = ()
    discount: Share = 0.99
    n_steps: PositiveInt = 1
    target_period: PositiveInt = 1
    target_rate: float = Field(default=1.0, gt=0, le=1)
    cql_alpha: float = Field(default=0.0, ge=0)


class QConfig(ValueConfig, frozen=True):
    """DQN and double DQN with one atom, C51 with more, and with `cql_alpha` CQL."""

    family: Literal["q"] = "q"
    atoms: PositiveInt = 1
    support: tuple[float, float] = (-10.0, 10.0)
    double: bool = False
    epsilon: float = Field(default=0.0, ge=0, le=1)

    @pydantic.model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.support[0] >= self.support[1]:
            raise ValueError(f"support must be [lowest, highest], got {list(self.support)}")
        return self


class ActorCriticConfig(ValueConfig, frozen=True):
    """CQL for continuous actions, on soft actor-critic."""

    family: Literal["actor_critic"] = "actor_critic"
    action_samples: PositiveInt = 10
    actor_rate: float = Field(default=1 / 3, gt=0, le=1)
