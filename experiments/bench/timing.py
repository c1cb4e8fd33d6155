"""The method: warm up, keep the fastest peer, and then take turns."""

import contextlib
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEER_SERVER = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers/serve.py"]
BENCH_SERVER = [sys.executable, PEER_SERVER[1]]
ROUNDS, SECONDS_A_TURN = 5, 1.5


def timed(run):
    """`run(repeats)` as a function that returns its seconds."""

    def seconds(repeats):
        start = time.perf_counter()
        run(repeats)
        return time.perf_counter() - start

    return seconds


@contextlib.contextmanager
def server_process(command, code=ROOT, cores=None, environment=os.environ):
    """Gives `peer(name, **settings)`, which is like `timed` for work in another process.

    Args:
        code: The folder from which `BENCH_SERVER` imports `tf_dt`.
        cores: The only ones that it may use.
    """
    if command == BENCH_SERVER:
        environment = {**environment, "PYTHONPATH": f"{code}{os.pathsep}{Path(__file__).parent}"}
    if cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def peer(name, **settings):
            def seconds(repeats):
                print(json.dumps([name, settings, repeats]), file=process.stdin, flush=True)
                return float(process.stdout.readline())

            return seconds

        yield peer


class Side:
    """Work that has been compiled, and the repeats that fill a turn.

    Attributes:
        multiple: Repeats come in multiples of this, as `fit` takes 50 quick steps at a time.
    """

    def __init__(self, seconds, multiple=1):
        self.seconds, self.repeats = seconds, multiple
        first, taken = seconds(multiple), seconds(multiple)
        self.compiling = max(0, first - taken)
        while taken < 0.8 * SECONDS_A_TURN:
            self.repeats = multiple * math.ceil(self.repeats / multiple * SECONDS_A_TURN / taken)
            taken = seconds(self.repeats)
        self.first_rate = self.repeats / taken

    def rate(self):
        return self.repeats / self.seconds(self.repeats)


def compare(work, unit, size, ours, peers, target=None, multiple=1, alike=False, rounds=ROUNDS):
    """A row of results. Each repeat does `size` of `unit`; `peers` has each set-up by name.

    Args:
        alike: The peers are tf_dt too, so `multiple` holds for them as well.
    """
    mine = Side(ours, multiple)
    tried = {name: Side(seconds, multiple if alike else 1) for name, seconds in peers.items()}
    name = max(tried, key=lambda name: tried[name].first_rate)
    turns = [(size * mine.rate(), size * tried[name].rate()) for _ in range(rounds)]
    return {
        "work": work,
        "unit": unit,
        "target": target,
        "ours": [turn[0] for turn in turns],
        "theirs": [turn[1] for turn in turns],
        "peer": name,
        "tried": {name: size * side.first_rate for name, side in tried.items()},
        "compiling": [mine.compiling, tried[name].compiling],
    }
