"""Times tf_dt beside its peers, in alternating rounds. Run it by `make bench`, or name a suite.

Ours trains through `model.fit`, sampling and augmentation included, and acts through its exported
SavedModel. The PyTorch multi-game model is handed a ready batch; d3rlpy runs its own `fit`.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from flat_data import save_flat

import tf_dt

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 5


def peer_process(script):
    command = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers" / script]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def training(preset, episodes, batch, optimizer, augment=None, **settings):
    model = tf_dt.from_preset(preset, episodes, **settings)
    model.compile(tf_dt.make_optimizer(**optimizer))
    windows = episodes.windows(model.window_spec, batch, augment)
    return lambda repeats: model.fit(windows, steps_per_epoch=repeats, verbose=0)


def acting(policy, batch):
    frames = np.random.default_rng(0).integers(256, size=(batch, 84, 84, 1), dtype=np.uint8)

    def run(repeats):
        state = policy.initial_state(batch)
        for _ in range(repeats):
            state = policy.act(state, frames, np.zeros(batch, np.float32), np.zeros(batch, bool))
            state["action"].numpy()

    return run


def compare(label, ours, peer, request, batch, repeats):
    def time_ours():
        start = time.perf_counter()
        ours(repeats)
        return time.perf_counter() - start

    def time_peer():
        print(request, batch, repeats, file=peer.stdin, flush=True)
        return float(peer.stdout.readline())

    (first, _), *rounds = [(time_ours(), time_peer()) for _ in range(1 + ROUNDS)]
    rates = [[batch * repeats / seconds for seconds in side] for side in zip(*rounds, strict=True)]
    form = ",.1f" if min(rates[0]) < 1000 else ",.0f"
    cells = [f"{statistics.median(r):{form}} ({min(r):{form}} to {max(r):{form}})" for r in rates]
    ratio = statistics.median(rates[0]) / statistics.median(rates[1])
    compiling = max(0, first - statistics.median(seconds for seconds, _ in rounds))
    print(f"| {label} | {' | '.join(cells)} | {ratio:.2f}x | {compiling:.0f} s |", flush=True)


def multi_game():
    played = tf_dt.record(lambda frame, random: random.choice([0, 1, 3, 4]), "Breakout", 8)
    episodes = tf_dt.load_episodes(list(played))
    with tempfile.TemporaryDirectory() as folder:
        tf_dt.export(tf_dt.make_policy(tf_dt.from_preset("multi_game_dt_10m", episodes)), folder)
        policy = tf_dt.load_policy(folder)
    with peer_process("gpt2_multi_game.py") as peer:
        for precision in ("float32", "mixed_bfloat16"):
            label = f"Training, batch 16, {precision}, windows/s"
            ours = training(
                "multi_game_dt_10m", episodes, 16, {}, tf_dt.CropRotate(), precision=precision
            )
            compare(label, ours, peer, f"train {precision}", 16, 10)
        for batch, repeats in [(16, 3), (1, 20)]:
            for precision in ("float32", "mixed_bfloat16"):
                label = f"Acting, batch {batch}, peer in {precision}, actions/s"
                compare(label, acting(policy, batch), peer, f"act {precision}", batch, repeats)


def baselines():
    """d3rlpy has no C51, so the like-for-like rows use its scalar values and one-step targets."""
    adam = {"name": "adamw", "warmup_steps": 0, "clip_norm": 0}
    scalar = {"atoms": 1, "n_steps": 1}
    rows = [
        ("DQN", "dqn", scalar, "dqn", "CartPole-v1", 128, 1000),
        ("Discrete CQL", "cql", scalar | {"double": True}, "cql", "CartPole-v1", 128, 1000),
        ("Discrete CQL, ours with 51 atoms", "cql", {}, "cql", "CartPole-v1", 128, 1000),
        ("Continuous CQL", "cql", {}, "continuous_cql", "Hopper-v5", 256, 50),
    ]
    players = {
        "CartPole-v1": lambda _, random: random.integers(2),
        "Hopper-v5": lambda _, random: random.uniform(-1, 1, 3),
    }
    with tempfile.TemporaryDirectory() as folder, peer_process("d3rlpy_training.py") as peer:
        data = {}
        for name, player in players.items():
            data[name] = tf_dt.load_episodes(list(tf_dt.record(player, name, 500)))
            save_flat(data[name], f"{folder}/{name}.npz")
        for label, preset, settings, theirs, name, batch, repeats in rows:
            ours = training(preset, data[name], batch, adam, **settings)
            request = f"{theirs} {folder}/{name}.npz"
            compare(f"{label}, batch {batch}, transitions/s", ours, peer, request, batch, repeats)


if __name__ == "__main__":
    suites = {"multi_game": multi_game, "baselines": baselines}
    print("| Work | tf_dt | Peer | Ratio | Our compile |\n|---|---|---|---|---|")
    for suite in sys.argv[1:] or suites:
        suites[suite]()
