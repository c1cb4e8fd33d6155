"""The critic's targets, and the episodes that are held out from the transformer."""

import numpy as np
from keras import ops

from tf_dt.specs import ComputedField, Tensor, Window

HELD_OUT_SHARE = 1 / 8
GOLDEN_RATIO = -0x61C88647
"""Its fraction, in units of 2⁻³², as an int32."""


def _is_held_out(episode: Window) -> Tensor:
    """Multiples of the golden ratio fall evenly, whatever period the logs' episodes have."""
    place = (episode["episode"] + 1) * GOLDEN_RATIO  # It wraps around, which leaves the fraction.
    return place < int(2**32 * HELD_OUT_SHARE) - 2**31


HELD_OUT = ComputedField("held_out", _is_held_out)
EPISODE_RETURN = ComputedField("episode_return", lambda x: 0 * x["reward"] + x["return_to_go"][0])


def lambda_returns(r_t: Tensor, discount_t: Tensor, v_t: Tensor, trace_t: Tensor) -> Tensor:
    """Peng's Q(λ) targets for `[batch, steps]` steps. The last step, which has none, gets 0.

    Args:
        v_t: The policy's value of each step's observation.
        trace_t: How far the target of the step before follows this step's logged action.
            If None, not at all, which gives one-step targets.
    """
    if trace_t is None:
        return ops.pad(r_t[:, :-1] + discount_t[:, :-1] * v_t[:, 1:], [(0, 0), (0, 1)])
    own = lambda_returns(r_t, discount_t, (1 - trace_t) * v_t, None)
    carried = ops.pad(discount_t[:, :-1] * trace_t[:, 1:], [(0, 0), (0, 1)])
    # Each round doubles the steps that `own` sums over, so a long context needs few operations.
    for reach in 2 ** np.arange(int(r_t.shape[1] - 1).bit_length()):
        later_own, later = (ops.pad(x[:, reach:], [(0, 0), (0, reach)]) for x in (own, carried))
        own, carried = own + carried * later_own, carried * later
    return own
