"""Runs the peers' work for the benchmark.

Each line of standard input is `[name, settings, repeats]` in JSON, and the answer is the seconds
taken. `name` is a module here and its function, which sets up the work and returns `run(repeats)`.
A `run` that returns a float has timed itself. With no repeats, the work is only set up.
"""

import functools
import io
import json
import pkgutil
import sys
import time


@functools.cache
def prepared(name, **settings):
    return pkgutil.resolve_name(name)(**settings)


answers, sys.stdout = sys.stdout, io.StringIO()  # d3rlpy logs to standard output.
for line in sys.stdin:
    name, settings, repeats = json.loads(line)
    run = prepared(name, **settings)
    start = time.perf_counter()
    own = run(repeats) if repeats else None
    print(own if type(own) is float else time.perf_counter() - start, file=answers, flush=True)
