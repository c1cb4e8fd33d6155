"""Who may attend to whom."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.layers.layout import TokenLayout
from tf_dt.specs import Tensor


class AttentionMask(keras.layers.Layer):
    """A query sees each valid key whose block number is not greater than its own.

    With a token a slot this is the causal mask. The patches of a frame share a number, so they
    also see each other (Lee et al. 2022, B.1).
    """

    def __init__(self, layout: TokenLayout, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layout = layout
        self.built = True

    def call(self, valid: Mapping[str, Tensor]) -> Tensor:
        """Each slot's `[batch, time]` validity to a boolean `[batch, queries, keys]` mask."""
        keys = self.layout.spread(valid)
        blocks = ops.convert_to_tensor(
            self.layout.blocks(keys.shape[1] // self.layout.step_size), "int32"
        )
        return ops.logical_and(blocks[None, None, :] <= blocks[None, :, None], keys[:, None, :])

    def picture(self, steps: int) -> str:
        """The mask of a window without padding, one query a line."""
        mask = self(dict.fromkeys(self.layout.slots, np.ones((1, steps), bool)))
        return "\n".join("".join(row) for row in np.where(ops.convert_to_numpy(mask[0]), "#", "."))
