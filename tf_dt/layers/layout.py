"""The order of one step's tokens, from which interleaving, masks and read-outs all follow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from keras import ops

from tf_dt.specs import Tensor


@dataclass(frozen=True)
class TokenLayout:
    """The slots of one step, in order, and the number of tokens in each.

    For the multi-game model: `{"observation": 36, "return": 1, "action": 1, "reward": 1}`.
    """

    slots: Mapping[str, int]
    bidirectional: bool = False

    @property
    def step_size(self) -> int:
        return sum(self.slots.values())

    def starts(self, slot: str, steps: int) -> np.ndarray:
        """The position of a slot's first token in each step."""
        earlier = list(self.slots.values())[: list(self.slots).index(slot)]
        return sum(earlier) + self.step_size * np.arange(steps)

    def predictors(self, slot: str, steps: int) -> np.ndarray:
        """The positions whose outputs predict a slot: those just before it."""
        return self.starts(slot, steps) - 1

    def blocks(self, steps: int) -> np.ndarray:
        """A rising number for each token. One slot's share theirs, or if bidirectional all do."""
        sizes = np.tile(list(self.slots.values()), steps)
        return np.repeat(np.arange(len(sizes)) * (not self.bidirectional), sizes)

    def interleave(self, tokens: Mapping[str, Tensor]) -> Tensor:
        """Each slot's `[batch, time, size, ...]` to one `[batch, time × step_size, ...]`."""
        steps = ops.concatenate([tokens[slot] for slot in self.slots], axis=2)
        return ops.reshape(steps, (-1, steps.shape[1] * self.step_size, *steps.shape[3:]))

    def spread(self, values: Mapping[str, Tensor]) -> Tensor:
        """Each slot's `[batch, time]` value at each of its tokens: `[batch, time × step_size]`."""
        return self.interleave(
            {
                slot: ops.tile(values[slot][..., None], (1, 1, size))
                for slot, size in self.slots.items()
            }
        )
