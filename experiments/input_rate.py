"""How soon and how fast augmented windows come. Run it twice: the first run caches statistics.

python experiments/input_rate.py SOURCE MEMORY_BUDGET_IN_BYTES
"""

import sys
import time

import tf_dt

BATCH, SECONDS = 256, 30

start = time.perf_counter()
episodes = tf_dt.load_episodes(sys.argv[1])
spec, budget = tf_dt.WindowSpec(steps=4), int(sys.argv[2])
batches = iter(episodes.windows(spec, BATCH, tf_dt.CropRotate(), memory_budget=budget))
next(batches)
print(f"{episodes!r}: first batch after {time.perf_counter() - start:.1f} s")

start, count = time.perf_counter(), 0
while (elapsed := time.perf_counter() - start) < SECONDS:
    next(batches)
    count += BATCH
print(f"Then {count / elapsed:,.0f} windows/s")
