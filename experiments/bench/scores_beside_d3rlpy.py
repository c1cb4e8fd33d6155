"""Scores of the Decision Transformer or CQL on Hopper, ours and d3rlpy's. It needs `make peers`.

python experiments/bench/scores_beside_d3rlpy.py DATA --out RUNS [--preset cql_gym --steps 5000]
"""

import argparse
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
from flat_data import save_flat
from timing import ROOT

import tf_dt

EPISODES = 32
SIDES = ["tf_dt", "d3rlpy"]


def report(label, returns):
    error = np.std(returns, ddof=1) / np.sqrt(len(returns))
    print(f"{label}: {np.mean(returns):.0f} ± {error:.0f} over {len(returns)} episodes", flush=True)


def trained_policy(sources, out, arguments, seed=0):
    data, training = {"sources": list(map(str, sources))}, {"steps": arguments.steps}
    if not (out / "policy").exists():
        tf_dt.train(arguments.preset, out, data=data, training=training, seed=seed)
    return tf_dt.load_policy(out)


def compare(arguments):
    episodes, flat = tf_dt.load_episodes(arguments.data), arguments.out / "flat.npz"
    report("data", episodes.returns())
    arguments.out.mkdir(parents=True, exist_ok=True)
    save_flat(episodes, flat)
    target = episodes.return_ranges()["Hopper"].target if arguments.preset == "dt" else None
    means = {side: [] for side in arguments.sides}
    for seed, side in itertools.product(arguments.seeds, arguments.sides):
        if side == "tf_dt":
            policy = trained_policy([arguments.data], arguments.out / str(seed), arguments, seed)
            returns = tf_dt.evaluate(policy, episodes=EPISODES).games["Hopper-v5"].returns
        else:
            peer = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers/d3rlpy_hopper.py"]
            options = f"--steps {arguments.steps} --episodes {EPISODES} --seed {seed}"
            options += f" --target-return {target}" if target else ""
            output = subprocess.check_output([*peer, arguments.preset, flat, *options.split()])
            returns = json.loads(output.splitlines()[-1])
        report(f"{side} {arguments.preset}, seed {seed}", returns)
        means[side].append(np.mean(returns))
    print({side: round(np.mean(scores)) for side, scores in means.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--preset", choices=["dt", "cql_gym"], default="dt")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    compare(parser.parse_args())
