"""Two mirrored replicas against one device. Logical devices need a fresh process."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tests.builders import tiny_model
from tf_dt.layers.dropout import Dropout


def train(name, strategy):
    with strategy.scope():
        model, episodes = tiny_model(name, dropout=0, embedding_dropout=0, attention_dropout=0)
        model.compile(keras.optimizers.SGD(0.1, global_clipnorm=0.5))
    start = model.get_weights()
    logs = model.fit(episodes.windows(model.window_spec, 8), steps_per_epoch=5, verbose=0).history
    return np.concatenate(
        [(new - old).ravel() for new, old in zip(model.get_weights(), start, strict=True)]
    ), logs


def compare():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for name in ("continuous", "conv"):
        one, one_logs = train(name, tf.distribute.get_strategy())
        two, two_logs = train(name, mirrored)
        assert np.abs(one).max() > 1e-3
        np.testing.assert_allclose(two, one, atol=1e-5)
        for key, values in one_logs.items():
            np.testing.assert_allclose(two_logs[key], values, rtol=1e-4, err_msg=key)

    with mirrored.scope():
        dropout = Dropout(0.5)
    first, second = mirrored.experimental_local_results(
        tf.function(lambda: mirrored.run(lambda: dropout(tf.ones(64), training=True)))()
    )
    assert np.any(first != second)


def test_two_replicas_take_the_steps_of_one():
    command = [sys.executable, "-c", "from tests.models.test_replicas import compare; compare()"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
