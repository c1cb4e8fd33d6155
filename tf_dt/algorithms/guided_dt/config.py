"""The settings of `guided_dt`, and the rule that chooses them. See docs/algorithms/guided_dt.md."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import Field

from tf_dt.algorithms.guided_dt import rewards
from tf_dt.models.config import Depth, ModelConfig, Share, Steps, Width, Widths, check_heads
from tf_dt.models.data import Data, sample_episodes
from tf_dt.specs import observation_items

WHOLE_EPISODES_UP_TO = 64
CONTEXT, CONTEXT_FOR_FRAMES = 16, 8
STEPS_IN_A_BATCH, FRAMES_IN_A_BATCH = 384, 96
FEWEST_UPDATES = 3000
FOR_CHOICES, FOR_NUMBERS = (40, 6000), (100, 12_000)
"""The passes over the data, and the most updates. Choices are quick to fit the rewards' noise."""


class GuidedConfig(ModelConfig, frozen=True):
    """A transformer policy, the critic that guides it, and how far it may leave the logs."""

    kept_with_weights: ClassVar[tuple[str, ...]] = (
        *ModelConfig.kept_with_weights,
        *(
            "context",
            "discount",
            "vector_tokenizer",
            "redistribute_rewards",
            "prefer_good_episodes",
        ),
    )

    family: str = "guided_dt"

    context: Steps
    layers: Depth = 1
    heads: Width = 2
    hidden: Widths = (128, 128, 128)
    critic_hidden: Widths = (128, 128)

    discount: Share = 0.99
    trace_decay: float = Field(default=0.85, ge=0, le=1)
    target_rate: float = Field(default=0.02, gt=0, le=1)
    redistribute_rewards: bool = False

    pessimism: float = Field(default=0.03, ge=0)
    guidance: float = Field(default=1.8, ge=0)
    longest_step: float = Field(default=2.0, gt=0)
    prefer_good_episodes: bool = False

    @pydantic.model_validator(mode="after")
    def _check_heads(self) -> Self:
        check_heads(self.width, self.heads)
        return self

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        longest, numbers = episodes.longest, bool(episodes.spec.action.numbers)
        short, only_at_ends = longest <= WHOLE_EPISODES_UP_TO, rewards.only_at_ends(episodes)
        clip = bool(chosen.get("clip_rewards"))
        late = only_at_ends and not short and rewards.can_be_spread(episodes, clip)
        goal = not late and (only_at_ends or rewards.are_flags(episodes))
        # A fall must be seen coming from afar. Elsewhere a long horizon only adds noise.
        falls = numbers and not goal and _often_end_early(episodes)
        horizon = np.clip(longest / 3, 100, 1000 / 3) if falls else 100
        if goal:  # Only the discount tells a short way from a long one.
            horizon = np.clip(2 * longest, 40, 100)
        return super().from_data(episodes, chosen, online) | {
            "context": longest if short else CONTEXT_FOR_FRAMES if _sees(episodes) else CONTEXT,
            "discount": round(1 - 1 / float(horizon), 4),
            "trace_decay": 0.96 if falls else 0.85,
            # A long step averts a fall. Otherwise it comes from a rare state's poor estimate.
            "longest_step": 20.0 if falls else 2.0,
            "redistribute_rewards": late,
            # Sharp features find a maze's walls, but would learn graded rewards' noise by heart.
            "vector_tokenizer": "fourier" if goal else "linear",
            # A short episode's return is too often luck, and a goal's is where it started.
            "prefer_good_episodes": numbers and not short and not goal,
        }

    @classmethod
    def training_from_data(cls, episodes: Data, context: int) -> dict[str, Any]:
        filled = min(context, episodes.steps / len(episodes))
        wanted = FRAMES_IN_A_BATCH if _sees(episodes) else STEPS_IN_A_BATCH
        # Padding takes time too, so a batch may have it for at most half its steps.
        batch_size = 8 * max(1, round(wanted / max(filled, context / 2) / 8))
        passes, most = FOR_NUMBERS if episodes.spec.action.numbers else FOR_CHOICES
        updates = np.clip(passes * episodes.steps / wanted, FEWEST_UPDATES, most)
        return {"batch_size": batch_size, "steps": 500 * round(updates / 500)}


def _often_end_early(episodes: Data) -> bool:
    early = [x.terminal and len(x) < episodes.longest for x in sample_episodes(episodes)]
    return bool(np.mean(early) >= 0.05)


def _sees(episodes: Data) -> bool:
    """The observations have frames, which cost far more than the rest of a step."""
    return any(part.is_image for part in observation_items(episodes.spec.observation).values())
