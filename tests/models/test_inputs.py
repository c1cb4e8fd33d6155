"""Which batches `fit`, `evaluate` and `predict` take from a data set."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.builders import counting_episodes
from tf_dt import InputError

ROWS = 6


@pytest.fixture(scope="module")
def episodes():
    return tf_dt.load_episodes(counting_episodes([50] * 20))


def spied_on(episodes, **options):
    """A model, and the batches that reach its training steps and its test steps."""
    model = tf_dt.from_preset("dqn", episodes, width=4, hidden=(), precision="float32")
    model.compile("sgd", jit_compile=False, **options)
    trained, tested = [], []

    def spying(step, seen):
        def spy(window):
            tf.numpy_function(lambda x: seen.append(x.tobytes()), [window["observation"]], [])
            return step(window)

        return spy

    model.train_step = spying(model.train_step, trained)
    model.test_step = spying(model.test_step, tested)
    return model, trained, tested


def drawn(windows, count):
    return [window["observation"].numpy().tobytes() for window in windows.take(count)]


def test_training_never_replays_and_validation_always_does(episodes):
    model, trained, tested = spied_on(episodes)
    windows = episodes.windows(model.window_spec, ROWS)
    first = drawn(windows, 4)
    for _ in range(2):
        model.fit(windows, steps_per_epoch=2, epochs=2, validation_data=windows.take(2), verbose=0)
    model.fit(windows.take(4), epochs=2, validation_data=windows, validation_steps=2, verbose=0)
    model.fit(windows.take(2).repeat(), steps_per_epoch=4, verbose=0)
    model.evaluate(windows, steps=2, verbose=0)
    model.optimizer.iterations.assign(0)  # As a new optimizer would.
    model.fit(episodes.windows(model.window_spec, ROWS), steps_per_epoch=4, verbose=0)
    assert trained[:4] == first and len(set(trained)) == len(trained) == 24
    assert tested == first[:2] * 7
    assert not set(drawn(windows, 4)) & set(trained)


def test_a_restored_backup_goes_on_as_the_unbroken_fit_does(episodes, tmp_path):
    def fit(*callbacks):
        model, trained, _ = spied_on(episodes)
        windows = episodes.windows(model.window_spec, ROWS).take(2)
        with pytest.raises(ZeroDivisionError):
            model.fit(windows, epochs=9, callbacks=list(callbacks), verbose=0)
        return trained

    def crash_at(last):
        return keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (last - epoch))

    backup = keras.callbacks.BackupAndRestore(tmp_path)
    unbroken = fit(crash_at(4))
    assert len(set(unbroken)) == 8
    assert fit(backup, crash_at(2)) + fit(backup, crash_at(4)) == unbroken


def test_windows_that_start_at_the_models_step_continue_its_first_pass(episodes):
    model, trained, _ = spied_on(episodes)
    for start in (0, 3):
        windows = episodes.windows(model.window_spec, ROWS, start=start)
        next(iter(windows))
        callbacks = keras.callbacks.CallbackList(add_history=True, model=model)
        model.fit(windows, steps_per_epoch=3, callbacks=callbacks, verbose=0)
        assert len(callbacks.callbacks) == 1
    assert trained == drawn(episodes.windows(model.window_spec, ROWS), 6)


def test_predict_returns_exactly_its_steps(episodes):
    model = spied_on(episodes, steps_per_execution=50)[0]
    windows = episodes.windows(model.window_spec, ROWS)
    results = [model.predict(windows, steps=n, verbose=0)["action_values"] for n in (1, 7, 53)]
    assert list(map(len, results)) == [ROWS, 7 * ROWS, 53 * ROWS]
    np.testing.assert_array_equal(results[2][: 7 * ROWS], results[1])
    with pytest.raises(InputError, match="Pass `steps`"):
        model.predict(windows)
