"""The error in a robot's next 10 actions on held-out episodes, beside that of repeating the last.

    python experiments/spaces/chunks.py LEROBOT_FOLDER

Errors are root mean squares in the actions' own units, over all their dimensions.
"""

import argparse
import json
import tempfile

import numpy as np

import tf_dt
from tf_dt.runs.data_settings import DataSettings
from tf_dt.settings import merge, parse_assignment

HORIZON = 10


def errors(source, folder, **settings):
    data = {"sources": [source], "validation_fraction": 0.2}
    settings = merge({"data": data, "model": {"action_chunk": HORIZON}}, settings)
    model = tf_dt.train("bc", folder, **settings)
    _, held_out = DataSettings(**settings["data"]).load()
    window = next(held_out.windows(model.window_spec, 2048).as_numpy_iterator())
    outputs = model(window)

    # At a window's last step, the model has seen the actions before it, and not that step's own.
    whole = window["valid"][:, -2] & window["later_valid"][:, -1].all(axis=1)
    true = np.concatenate([window["action"][:, -1:], window["later_action"][:, -1]], axis=1)
    guesses = {
        "model": np.concatenate([outputs["action"][:, -1:], outputs["later_actions"][:, -1]], 1),
        "repeating": window["action"][:, -2:-1],
    }
    figures = {}
    for name, guess in guesses.items():
        squares = np.square(guess - true)[whole].mean(axis=(0, 2), dtype=float)
        steps = {"step_1": squares[0], f"step_{HORIZON}": squares[-1], "chunk": squares.mean()}
        figures[name] = {key: round(float(np.sqrt(x)), 4) for key, x in steps.items()}
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = merge(*map(parse_assignment, arguments.set))
        print(json.dumps(errors(arguments.source, f"{folder}/run", **settings)))


if __name__ == "__main__":
    main()
