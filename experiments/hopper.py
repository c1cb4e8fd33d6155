"""The Decision Transformer on regenerated Hopper data.

python experiments/hopper.py medium MEDIUM_DATA --out RUN       beside d3rlpy; needs `make peers`
python experiments/hopper.py mix MEDIUM_DATA --expert Hopper.npz --out RUN
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np

import tf_dt

ROOT = Path(__file__).resolve().parents[1]
EPISODES = 32


def report(label, returns):
    error = np.std(returns, ddof=1) / np.sqrt(len(returns))
    print(f"{label}: {np.mean(returns):.0f} ± {error:.0f} over {len(returns)} episodes", flush=True)


def trained_policy(sources, arguments):
    data, training = {"sources": list(map(str, sources))}, {"steps": arguments.steps}
    tf_dt.train("dt", arguments.out, data=data, training=training)
    return tf_dt.load_policy(arguments.out)


def medium(arguments):
    episodes = tf_dt.load_episodes(arguments.data)
    report("data", episodes.returns())
    score = tf_dt.evaluate(trained_policy([arguments.data], arguments), episodes=EPISODES).games[
        "Hopper-v5"
    ]
    report(f"dt, target {score.target_return:.0f}", score.returns)

    parts = list(episodes)
    ends = np.concatenate([np.arange(len(e)) == len(e) - 1 for e in parts])
    terminal = np.repeat([e.terminal for e in parts], [len(e) for e in parts])
    np.savez(
        arguments.out / "flat.npz",
        observations=np.concatenate([e.observation[: len(e)] for e in parts]),
        actions=np.concatenate([e.action for e in parts]),
        rewards=np.concatenate([e.reward for e in parts]),
        terminals=ends & terminal,
        timeouts=ends & ~terminal,
    )
    peer = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers/d3rlpy_hopper.py"]
    options = (
        f"--steps {arguments.steps} --target-return {score.target_return} --episodes {EPISODES}"
    )
    output = subprocess.check_output([*peer, arguments.out / "flat.npz", *options.split()])
    report("d3rlpy, same target", json.loads(output.splitlines()[-1]))


def mix(arguments):
    weights = dict(np.load(arguments.expert))

    def expert(observation, random):
        hidden = (observation - weights["obs_mean"].ravel()) / (weights["obs_std"].ravel() + 1e-6)
        for layer in "01":
            hidden = np.tanh(hidden @ weights[f"W{layer}"] + weights[f"b{layer}"].ravel())
        mean = hidden @ weights["W2"] + weights["b2"].ravel()
        # A little noise shows the model how the expert recovers from small errors.
        return np.clip(mean + random.normal(0, 0.1, 3), -1, 1)

    folder = arguments.out / "data"
    tf_dt.write_rlds(tf_dt.record(expert, "Hopper-v5", 200, seed=10**7), folder)
    means = [tf_dt.load_episodes(source).returns().mean() for source in (arguments.data, folder)]
    print(f"data: medium {means[0]:.0f}, expert {means[1]:.0f}")
    policy = trained_policy([arguments.data, folder], arguments)
    for target, score in tf_dt.sweep_targets(policy, "Hopper-v5", means, episodes=EPISODES).items():
        report(f"dt, target {target:.0f}", score.returns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=["medium", "mix"])
    parser.add_argument("data")
    parser.add_argument("--expert", help="CS 285's Hopper expert, as arrays.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    {"medium": medium, "mix": mix}[arguments.experiment](arguments)
