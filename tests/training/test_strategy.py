import json
import os
from unittest import mock

import pytest
import tensorflow as tf

import tf_dt
from tests.builders import tiny_preset
from tf_dt import InputError
from tf_dt.runtime import hardware
from tf_dt.training import strategy


@pytest.fixture
def fake_tpu(monkeypatch):
    """Stands in for all that would talk to a TPU, and records the calls."""
    calls = mock.Mock()
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", calls.strategy)
    yield calls
    strategy._tpu.cache_clear()


def test_a_tpu_is_set_up_once_and_only_when_asked_for(fake_tpu):
    assert tf_dt.get_strategy() is tf.distribute.get_strategy() and not fake_tpu.mock_calls
    assert tf_dt.get_strategy("tpu") is tf_dt.get_strategy("tpu") is fake_tpu.strategy.return_value
    resolver, call = fake_tpu.resolver.return_value, mock.call
    assert fake_tpu.mock_calls == [
        call.resolver(tpu="local"),
        call.connect(resolver, make_master_device_default=False),
        call.initialize(resolver),
        call.strategy(resolver),
    ]


def test_a_missing_tpu_is_an_error(fake_tpu):
    fake_tpu.initialize.side_effect = tf.errors.NotFoundError(None, None, "no TPU system")
    with pytest.raises(InputError, match=r"finds no TPU.*no TPU system"):
        tf_dt.get_strategy("tpu")


def test_a_tpu_gets_bfloat16_and_many_steps_in_an_execution(monkeypatch):
    monkeypatch.setattr(hardware, "on_tpu_strategy", lambda: True)
    model, _ = tiny_preset("dt", "discrete", precision="auto")
    model.compile("adam")
    assert (model.compute_dtype, model.steps_per_execution) == ("bfloat16", 50)


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="There is a GPU.")
@pytest.mark.parametrize(
    ("kind", "cluster", "message"),
    [
        ("gpu", "", "needs a GPU"),
        ("mirrored", "", "needs a GPU"),
        ("multi_worker", "", "needs a cluster"),
        ("auto", "{'cluster': 1}", "TF_CONFIG is not"),
        ("mirored", "", "Did you mean 'mirrored'"),
    ],
)
def test_devices_that_are_not_there_are_an_error(kind, cluster, message, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", cluster)
    with pytest.raises(InputError, match=message):
        tf_dt.get_strategy(kind)


def test_a_pod_is_resolved_by_its_name_once_a_port_may_open(fake_tpu):
    with pytest.raises(InputError, match="--open-port"):
        tf_dt.get_strategy(tpu="my-pod")
    with pytest.raises(InputError, match="'mirrored' would not use it"):
        tf_dt.get_strategy("mirrored", tpu="my-pod", open_port=True)
    assert not fake_tpu.mock_calls
    assert tf_dt.get_strategy(tpu="my-pod", open_port=True) is fake_tpu.strategy.return_value
    fake_tpu.resolver.assert_called_once_with(tpu="my-pod")


@pytest.mark.parametrize("kind", ["auto", "multi_worker"])
def test_a_cluster_opens_no_port_unasked(kind, monkeypatch):
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster}))
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", started := mock.Mock())
    with pytest.raises(InputError, match=r"no authentication.*--open-port"):
        tf_dt.get_strategy(kind)
    assert not started.called


def test_a_gpu_is_named_and_its_memory_is_shared(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    assert strategy.describe_devices(tf_dt.get_strategy()) == "the CPU"
    calls, environment = mock.Mock(), dict(os.environ)
    calls.get_device_details.return_value = {"device_name": "Tesla T4"}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["gpu"])
    monkeypatch.setattr(tf.config, "experimental", calls)
    assert strategy.describe_devices(tf_dt.get_strategy()) == "1 GPU (Tesla T4)"
    calls.set_memory_growth.assert_called_once_with("gpu", True)
    assert os.environ == environment
