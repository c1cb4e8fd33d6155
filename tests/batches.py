"""Windows as NumPy arrays."""

import numpy as np
from optree import tree_map


def batches(episodes, spec, size, seed=0, start=0, memory_budget=2**30, **options):
    windows = episodes.windows(
        spec, size, seed=seed, start=start, memory_budget=memory_budget, **options
    )
    return (tree_map(np.array, window) for window in windows)  # Copies, which tests may change.
