"""Which seeds episodes get, so that no two recordings share one, and none is evaluation's.

Evaluation counts up from 0. Each recording seed has blocks of its own beyond those: one for each
entry of a recipe, and one for `record`. Recording seed 0 has them in a row below 2**30. Any other
is the high half of a 64-bit seed. The low half is then scattered above 2**30, so that it too is
almost surely new, for the emulators and policies that take only 31 bits.
"""

MAX_EPISODES = 1_000_000
"""In one evaluation or block."""

MAX_ENTRIES = 1000
MAX_SEED = 2**31 - 1
RECORD_BLOCK = MAX_ENTRIES + 1

_SCATTERED = 2**30 - MAX_EPISODES
_GOLDEN_STEP = 662_990_909  # The golden section of that range, whose multiples spread most evenly.


def recording_seeds(seed: int, block: int, episodes: int) -> range:
    """The seeds of the episodes in a block, which is numbered from 1."""
    first = block * MAX_EPISODES
    if seed:
        first = (seed << 32) + 2**30 + (seed * _GOLDEN_STEP + first) % _SCATTERED
    return range(first, first + episodes)
