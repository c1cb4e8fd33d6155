"""The range of continuous actions without their outliers, which would flatten all the others."""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tf_dt.data.episodes import Episodes

PERCENTILES, MARGIN = (1, 99), 0.5
"""The usual range is between these percentiles, and this share of their distance beyond each."""

SUSPECT_DEVIATIONS = 5
"""The data is read for its percentiles only if some action is this far from the mean."""

SAMPLED_STEPS, SAMPLED_SHARDS = 100_000, 32


def usual_action_range(episodes: "Episodes") -> tuple[tuple[float, ...], ...]:
    """The lowest and highest of each column. Empty if it has no outliers, or declared bounds."""
    space, seen = episodes.spec.action, episodes.index.moments["action"]
    if not space.numbers or any(x.action and x.action.is_complete for x in episodes.tasks):
        return ()
    reach = np.maximum(seen.high - seen.mean, seen.mean - seen.low)
    suspect = (reach > SUSPECT_DEVIATIONS * seen.deviation) & np.equal(space.column_counts, 0)
    if not (suspect & ~seen.constant).any():
        return ()
    shards = np.unique(episodes.table["shard"])
    some = episodes.where(
        np.isin(episodes.table["shard"], shards[:: math.ceil(len(shards) / SAMPLED_SHARDS)])
    )
    sample = np.concatenate(
        [x.action for x in some.uniform_fraction(min(1, SAMPLED_STEPS / some.steps))]
    )
    low = np.percentile(sample, PERCENTILES[0], axis=0, method="higher")
    high = np.percentile(sample, PERCENTILES[1], axis=0, method="lower")
    # A gripper that is nearly always open has no spread, and its rare closing is no outlier.
    margin = np.where(suspect & (high > low), MARGIN * (high - low), np.inf)
    usual = np.maximum(space.low, low - margin), np.minimum(space.high, high + margin)
    if np.array_equal(usual, [space.low, space.high]):
        return ()
    return tuple(tuple(bound.tolist()) for bound in usual)
