"""Score against seconds: the suite's runs, and d3rlpy for as long. It needs `make peers`.

python experiments/suite/race.py --inputs FOLDER [ROW ...]

Each side has one core. Its clock starts with its command, and scoring is not on the clock.
"""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import run as suite
from tasks import ROWS

import tf_dt

ROOT = Path(__file__).resolve().parents[2]
CONTINUOUS = "DT", "IQL", "TD3+BC", "ReBRAC"
PEERS = {
    "hopper_medium": CONTINUOUS,
    "halfcheetah_medium": CONTINUOUS,
    "maze": ("Discrete DT", "Discrete CQL", "Discrete BCQ", "Double DQN"),
}
POINTS, EPISODES = 6, 10


def ours(row, run):
    """Some evenly spread checkpoints, each at the time when it was written."""
    start = suite.read(run.with_suffix(".json"))["start"]
    kept = {int(re.findall(r"\d+", x.stem)[-1]): x for x in (run / "checkpoints").glob("*.npz")}
    steps = sorted(kept)
    chosen = sorted({steps[0], *steps[:: -max(1, round(len(steps) / POINTS))]})
    return [
        (kept[x].stat().st_mtime - start, row.score(tf_dt.load_policy(kept[x]), episodes=EPISODES))
        for x in chosen
    ]


def theirs(row, data, method, seconds, path):
    def job(run):
        peer = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers/d3rlpy_race.py"]
        options = f"--seconds {seconds} --points {POINTS} --episodes {EPISODES}".split()
        output = run([*peer, method, data.path, row.environment, *options])
        suite.write(path, json.loads(output.splitlines()[-1]))

    return job


def draw(curves, logs, path):
    figure, panels = plt.subplots(1, len(curves), figsize=(4 * len(curves), 3.2), squeeze=False)
    for panel, (name, methods) in zip(panels[0], curves.items(), strict=True):
        for method, curve in methods.items():
            own = {"color": "black", "linewidth": 2.5, "zorder": 3} if method == "guided_dt" else {}
            panel.plot(*zip(*curve, strict=True), marker=".", label=method, **own)
        panel.axhline(logs[name], color="grey", linestyle=":", label="The logs")
        panel.set(title=name.replace("_", " "), xlabel="Seconds on one core", xlim=0)
        panel.legend(fontsize=7)
    panels[0, 0].set_ylabel("Return")
    figure.savefig(path, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    arguments = suite.parser_for(__doc__).parse_args()
    names, out = arguments.rows or list(PEERS), arguments.out / "race"
    runs = suite.train(arguments, [(name, 0) for name in names])
    data = {name: ROWS[name].data(arguments.data, arguments.inputs) for name in names}
    out.mkdir(exist_ok=True)
    paths = {x: {m: out / f"{x}_{m}.json" for m in ("guided_dt", *PEERS[x])} for x in names}
    jobs = []
    for name in names:
        if not (own := paths[name]["guided_dt"]).exists():
            suite.write(own, ours(ROWS[name], runs[name, 0]))
        seconds = suite.read(own)[-1][0]
        missing = {method: path for method, path in paths[name].items() if not path.exists()}
        jobs += [theirs(ROWS[name], data[name], m, seconds, path) for m, path in missing.items()]
    suite.on_a_core_each(jobs)

    curves = {x: {method: suite.read(path) for method, path in paths[x].items()} for x in names}
    draw(curves, {name: data[name].logs for name in names}, out / "race.png")
    for name, methods in curves.items():
        finals = {method: round(curve[-1][1], 2) for method, curve in methods.items()}
        best, curve = max(finals[method] for method in PEERS[name]), methods["guided_dt"]
        reached = next((f"{at:.0f} s" for at, score in curve if score >= best), "never")
        print(f"{name} after {curve[-1][0]:.0f} s: {finals}. The best peer's score: {reached}")
