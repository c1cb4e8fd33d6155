"""The multi-game model's training step on one GPU: ours on Keras's JAX backend, or PyTorch's.

    python experiments/bench/gpu.py jax|torch 10m|200m BATCH

It needs JAX or PyTorch, but not TensorFlow. So our batches come from NumPy arrays in the host's
memory, and the share of time spent waiting for input is that of bringing them to the device.
"""

import itertools
import json
import os
import sys
import time
import types
from pathlib import Path

import numpy as np

SIZES = {"10m": {"width": 512, "layers": 4}, "200m": {"width": 1280, "layers": 10}}
TURNS, SECONDS_A_TURN = 3, 2.0


def rate(run, batch):
    """The median of the turns' windows a second. `run(steps)` must wait for the device."""

    def seconds(steps):
        start = time.perf_counter()
        run(steps)
        return time.perf_counter() - start

    seconds(3)
    steps = max(3, round(5 * SECONDS_A_TURN / seconds(5)))
    return round(float(np.median([batch * steps / seconds(steps) for _ in range(TURNS)])), 1)


def ours(size, batch):
    os.environ["KERAS_BACKEND"] = "jax"
    sys.modules["tf_dt.models.inputs"] = types.ModuleType("inputs")  # It only prepares tf.data.
    import jax
    import keras

    from tf_dt import specs
    from tf_dt.models import presets, registry
    from tf_dt.training.optimizers import make_optimizer

    data = specs.DataSpec(specs.ArraySpec((84, 84, 1), "uint8"), specs.ActionSpec(18, True))
    settings = presets.preset(f"multi_game_dt_{size}")["model"] | {"precision": "mixed_bfloat16"}
    model = registry.family_of(settings)(data, registry.config_class(settings).parse(settings), {})
    model.compile(make_optimizer(name="adamw", warmup_steps=0))
    window = specs.blank_window(data, batch, model.window_spec.length)
    window["observation"][:] = np.random.default_rng(0).integers(256, size=(batch, 4, 84, 84, 1))
    window["valid"][:] = True

    def fed(window):
        def run(steps):
            batches = ((window,) for _ in itertools.count())
            keras.Model.fit(model, batches, steps_per_epoch=steps, verbose=0, shuffle=False)

        return rate(run, batch)

    from_host, on_device = fed(window), fed(jax.device_put(window))
    return {"rate": from_host, "on_device": on_device, "waiting": 1 - from_host / on_device}


def theirs(size, batch):
    sys.path.append(str(Path(__file__).parents[1] / "peers"))
    import gpt2_multi_game
    import torch

    torch.set_default_device("cuda")

    def measured(compiled):
        train = gpt2_multi_game.training(
            batch=batch, precision="mixed_bfloat16", compiled=compiled, **SIZES[size]
        )
        return rate(lambda steps: (train(steps), torch.cuda.synchronize()), batch)

    return {"eager": measured(False), "compiled": measured(True)}


if __name__ == "__main__":
    side, size, batch = sys.argv[1:]
    print(
        json.dumps({"run": sys.argv[1:]} | {"jax": ours, "torch": theirs}[side](size, int(batch)))
    )
