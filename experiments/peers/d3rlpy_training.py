"""Times d3rlpy's training, for `benchmark.py`.

It answers each line of standard input, `ALGORITHM DATA BATCH REPEATS`, with the seconds taken.
"""

import functools
import logging
import sys
import time

import d3rlpy
import d3rlpy_algorithms
import numpy as np
import structlog

# Standard output is for the answers.
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))


@functools.cache
def prepared(name, data, batch):
    if name == "continuous_cql":
        config = d3rlpy_algorithms.continuous_cql(batch)
    else:
        config = d3rlpy_algorithms.discrete(name, batch)
    return config.create(device="cpu"), d3rlpy.dataset.MDPDataset(**np.load(data))


for line in sys.stdin:
    name, data, batch, repeats = line.split()
    algorithm, dataset = prepared(name, data, int(batch))
    start = time.perf_counter()
    d3rlpy_algorithms.fit(algorithm, dataset, int(repeats))
    print(time.perf_counter() - start, flush=True)
