"""Windows as NumPy arrays."""

from tf_dt.data.windows import window_batches


def batches(episodes, spec, size, seed=0, start=0, memory_budget=2**30):
    return window_batches(episodes, spec, size, seed, start, memory_budget)()
