"""The tf.data service, in this process. tests/runs/test_kill.py runs its command."""

import socket
from unittest import mock

import pytest
import tensorflow as tf

import tf_dt
from tests.builders import counting_episodes
from tests.processes import free_port
from tf_dt import InputError
from tf_dt.data.pipeline import service
from tf_dt.specs import WindowSpec
from tf_dt.training import feeding


def batches(address, budget=2**30):
    episodes, alone = tf_dt.load_episodes(counting_episodes([50] * 100)), tf_dt.get_strategy()
    options = {"seed": 0, "start": 0, "memory_budget": budget, "service": address}
    return feeding.training_batches(episodes, WindowSpec(2), 8, None, alone, **options)


@pytest.mark.parametrize("budget", [2**30, 50_000], ids=["in_memory", "streamed"])
def test_no_two_input_workers_or_runs_draw_the_same_batch(budget):
    tf.random.set_seed(0)  # As `train` does. The workers must differ all the same.
    port = free_port()
    with service.running(port, workers=2, open_port=True):
        windows = [batches(f"127.0.0.1:{port}", budget).take(200) for _ in range(2)]
        seen = [window["observation"].numpy().tobytes() for run in windows for window in run]
    assert len(set(seen)) == len(seen) == 400


def test_no_port_opens_unasked(monkeypatch):
    for server in ("DispatchServer", "WorkerServer"):
        monkeypatch.setattr(service.service, server, pytest.fail)
    for join in (None, "127.0.0.1:1"):
        with pytest.raises(InputError, match=r"no authentication.*--open-port"):
            service.serve(join=join)


def test_a_wrong_address_or_a_taken_port_is_refused_at_once():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=r"No tf\.data service answers"):
            batches(f"127.0.0.1:{port}")
        with pytest.raises(InputError, match=r"No tf\.data service answers"):
            service.serve(join=f"127.0.0.1:{port}", open_port=True)
        with pytest.raises(InputError, match=f"Cannot serve on port {port}"):
            service.serve(port, open_port=True)


def test_data_too_large_for_a_graph_is_streamed(monkeypatch):
    reads_files = []

    def measure(address, name, windows):
        variant = tf.data.experimental.to_variant(windows())
        graph = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1)
        reads_files.append(b"TFRecordDataset" in graph.numpy())

    monkeypatch.setattr(feeding, "data_service", mock.Mock(register=measure))
    batches("127.0.0.1:1")
    monkeypatch.setattr(feeding, "MOST_IN_A_GRAPH", 1000)
    batches("127.0.0.1:1")
    assert reads_files == [False, True]
