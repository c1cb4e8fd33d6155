"""Times `tf-dt inspect` on large tables, from the command's start to its end, without a cache.

    python experiments/bench/table_indexing.py FOLDER [ROWS...]

Each table is sorted by day, so all its episodes are interleaved. It has a text id, a date, four
numbers and a text to observe, a text action and a reward. Episodes have 100 steps.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

DAYS = 100
ROLES = "episode=store time=day observation=a,b,c,d,weather action=order reward=profit"
WRITERS = {"parquet": pa.parquet.ParquetWriter, "csv": pa.csv.CSVWriter}


def one_day(number: int, stores: int) -> pa.Table:
    random = np.random.default_rng(number)
    names = pc.binary_join_element_wise("store", pa.array(np.arange(stores)).cast("string"), "-")
    columns = {
        "store": names,
        "day": np.full(stores, np.datetime64("2024-01-01") + np.timedelta64(number, "D")),
    }
    columns |= {name: random.normal(size=stores).round(6) for name in "abcd"}
    columns["weather"] = pa.array(["rain", "sun", "snow"]).take(random.integers(3, size=stores))
    columns["order"] = pa.array(["none", "small", "large"]).take(random.integers(3, size=stores))
    return pa.table(columns | {"profit": random.normal(10, 5, stores).round(2)})


def write(path: Path, rows: int) -> None:
    with WRITERS[path.suffix[1:]](path, one_day(0, 1).schema) as writer:
        for number in range(DAYS):
            writer.write_table(one_day(number, rows // DAYS))


def measure(path: Path, rows: int) -> dict[str, float]:
    roles = [f"--column={role}" for role in ROLES.split()]
    command = [sys.executable, "-m", "tf_dt", "inspect", str(path), *roles, "--json"]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=output, env=os.environ | {"TF_DT_CACHE": cache})
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        output.seek(0)
        audit = json.load(output)
    assert (audit["steps"], audit["episodes"]) == (rows, rows // DAYS), audit
    return {
        "file_mb": path.stat().st_size / 1e6,
        "seconds": seconds,
        "processor_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gib": usage.ru_maxrss / 2**20,
    }


def main(folder: str, *sizes: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rows in map(int, sizes or (1000, 1_000_000, 10_000_000)):
        for kind in WRITERS:
            if not (path := Path(folder, f"{rows}.{kind}")).exists():
                write(path, rows)
            figures = {name: round(value, 2) for name, value in measure(path, rows).items()}
            print(json.dumps({"format": kind, "rows": rows, **figures}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
