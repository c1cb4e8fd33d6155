"""See docs/algorithms/udrl.md."""

from pydantic import Field

from tf_dt.models.config import Widths
from tf_dt.models.supervised import SupervisedConfig


class FeedForwardConfig(SupervisedConfig, frozen=True):
    """Upside-down RL or, without the return token, BC on one stack of frames."""

    family: str = "feed_forward"
    hidden: Widths = ()
    head_layers: Widths = Field(min_length=1)
    freeze_encoder: bool = False
