"""The suite: `tf-dt train --data X --out RUN` on each row's logs, scored in its environment.

python experiments/suite/run.py --inputs FOLDER [ROW ...]

Each run is a command of its own, held to one core, and as many go at once as there are cores.
A repeated command runs only what is missing.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tasks import ROWS

import tf_dt

WITH_THREE_SEEDS = "hopper_medium", "halfcheetah_medium", "gambling"


def parser_for(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="\n".join(ROWS))
    parser.add_argument("--inputs", type=Path, help="Holds the stored policies and CartPole.")
    parser.add_argument("--data", type=Path, default="data/suite")
    parser.add_argument("--out", type=Path, default="runs/suite")
    return parser


def on_a_core_each(jobs):
    """Calls each job with `run(command)`, which holds the command to a core that is free."""
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def call(job):
        core = cores.get()
        try:
            job(lambda command: subprocess.check_output(["taskset", "-c", str(core), *command]))
        finally:
            cores.put(core)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(call, jobs))


def train(arguments, wanted):
    """Makes the run of each (row, seed), and notes when its command started and ended."""

    def job(data, out, seed):
        def train_one(run):
            # Keeping the checkpoints changes no weight. The race scores them.
            options = ["--data", data.path, "--out", out, "--seed", str(seed), "--keep-all"]
            options += ["--set", "training.estimate=false"] if seed else []
            start = time.time()
            run([sys.executable, "-m", "tf_dt", "train", *options])
            write(out.with_suffix(".json"), {"start": start, "seconds": time.time() - start})

        return train_one

    runs = {(name, seed): arguments.out / f"{name}_{seed}" for name, seed in wanted}
    on_a_core_each(
        [
            job(ROWS[name].data(arguments.data, arguments.inputs), out, seed)
            for (name, seed), out in runs.items()
            if not out.with_suffix(".json").exists()
        ]
    )
    return runs


def read(path):
    return json.loads(path.read_text("utf-8"))


def write(path, value):
    path.write_text(json.dumps(value), "utf-8")


def scored(row, run):
    if "score" not in (found := read(run.with_suffix(".json"))):
        found["score"] = row.score(tf_dt.load_policy(run))
        write(run.with_suffix(".json"), found)
    return found


if __name__ == "__main__":
    arguments = parser_for(__doc__).parse_args()
    seeds = {x: range(3 if x in WITH_THREE_SEEDS else 1) for x in arguments.rows or ROWS}
    runs = train(arguments, [(name, seed) for name in seeds for seed in seeds[name]])
    print(
        "| Row | Logs | Target | Score of each seed | Slowest run, s |", "|---" * 5 + "|", sep="\n"
    )
    for name, row in ((name, ROWS[name]) for name in seeds):
        data = row.data(arguments.data, arguments.inputs)
        found = [scored(row, runs[name, seed]) for seed in seeds[name]]
        scores, seconds = ([each[key] for each in found] for key in ("score", "seconds"))
        listed = ", ".join(f"{x:.4g}" if x >= data.target else f"**{x:.4g}**" for x in scores)
        print(f"| {name} | {data.logs:.4g} | {data.target:.4g} | {listed} | {max(seconds):.0f} |")
