"""Seconds from start to the first streamed batch. Run it twice: the first run caches statistics.

python experiments/first_batch.py SOURCE MEMORY_BUDGET_IN_BYTES
"""

import sys
import time

import tf_dt

start = time.perf_counter()
episodes = tf_dt.load_episodes(sys.argv[1])
window_spec = tf_dt.WindowSpec(steps=4)
next(iter(episodes.windows(window_spec, 32, tf_dt.CropRotate(), memory_budget=int(sys.argv[2]))))
print(f"{episodes!r}: first batch after {time.perf_counter() - start:.1f} s")
