"""The settings that every model has, and those of its inference. See docs/models.md."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from tf_dt.models.data import Data
from tf_dt.settings import Settings
from tf_dt.specs import DataSpec, ReturnRange

Share = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Depth = Annotated[int, Field(ge=1, le=256)]
Widths = Annotated[tuple[Width, ...], Field(max_length=256)]
Steps = Annotated[int, Field(ge=1, le=10_000)]


def check_heads(width: int, heads: int) -> None:
    """For the validator of a config whose attention heads divide its width among them."""
    if width % heads:
        raise ValueError(f"width {width} is not a multiple of heads {heads}")


class Inference(Settings, frozen=True):
    """How returns and actions are drawn. The defaults are Algorithm 1 of Lee et al. 2022.

    Attributes:
        kappa: The strength of the preference for high returns.
        return_percentile: Only logits above this percentile of their values are drawn.
        return_temperature: Divides the logits; 0 takes the likeliest.
        return_samples: Draw this many returns and keep the highest.
        regenerate_returns: Draw every return in the window anew at each step, rather than keep
            the earlier ones. A model with a single return token always does.
        action_temperature: Divides the logits, or multiplies a Gaussian's deviation.
        repeat_temperature: A greedy policy draws at this temperature instead, whenever it sees
            an observation that its window already holds.
        mask_history: Hide the steps before an episode's first. If not, they are seen as zeros.
        illegal_actions: Keep actions that a task lacks from being drawn, or take action 0 instead.
    """

    kappa: float = 10.0
    return_percentile: float = Field(default=85.0, ge=0, le=100)
    return_temperature: float = Field(default=1.0, ge=0)
    return_samples: PositiveInt = 1
    regenerate_returns: bool = False
    action_percentile: float = Field(default=85.0, ge=0, le=100)
    action_temperature: float = Field(default=1.0, ge=0)
    repeat_temperature: float = Field(default=0.0, ge=0)
    mask_history: bool = True
    illegal_actions: Literal["mask", "noop"] = "mask"


class ModelConfig(Settings, frozen=True):
    """How a model reads observations, actions and rewards. An algorithm adds its own settings.

    Attributes:
        family: The name under which the model's class is registered.
        action_range: The lowest and the highest of each continuous action, which the model sees
            as -1 and 1. By default they are the data's, without outliers.
        plain_observations: Read each array as it is stored: no categories, frames or mask.
        kept_with_weights: Settings that weights are trained under. A run that resumes, or starts
            from another's weights, keeps them rather than choose them from its own data.
        fine_tuning: What `fine_tune` changes in the settings of a run of this algorithm.
        learns_online: It can learn from a replay that its own ε-greedy policy fills.
    """

    kept_with_weights: ClassVar[tuple[str, ...]] = ("action_range", "plain_observations")
    fine_tuning: ClassVar[dict[str, Any]] = {}
    learns_online: ClassVar[bool] = False

    family: str = ""
    width: Width
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    standardise: bool = True
    plain_observations: bool = False
    vector_tokenizer: str = "linear"
    clip_rewards: bool = False
    action_range: tuple[tuple[float, ...], ...] = Field(default=(), max_length=2)
    inference: Inference = Inference()

    # Frames
    tokenizer: str = "conv"
    grid: int = Field(default=1, ge=1, le=128)
    channels: Widths = Field(default=(32, 64, 64), min_length=1)
    frame_stack: int = Field(default=1, ge=1, le=256)
    frame_differences: bool = False
    atari_frames_only: bool = False

    @pydantic.model_validator(mode="after")
    def _check_frames(self) -> Self:
        if self.frame_differences and self.frame_stack < 2:
            raise ValueError("frame_differences needs a frame_stack above 1")
        if self.tokenizer == "conv" and len(self.channels) != 3:
            raise ValueError(f"the conv tokenizer takes 3 channels, got {list(self.channels)}")
        return self

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        """Values for the settings that a preset leaves to the data.

        Args:
            chosen: The model's settings so far, not yet validated. They override these.
        """
        fitted: dict[str, Any] = {"inference": {"action_temperature": 0.0}}
        if "action_range" not in chosen and episodes.usual_action_range:
            fitted["action_range"] = episodes.usual_action_range
        return fitted

    @classmethod
    def training_from_data(cls, episodes: Data, context: int) -> dict[str, Any]:
        """The `batch_size`, and any other settings of training that a preset leaves to the data."""
        return {"batch_size": 64}

    @classmethod
    def from_version_1(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that releases up to 0.3.0 stored, as those that now give the same model."""
        return {**stored, "plain_observations": True}

    def clips_rewards_of(self, data: DataSpec) -> bool:
        """Data that was stored clipped can only be learned, and acted on, in clipped units."""
        return self.clip_rewards or any(task.clipped_rewards for task in data.tasks)

    def return_ranges(self, episodes: Data) -> dict[str, ReturnRange]:
        """For a model that reads returns: those of each task, with its default target."""
        return episodes.return_ranges(self.clips_rewards_of(episodes.spec))

    @property
    def least_parameters(self) -> int:
        """A lower bound that is known before anything is allocated."""
        widths = [self.width, *getattr(self, "hidden", ())]
        blocks = 4 * self.transformer_width**2 * getattr(self, "layers", 0)
        return blocks + sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))

    @property
    def transformer_width(self) -> int:
        """Of a model whose time goes into a transformer, and 0 for any other."""
        return 0

    @property
    def needs_rewards(self) -> bool:
        """It cannot learn from demonstrations that have none."""
        return True

    @property
    def reads_returns(self) -> bool:
        """Its actions depend on a target return."""
        return False

    @property
    def infers_returns(self) -> bool:
        """The model can choose its own target, by drawing from its return distribution."""
        return False
