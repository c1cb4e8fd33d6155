from unittest import mock

import keras
import pytest
import tensorflow as tf

from tf_dt import InputError
from tf_dt.training.periodic import Overlapping, Periodic, Progress
from tf_dt.training.signals import StopOnSignals


class Pending:
    """A result on a device. Reading it waits for its step."""

    def __init__(self, value):
        self.value, self.waited = value, False

    def __float__(self):
        self.waited = True
        return self.value


class EveryThird(Periodic):
    def fire(self, logs):
        self.seen = self.step, dict(logs)


@pytest.fixture
def on_jax(monkeypatch):
    """The callbacks of a run, begun as on JAX."""
    model, third = mock.Mock(), EveryThird(3)
    model.optimizer.iterations = tf.constant(0)
    stop = StopOnSignals(tf.distribute.get_strategy())
    with monkeypatch.context() as patch:
        patch.setattr(keras.backend, "backend", lambda: "jax")
        callbacks = Overlapping([Progress(5), stop, third], model)
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    return callbacks, third


def test_only_a_callback_that_fires_waits_for_the_newest_step(on_jax):
    (callbacks, third), waited = on_jax, []
    losses = [Pending(float(n)) for n in range(5)]
    for batch, loss in enumerate(losses):
        callbacks.on_train_batch_end(batch, {"loss": loss})
        waited.append(loss.waited)
        assert all(earlier.waited for earlier in losses[:batch])
    assert waited == [False, False, True, False, False]
    assert third.seen == (3, {"loss": 2.0})


def test_a_last_loss_that_is_not_a_number_still_stops_the_run(on_jax):
    on_jax[0].on_train_batch_end(0, {"loss": Pending(float("nan"))})
    with pytest.raises(InputError, match="loss is nan at step 1"):
        on_jax[0].on_train_end()
