"""C51 on CartPole through a Reverb server and two actor processes, all on this machine.

make reverb
.venv-reverb/bin/python experiments/reverb_cartpole.py --out runs/reverb
"""

import argparse
import subprocess
import sys
from pathlib import Path

from baselines import report, trained

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
arguments = parser.parse_args()

address = f"127.0.0.1:{arguments.port}"
for seed in arguments.seeds:
    tables = arguments.out / f"server_{seed}"
    commands = [
        [
            "replay-server",
            "c51",
            "--online",
            "CartPole-v1",
            "--port",
            arguments.port,
            "--out",
            tables,
        ],
        *(["actor", "--replay", address, "--seed", 2 * seed + number] for number in range(2)),
    ]
    others = [subprocess.Popen([sys.executable, "-m", "tf_dt", *map(str, c)]) for c in commands]
    try:
        online = {"environments": ["CartPole-v1"], "replay": address}
        run = trained("c51", arguments.out / f"reverb_c51_{seed}", online=online, seed=seed)
    finally:
        for process in reversed(others):
            process.terminate()
            process.wait()
    report(run, episodes=100, batch_size=100)
