"""The baselines' scores in the manual's pages on `dt`, `iql`, `td3_bc` and `cql`.

python experiments/suite/baselines.py --inputs FOLDER [CASE ...]

A case's name may be cut short, as `peer` for all of d3rlpy's, which need `make peers`.
Scores are kept under `--out`, so a repeated command runs only what is missing.
"""

import argparse
import functools
import json
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import tasks

import tf_dt

ROOT = Path(__file__).resolve().parents[2]
PEER_STEPS, EPISODES = 2000, 16


def minigrid():
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-Empty-Random-6x6-v0"))


ROWS = tasks.ROWS | {
    "minigrid": tasks.Row("minigrid", *tasks.random_play(minigrid, 3, 400), 200, target=None)
}


def trained(preset, path, seed, training, model):
    import keras

    keras.utils.set_random_seed(seed)
    episodes = tf_dt.load_episodes(path)
    config = tf_dt.preset_config(preset, episodes, training=training, model=model)
    made = tf_dt.from_preset(preset, episodes, **model)
    made.compile(config.make_optimizer())
    windows = episodes.windows(made.window_spec, config.training.batch_size, seed=seed)
    made.fit(windows, steps_per_epoch=config.training.steps, verbose=0)
    return made


def ours(preset, row, data, seed, training, model):
    policy = tf_dt.make_policy(trained(preset, data.path, seed, training, model))
    return {"score": row.score(policy, **{"episodes": EPISODES} if is_hopper(row) else {})}


def inference(preset, row, data, seed, training, model):
    """The defaults, and then greedy play at the 99th percentile of the returns."""
    made = trained(preset, data.path, seed, training, model)
    (returns,) = tf_dt.load_episodes(data.path).return_ranges().values()
    greedy = tf_dt.make_policy(made, repeat_temperature=0.0)
    return {
        "score": row.score(tf_dt.make_policy(made)),
        "greedy at the 99th percentile": row.score(greedy, target_return=returns.target),
    }


def peer(preset, row, data, seed, training, model):
    command = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers/d3rlpy_hopper.py"]
    options = f"--steps {training['steps']} --episodes {EPISODES} --seed {seed}".split()
    output = subprocess.check_output([*command, preset, data.path, *options])
    return {"score": np.mean(json.loads(output.splitlines()[-1]))}


def is_hopper(row):
    return row.name.startswith("hopper")


def case(run, preset, row, steps=None, batch=None, **model):
    training = {key: x for key, x in [("steps", steps), ("batch_size", batch)] if x}
    return row, functools.partial(run, preset, ROWS[row], training=training, model=model)


SMALL = {"width": 32, "layers": 2}
CASES = {
    "dt_gambling": case(inference, "dt", "gambling", 1000, 32, **SMALL),
    "dt_minigrid": case(inference, "dt", "minigrid", 600, 32, **SMALL),
    "iql_hopper": case(ours, "iql", "hopper_medium", PEER_STEPS),
    "td3_bc_hopper": case(ours, "td3_bc", "hopper_medium", PEER_STEPS),
    "peer_iql": case(peer, "iql", "hopper_medium", PEER_STEPS),
    "peer_td3_bc": case(peer, "td3_bc", "hopper_medium", PEER_STEPS),
    "cql_inventory": case(ours, "cql", "inventory"),
    "cql_maze": case(ours, "cql", "maze"),
    "cql_cartpole": case(ours, "cql", "cartpole"),
    "cql_hopper": case(ours, "cql", "hopper_medium_expert"),
    "bc_hopper": case(ours, "bc", "hopper_medium_expert", 6000, context=5, width=64, layers=2),
}


def show(name, arguments):
    row, run = CASES[name]
    data, found = ROWS[row].data(arguments.data, arguments.inputs), []
    for seed in arguments.seeds:
        if not (path := arguments.out / f"{name}_{seed}.json").exists():
            path.write_text(json.dumps(run(data, seed)), "utf-8")
        found.append(json.loads(path.read_text("utf-8")))
    for key in found[0]:
        scores = [each[key] for each in found]
        listed = ", ".join(f"{score:.4g}" for score in scores)
        print(f"{name}, {key}: {listed}; mean {np.mean(scores):.4g}; logs {data.logs:.4g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES), help="\n".join(CASES))
    parser.add_argument("--inputs", type=Path, help="Holds the stored policies.")
    parser.add_argument("--data", type=Path, default="data/suite")
    parser.add_argument("--out", type=Path, default="runs/baselines")
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for start in arguments.cases:
        for name in [x for x in CASES if x.startswith(start)] or parser.error(f"No case {start}."):
            show(name, arguments)
