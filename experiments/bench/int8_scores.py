"""Scores of a run's policy in float32, and exported with int8 weights, on the same seeds.

python experiments/bench/int8_scores.py runs/quickstart
"""

import argparse
import tempfile

import tf_dt
from tf_dt.policies.export import export_stored


def compare(run, episodes, formats):
    exact = tf_dt.evaluate(tf_dt.load_policy(run), episodes=episodes).summary["games"]
    for format in formats:
        with tempfile.TemporaryDirectory() as folder:
            export_stored(run, folder, format=format, int8=True)
            rounded = tf_dt.evaluate(tf_dt.load_policy(folder), episodes=episodes).summary["games"]
        for game, score in exact.items():
            (low, high), mean = score["interval"], rounded[game]["mean"]
            print(
                f"{game}: {score['mean']:.1f} ({low:.1f} to {high:.1f}) in float32, and {mean:.1f} "
                f"in int8 on {format}, {'inside' if low <= mean <= high else 'OUTSIDE'} that"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("--episodes", type=int, default=16)
    parser.add_argument("--formats", nargs="+", default=["litert", "onnx"])
    compare(**vars(parser.parse_args()))
