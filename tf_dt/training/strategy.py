"""Where training runs."""

import tensorflow as tf


def get_strategy() -> tf.distribute.Strategy:
    """Mirrors over this machine's GPUs if it has several, and otherwise uses its one device.

    It never looks for a TPU, since that asks the network. Make a `TPUStrategy` yourself.
    """
    if tf.distribute.has_strategy() or len(tf.config.get_visible_devices("GPU")) < 2:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy()
