"""See docs/algorithms/contrastive.md."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from tf_dt.algorithms.udrl.config import FeedForwardConfig
from tf_dt.models.config import Depth, Steps, Width


class RepresentationConfig(FeedForwardConfig, frozen=True):
    """Contrastive pretraining of the encoder. Only BERT and ACL have the transformer."""

    # BC, with new heads on the pretrained encoder, at the learning rate of pretraining.
    fine_tuning: ClassVar[dict[str, Any]] = {
        "model": {"family": "feed_forward", "freeze_encoder": False}
    }

    family: str = "representation"
    objective: Literal["cpc", "bert", "acl"]
    context: Steps = Field(ge=2)
    layers: Depth = 2
    heads: Width = 4
    head_size: Width = 256
    mlp_width: Width = 512
    mask_ratio: float = Field(default=0.3, gt=0, lt=1)

    @property
    def needs_rewards(self) -> bool:
        return False

    @classmethod
    def from_version_1(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        settings = super().from_version_1(stored)
        settings["mask_ratio"] = settings.pop("hidden_share", 0.3)
        return settings
