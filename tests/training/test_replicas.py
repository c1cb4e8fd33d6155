"""Every way of spreading a batch takes the steps of one device."""

import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.builders import tiny_preset
from tests.processes import assert_all_end, free_port, running, worker_environments
from tests.training.replica_cases import CASES, train
from tf_dt import InputError

FAMILIES = [case for case in CASES if case not in ("dt_adamw", "dt_muon", "double_dqn")]
MICRO_BATCHES = ["dt+micro", "multi_game_dt+micro", "cql+micro"]
JAX = {"KERAS_BACKEND": "jax"}
TWO_JAX_DEVICES = JAX | {"JAX_NUM_CPU_DEVICES": "2"}


@functools.cache
def on_one_device(case):
    return train(case, tf_dt.get_strategy("one"))[1]


def assert_agrees(results, cases):
    for case in cases:
        plain = case.replace("+micro", "")
        expected = on_one_device(plain)
        assert np.abs(expected[f"{plain}/moves"]).max() > 1e-3
        for key, values in expected.items():
            rtol, found = 0 if key.endswith("moves") else 1e-4, results[key.replace(plain, case, 1)]
            np.testing.assert_allclose(found, values, rtol=rtol, atol=1e-5, err_msg=key)


def check(folder, kind, devices, cases, environments=({},)):
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                running(
                    folder / f"{n}.log",
                    *("tests.training.replica_cases", kind, folder / f"{n}.npz", *cases),
                    **environment,
                )
            )
            for n, environment in enumerate(environments)
        ]
        assert_all_end(processes)
    for n in range(len(processes)):
        results = np.load(folder / f"{n}.npz")
        assert results["devices"] == devices
        assert_agrees(results, cases)


def few_and_all(few, everything, mark=pytest.mark.slow):
    cases = [
        pytest.param(few, id="few", marks=mark),
        pytest.param(everything, id="all", marks=pytest.mark.release),
    ]
    return pytest.mark.parametrize("cases", cases)


def test_micro_batches_give_the_update_of_the_whole():
    assert_agrees(train("dt", tf_dt.get_strategy(), accumulation=4)[1], ["dt"])


@few_and_all(["dt+micro", "cpc", "cql+global+weighted"], [*CASES, *MICRO_BATCHES])
def test_two_replicas(tmp_path, cases):
    check(tmp_path, "mirrored", "2 CPUs", cases)


@few_and_all(["dt", "cql+global+weighted"], FAMILIES)
def test_two_workers(tmp_path, cases):
    check(tmp_path, "multi_worker", "2 CPUs on 2 workers", cases, worker_environments())


@few_and_all(["dt+micro"], [*FAMILIES, *MICRO_BATCHES])
def test_two_jax_devices(tmp_path, cases):
    check(tmp_path, "mirrored", "2 CPUs", cases, [TWO_JAX_DEVICES])


@few_and_all(["dt", "cql+global+weighted"], FAMILIES, pytest.mark.release)
def test_two_jax_processes(tmp_path, cases):
    cluster = [JAX | worker for worker in worker_environments()]
    check(tmp_path, "auto", "2 CPUs on 2 workers", cases, cluster)
    np.testing.assert_array_equal(*(np.load(tmp_path / f"{n}.npz")["unseeded"] for n in range(2)))


@few_and_all(["cql", "cql+global+weighted"], ["dt", "multi_game_dt"], pytest.mark.release)
def test_the_hosts_of_a_pod_make_their_own_rows(tmp_path, cases):
    hosts = ",".join(f"127.0.0.1:{free_port()}" for _ in range(2))
    with running(tmp_path / "hosts.log", "tests.training.pod", hosts):
        check(tmp_path, "tpu", "2 TPUs on 2 hosts", cases, [{"POD": hosts}])


def test_what_cannot_be_divided_is_refused():
    model, episodes = tiny_preset("dqn", "discrete")
    model.compile("sgd", accumulation=3)
    with pytest.raises(InputError, match="batch of 8 does not divide"):
        model.fit(episodes.windows(model.window_spec, 8), steps_per_epoch=1)
    with pytest.raises(InputError, match="whole batch"):
        tiny_preset("cpc", "discrete")[0].compile("sgd", accumulation=2)
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        model, _ = tiny_preset("dqn", "discrete")
        with pytest.raises(InputError, match="accumulation=n"):
            model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2))


def test_long_executions_stop_at_the_last_step():
    model, episodes = tiny_preset("dqn", "discrete")
    model.compile("sgd")
    ends = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(batch + 1)
    )
    model.fit(
        episodes.windows(model.window_spec, 2), steps_per_epoch=70, callbacks=[note], verbose=0
    )
    assert ends == [35, 70] and model.optimizer.iterations == 70
