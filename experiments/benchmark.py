"""Times the 10M multi-game model beside PyTorch, in alternating rounds. Run it by `make bench`.

Ours trains through `model.fit`, sampling and augmentation included, and acts through its exported
SavedModel. The peer is handed a ready batch.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import tf_dt

ROOT = Path(__file__).resolve().parents[1]
PEER = [ROOT / ".venv-peers/bin/python", ROOT / "experiments/peers/gpt2_multi_game.py"]
ROUNDS = 5


def training(episodes, precision, batch):
    model = tf_dt.from_preset("multi_game_dt_10m", episodes, precision=precision)
    model.compile(tf_dt.make_optimizer())
    windows = episodes.windows(model.window_spec, batch, tf_dt.CropRotate())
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
    cells = [f"{statistics.median(r):.1f} ({min(r):.1f} to {max(r):.1f})" for r in rates]
    ratio = statistics.median(rates[0]) / statistics.median(rates[1])
    compiling = max(0, first - statistics.median(seconds for seconds, _ in rounds))
    print(f"| {label} | {' | '.join(cells)} | {ratio:.2f}x | {compiling:.0f} s |", flush=True)


def main():
    played = tf_dt.record(lambda frame, random: random.choice([0, 1, 3, 4]), "Breakout", 8)
    episodes = tf_dt.load_episodes(list(played))
    with tempfile.TemporaryDirectory() as folder:
        tf_dt.export(tf_dt.make_policy(tf_dt.from_preset("multi_game_dt_10m", episodes)), folder)
        policy = tf_dt.load_policy(folder)
    print("| Work | tf_dt | PyTorch | Ratio | Our compile |\n|---|---|---|---|---|")
    with subprocess.Popen(PEER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        for precision in ("float32", "mixed_bfloat16"):
            label = f"Training, batch 16, {precision}, windows/s"
            compare(label, training(episodes, precision, 16), peer, f"train {precision}", 16, 10)
        for batch, repeats in [(16, 3), (1, 20)]:
            for precision in ("float32", "mixed_bfloat16"):
                label = f"Acting, batch {batch}, peer in {precision}, actions/s"
                compare(label, acting(policy, batch), peer, f"act {precision}", batch, repeats)


if __name__ == "__main__":
    main()
