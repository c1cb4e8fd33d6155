"""Shows each baseline learning. Finished runs under --out are kept, and unfinished ones resume.

python experiments/baselines.py online --out runs/baselines
python experiments/baselines.py cartpole --data cartpole_v1.1.0.h5 --out runs/baselines
python experiments/baselines.py atari --data runs/quickstart/data --out runs/baselines
python experiments/baselines.py pretraining --data runs/quickstart/data --out runs/baselines
"""

import argparse
import time
from pathlib import Path

import numpy as np

import tf_dt

ATARI = {"episodes": 8, "noop_max": 30, "max_steps": 4000}
PRETRAINING_GAMES, NEW_GAME = ["Pong", "Breakout"], "Boxing"


def trained(preset, folder, **settings):
    start = time.perf_counter()
    if not (folder / "policy").exists():
        tf_dt.train(preset, folder, **settings)
        print(f"{folder.name} took {time.perf_counter() - start:.0f} s")
    return folder


def report(folder, environment=None, **options):
    for name, game in tf_dt.evaluate(
        tf_dt.load_policy(folder), environment, **options
    ).games.items():
        error = np.std(game.returns, ddof=1) / np.sqrt(len(game.returns))
        print(f"{folder.name} on {name}: {game.mean:.1f} ± {error:.1f}", flush=True)


def online(arguments):
    for preset in arguments.presets or ["dqn", "c51"]:
        for seed in range(arguments.seeds):
            folder = arguments.out / f"online_{preset}_{seed}"
            settings = {"online": {"environments": ["CartPole-v1"]}, "seed": seed}
            report(trained(preset, folder, **settings), episodes=100, batch_size=100)


def cartpole(arguments):
    for seed in range(arguments.seeds):
        folder = arguments.out / f"cartpole_cql_{seed}"
        trained("cql", folder, data={"sources": [arguments.data]}, seed=seed)
        report(folder, "CartPole-v1", episodes=100, batch_size=100, max_steps=200)


def atari(arguments):
    for preset in arguments.presets or [
        "multi_game_bc_small",
        "multi_game_cql_small",
        "udrl_small",
    ]:
        settings = {"data": {"sources": [arguments.data]}, "training": {"steps": arguments.steps}}
        report(trained(preset, arguments.out / preset, **settings), **ATARI)


def pretraining(arguments):
    import keras

    source, everything = {"sources": [arguments.data]}, tf_dt.load_episodes(arguments.data)
    held_out = everything.only(*PRETRAINING_GAMES).split(0.1)[1]
    little = {"tasks": [NEW_GAME], "uniform_fraction": 1}  # It has only 17,000 steps.
    for preset in arguments.presets or ["cpc_small", "bert_small", "acl_small"]:
        data = source | {"tasks": PRETRAINING_GAMES, "validation_fraction": 0.1}
        pretrained = trained(preset, arguments.out / preset, data=data)
        model = keras.models.load_model(pretrained / "model.keras")
        windows = held_out.windows(model.window_spec, 64).take(20)
        measured = model.evaluate(windows, verbose=0, return_dict=True)
        shown = [f"{key} {x:.3f}" for key, x in measured.items() if not key.endswith("loss")]
        print(f"{preset} on held-out episodes: {', '.join(shown)}")
        for scratch in [False, True] if preset.startswith("cpc") else [False]:
            folder = arguments.out / f"{preset}_{'from_scratch' if scratch else 'fine_tuned'}"
            settings = {"data": source | little, "training": {"steps": 5000, "batch_size": 32}}
            trained("fine_tune", folder, init=str(pretrained), from_scratch=scratch, **settings)
            report(folder, **ATARI)


if __name__ == "__main__":
    experiments = {f.__name__: f for f in (online, cartpole, atari, pretraining)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--presets", nargs="+")
    parser.add_argument("--seeds", type=int, default=3, help="For CartPole.")
    parser.add_argument("--steps", type=int, default=8000, help="For `atari`.")
    arguments = parser.parse_args()
    experiments[arguments.experiment](arguments)
