"""How well estimates from logs rank policies, beside d3rlpy's FQE of the same policies.

python experiments/suite/estimates.py --inputs FOLDER --peers .venv-peers/bin/python --out results

Each stage keeps its result under `--out`, so the command resumes. Times are the processor's.
"""

import argparse
import functools
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import scipy.stats
from matplotlib.figure import Figure
from tasks import ROWS

import tf_dt
from tf_dt.evaluation.estimates.estimator import (
    DEFAULT_STEPS,
    Candidate,
    EstimateSettings,
    Estimator,
)
from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.evaluation.estimates.replay import episode_settings, replay

SEED, PEER_STEPS = 1, 4000
SMALL_DT = {"width": 32, "layers": 2, "context": 5}

TASKS = {
    "inventory": (28, 1000, {
        "dt": (SMALL_DT, {100: [100], 1500: [20, 60, 100, 140, 180]}),
        "double_dqn": ({}, {100: [], 200: [], 400: [], 800: [], 2000: []}),
    }),
    "cartpole": (200, 100, {
        "dt": (SMALL_DT, {100: [20], 1500: [10, 30, 50, 75, 100, 140, 200]}),
        "double_dqn": ({}, {100: [], 500: [], 2000: []}),
    }),
    "hopper_medium": (1000, 32, {
        "dt": (SMALL_DT, {100: [1500], 1000: [600, 1400, 2200]}),
        "guided_dt": ({}, {100: [], 300: [], 600: [], 1000: [], 2000: [], 4000: []}),
    }),
}  # fmt: skip
"""The horizon, the episodes of a real score, and each run's settings, checkpoints and targets."""

METHODS = {"auto": "tf-dt estimate", "fitted_q": "--method fitted_q", "d3rlpy": "d3rlpy's FQE"}


class Task:
    def __init__(self, name, arguments):
        self.name, self.row, self.folder = name, ROWS[name], arguments.out / name
        self.horizon, self.scored_episodes, self.runs = TASKS[name]
        self.path = str(self.row.data(arguments.data, arguments.inputs).path)
        self.episodes, self.peers = tf_dt.load_episodes(self.path), arguments.peers

    def stage(self, name):
        """The JSON that a method of this name gives."""
        if not (path := self.folder / f"{name}.json").exists():
            found = getattr(self, name)() if hasattr(self, name) else self.ours(name)
            path.write_text(json.dumps(found, indent=1))
        return json.loads(path.read_text())

    @functools.cached_property
    def policies(self):
        """By name, each policy with its target. Runs are trained on first use."""
        found = {}
        for preset, (model, checkpoints) in self.runs.items():
            if not ((run := self.folder / preset) / "policy").exists():
                training = {"steps": max(checkpoints), "checkpoint_every": 100}
                training |= {"keep_all": True, "estimate": False}
                tf_dt.train(preset, run, data=self.path, model=model, training=training, seed=SEED)
            for step, targets in checkpoints.items():
                policy = tf_dt.load_policy(f"{run}@{step}")
                for target in targets or [None]:
                    found[f"{preset}@{step}" + f", {target}" * bool(target)] = policy, target
        return found

    def real(self):
        options = {"episodes": self.scored_episodes, "seed": 10_000}
        return {
            name: self.row.score(policy, target_return=target, **options)
            for name, (policy, target) in self.policies.items()
        }

    def ours(self, method):
        """The seconds include the policies' inference, and all compilation."""
        candidates = [Candidate(name, *each) for name, each in self.policies.items()]
        began = time.process_time()
        settings = EstimateSettings(horizon=self.horizon, method=method, seed=SEED)
        estimates = Estimator(self.episodes, settings).run(candidates)
        return estimates.summary | {"seconds": time.process_time() - began}

    def replayed(self):
        """A file of the steps that our fitted Q evaluation reads, and each policy's actions."""
        if (file := self.folder / "replayed.npz").exists():
            return file
        logs = Logs.draw(self.episodes, DEFAULT_STEPS, self.horizon, SEED)
        chosen = [
            replay(policy, logs, episode_settings(policy, logs, target), SEED).action
            for policy, target in self.policies.values()
        ]
        arrays = {"observations": logs.observation, "actions": logs.action, "rewards": logs.reward}
        ends = {"terminals": logs.terminates, "timeouts": (logs.steps_left == 1) & ~logs.terminates}
        np.savez(file, chosen=chosen, **arrays, **ends)
        return file

    def d3rlpy(self):
        script, steps = Path(__file__).parents[1] / "peers/d3rlpy_fqe.py", f"--steps={PEER_STEPS}"
        printed = subprocess.check_output([self.peers, script, self.replayed(), steps])
        found = json.loads(printed.splitlines()[-1])
        return {"policies": found, "seconds": sum(each["seconds"] for each in found)}


def table_row(task, method, real, found):
    rows = found["policies"]
    estimated = np.array([each["return"] for each in rows])
    regret = 1 - real[estimated.argmax()] / real.max()
    cells = [task, METHODS[method], len(real), f"{scipy.stats.spearmanr(real, estimated)[0]:.2f}"]
    cells += [f"{regret:.0%}", "-", "-", "-", f"{found['seconds'] / len(real):.1f}"]
    if method != "d3rlpy":  # Its values are discounted, and have no interval.
        low, high = np.transpose([each["interval"] for each in rows])
        within, trusted = (low <= real) & (real <= high), [each["trusted"] for each in rows]
        cells[5:8] = f"{np.abs(estimated - real).mean():,.1f}", within.sum(), sum(trusted)
    return f"| {' | '.join(map(str, cells))} |"


def draw(axes, task, real, found):
    for score, each in zip(real, found["policies"], strict=True):
        axes.plot([score] * 2, each["interval"], color="tab:blue", lw=1, alpha=0.5)
        face = "tab:blue" if each["trusted"] else "white"
        axes.plot(score, each["return"], "o", color="tab:blue", markerfacecolor=face)
    axes.axline([real.min()] * 2, slope=1, color="0.6", lw=1, zorder=0)
    axes.axhline(found["logs"], color="0.6", lw=1, ls="dotted")
    axes.set(title=task, xlabel="Real score", ylabel="Estimate")
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--inputs", type=Path, help="Holds the stored policies and CartPole.")
    parser.add_argument("--data", type=Path, default="data/suite")
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="A Python with d3rlpy.")
    parser.add_argument("--out", type=Path, default="results/estimates")
    arguments = parser.parse_args()
    tf_dt.keep_freed_memory()

    print("| Task | Method | Policies | Rank correlation | Regret | Mean error | Within the "
          "interval | Trusted | Seconds a policy |\n" + "|---" * 9 + "|")  # fmt: skip
    figure = Figure((3.6 * len(arguments.tasks), 3.4), layout="constrained")
    for place, name in enumerate(arguments.tasks, 1):
        task = Task(name, arguments)
        real = np.array(list(task.stage("real").values()))
        for method in arguments.methods:
            if method != "fitted_q" or task.stage("auto")["method"] != method:
                print(table_row(name, method, real, task.stage(method)), flush=True)
        draw(figure.add_subplot(1, len(arguments.tasks), place), name, real, task.stage("auto"))
    figure.savefig(arguments.out / "estimates.png", dpi=110)
