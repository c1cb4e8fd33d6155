"""Trains for 10 steps in one set-up: `python -m ... STRATEGY OUT.npz CASE[+OPTION...]...`.

The options are `micro` for micro-batches and long executions, `global` for windows that hold the
whole batch on every worker, and `weighted` for sample weights.
"""

import os
import sys

import keras
import numpy as np
import tensorflow as tf

import tf_dt
from tests.builders import tiny_preset
from tests.training import pod
from tf_dt.training.feeding import training_batches
from tf_dt.training.strategy import describe_devices

NO_DROPOUT = {"dropout": 0, "embedding_dropout": 0, "attention_dropout": 0}
OPTIMIZERS = {
    "clipped": lambda: keras.optimizers.SGD(0.1, global_clipnorm=0.05),
    "plain": lambda: keras.optimizers.SGD(0.02),
    "lamb": lambda: tf_dt.make_optimizer(10, learning_rate=1e-2, clip_norm=0.05),
    "adamw": lambda: tf_dt.make_optimizer(10, name="adamw", weight_decay=0.1, final_rate=0.5),
    "muon": lambda: tf_dt.make_optimizer(10, name="muon", learning_rate=5e-4),
}
CASES = {
    "dt": ("dt", "continuous", "clipped", NO_DROPOUT),
    "dt_with_dropout": ("dt", "discrete", "plain", {}),
    "dt_lamb": ("dt", "continuous", "lamb", NO_DROPOUT),
    "dt_adamw": ("dt", "discrete", "adamw", NO_DROPOUT),
    "dt_muon": ("dt", "discrete", "muon", NO_DROPOUT),
    "multi_game_dt": ("multi_game_dt_10m", "atari", "clipped", NO_DROPOUT | {"grid": 2}),
    "udrl": ("udrl_small", "atari", "clipped", {}),
    "double_dqn": ("double_dqn", "discrete", "plain", {"target_period": 3}),
    "cql": ("cql", "discrete", "clipped", {"target_period": 3}),
    "continuous_cql": ("cql", "continuous", "clipped", {"target_rate": 0.2}),
    "td3_bc": ("td3_bc", "continuous", "clipped", {"target_rate": 0.2}),
    "guided_dt": ("guided_dt", "continuous", "clipped", {}),
    "cpc": ("cpc", "discrete", "clipped", {}),
    "acl": ("acl", "discrete", "plain", {}),
}


def train(case, strategy, **options):
    name, *extras = case.split("+")
    preset, kind, optimizer, settings = CASES[name]
    if "micro" in extras:
        options = {"accumulation": 2, "steps_per_execution": 5}
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model, episodes = tiny_preset(preset, kind, **settings)
        random = np.random.default_rng(0)  # The backends' initializers draw differently.
        for weight in model.weights:
            if weight.name not in ("mean", "deviation"):
                spread = min(0.3, np.prod(weight.shape[:-1]) ** -0.5)
                weight.assign(random.normal(weight.name == "gamma", spread, weight.shape))
        model.compile(OPTIMIZERS[optimizer](), **options)
    start = model.get_weights()
    # The episodes are so short that most windows are padded, each by a different amount.
    whole = batches = episodes.windows(model.window_spec, 8)
    if "global" not in extras:
        batches = training_batches(
            episodes, model.window_spec, 8, None, strategy, seed=0, start=0, memory_budget=2**30
        )
    if "weighted" in extras:
        batches = batches.map(lambda window: (window, None, 1 + tf.abs(window["reward"][:, -1])))
    # With `global`, a second fit must draw the same new batches in every set-up.
    for steps in (5, 5) if "global" in extras else (10,):
        logs = model.fit(
            batches, steps_per_epoch=steps, validation_data=whole.take(2), verbose=0
        ).history
    assert model.optimizer.iterations.numpy() == 10
    # A key's bias has no true gradient, and an adaptive optimizer scales up its rounding noise.
    noise = [block.key.bias for block in model.transformer.blocks] if preset == "dt" else []
    moves = [
        np.ravel(weight.numpy() - old)
        for weight, old in zip(model.weights, start, strict=True)
        if optimizer in ("clipped", "plain") or not any(weight is other for other in noise)
    ]
    results = {f"{case}/{key}": values for key, values in logs.items()}
    return model, results | {f"{case}/moves": np.concatenate(moves)}


if __name__ == "__main__":
    kind, out, *cases = sys.argv[1:]
    if kind == "mirrored" and keras.backend.backend() == "tensorflow":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
    if kind == "tpu":
        pod.stand_in_for_tpus()
    strategy = tf_dt.get_strategy(kind, tpu=os.environ.get("POD"), open_port=True)
    results = {"devices": describe_devices(strategy)}
    results["unseeded"] = keras.initializers.GlorotUniform()((2, 2))
    for case in cases:
        results |= train(case, strategy)[1]
    np.savez(out, **results)
