"""Real processes and real signals. However a run is stopped, it ends as an unbroken one does."""

import contextlib
import signal
import time

import numpy as np
import pytest

import tf_dt
from tests.processes import (
    assert_all_end,
    assert_ends,
    free_port,
    running,
    wait_for,
    worker_environments,
)
from tf_dt.data.pipeline import service
from tf_dt.runs.folder import Run

CONFIG = """
preset = "dt"
data = { sources = ["data.npz"], memory_budget = "100kB", validation_fraction = 0.1 }
model = { width = 8, layers = 1, context = 3, precision = "float32" }

[training]
steps = 600
batch_size = 8
checkpoint_every = 10
validation_batches = 1
estimate = false
"""
IN_MEMORY = ["--set", "data.memory_budget=1GB", "--set", "optimizer.name=sgd"]
QUICKLY = ["--set", "optimizer.learning_rate=0.01"]
JAX = {"KERAS_BACKEND": "jax"}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """A model with dropout, on data that streams. The actions follow from the observations."""
    folder, random = tmp_path_factory.mktemp("kill"), np.random.default_rng(0)
    observations = random.normal(size=(6000, 4))
    np.savez(
        folder / "data.npz",
        observations=observations,
        actions=np.tanh(observations[:, :2]),
        rewards=random.normal(size=6000),
        terminals=np.arange(6000) % 60 == 59,
    )
    (folder / "run.toml").write_text(CONFIG)
    return folder / "run.toml"


def has_a_curve(event_files):
    return any(b"train/loss" in path.read_bytes() for path in event_files if path.is_file())


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def training(config, run, *options, name="log", **environment):
    log = run.with_suffix(f".{name}")
    return running(log, "tf_dt", "train", config, "--out", run, *options, **environment)


def worker(config, run, cluster, number, *options, **environment):
    return training(
        config, run, "--open-port", *options, name=number, **cluster[number], **environment
    )


def newest(run):
    return max((int(path.stem) for path in run.glob("checkpoints/0*.npz")), default=0)


def assert_same_weights(run, other, **tolerance):
    weights = [Run.at(folder).load_model().get_weights() for folder in (run, other)]
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, **tolerance)


def assert_learned(config, run):
    assert Run.at(run).is_finished
    model = Run.at(run).load_model()
    window = next(
        iter(tf_dt.load_episodes(config.parent / "data.npz").windows(model.window_spec, 256))
    )
    valid, actions = window["valid"].numpy(), window["action"].numpy()
    errors = (model(window)["action"].numpy() - actions)[valid]
    assert np.mean(errors**2) < 0.1 * actions[valid].var()


def assert_both_stop(workers, run):
    workers[1].terminate()
    assert_all_end(workers, 128 + signal.SIGTERM)
    assert all(f"saved at step {newest(run):,}." in x.log.read_text() for x in workers)


@pytest.mark.parametrize(
    ("stops", "kills"),
    [
        pytest.param([signal.SIGINT], 5, marks=pytest.mark.slow, id="five"),
        pytest.param([signal.SIGINT, signal.SIGTERM], 20, marks=pytest.mark.release, id="twenty"),
    ],
)
def test_kills_and_polite_stops(config, tmp_path, stops, kills):
    run, random, steps = tmp_path / "run", np.random.default_rng(0), 300 * len(stops) + 30 * kills

    def start(*options):
        return training(config, run, "--steps", steps, *options)

    for number in stops:
        with start("--set", "training.checkpoint_every=1000000") as process:
            logged = set(run.glob("tensorboard/*"))
            wait_for(lambda old=logged: has_a_curve(set(run.glob("tensorboard/*")) - old), process)
            process.send_signal(number)
            assert_ends(process, 128 + number)
        assert f"saved at step {newest(run):,}." in process.log.read_text()

    def being_saved():
        return set(run.glob("checkpoints/.*.partial-*/new"))

    torn = 0
    for kill in range(kills - 2):
        with start() as process:
            wait_for(lambda last=newest(run): newest(run) > last, process)  # noqa: B008
            if kill % 2:
                time.sleep(random.uniform(0, 0.1))
            else:
                wait_for(lambda old=being_saved(): being_saved() - old, process)  # noqa: B008
        torn += bool(being_saved())
    assert torn >= kills / 7, "Too few kills landed inside a save."
    for being_written in (".model.keras.partial-*/new", ".policy.partial-*/new"):
        with start() as process:
            wait_for(lambda name=being_written: any(run.glob(name)), process)
        assert not Run.at(run).is_finished

    for folder in (run, tmp_path / "unbroken"):
        tf_dt.train(config, folder, training={"steps": steps})
    assert_same_weights(run, tmp_path / "unbroken")
    assert not list(run.glob("**/.*partial*"))


@pytest.mark.parametrize(
    "losses",
    [
        pytest.param([(0, 50)], marks=pytest.mark.release, id="the_chief"),
        pytest.param([(1, 50), (0, 120)], marks=pytest.mark.release, id="either"),
    ],
)
def test_two_workers_survive_a_loss(config, tmp_path, stack, losses):
    run, cluster = tmp_path / "run", worker_environments()

    def start(number):
        return stack.enter_context(worker(config, run, cluster, number, *IN_MEMORY, "--steps", 200))

    workers = [start(0), start(1)]
    for lost, step in losses:
        wait_for(lambda step=step: newest(run) >= step, workers[0])
        workers[lost].kill()
        workers[lost].wait()
        workers[lost] = start(lost)
    assert_all_end(workers)
    assert all("Resuming from step" in x.log.read_text() for x in workers)
    assert len(list(run.glob("checkpoints/*"))) == 2
    alone = {"training": {"steps": 200}, "data": {"memory_budget": "1GB"}}
    tf_dt.train(config, tmp_path / "alone", optimizer={"name": "sgd"}, **alone)
    assert_same_weights(run, tmp_path / "alone", atol=1e-5)


@pytest.mark.release
def test_two_streaming_workers_stop_together_and_resume_exactly(config, tmp_path, stack):
    def start(run):
        cluster = worker_environments()
        return [stack.enter_context(worker(config, run, cluster, n)) for n in range(2)]

    workers = start(run := tmp_path / "run")
    wait_for(lambda: newest(run), workers[0])
    assert_both_stop(workers, run)
    for folder in (run, tmp_path / "unbroken"):
        assert_all_end(start(folder))
    assert_same_weights(run, tmp_path / "unbroken")


@pytest.mark.release
def test_two_workers_on_a_service_outlive_an_input_worker_and_learn(config, tmp_path, stack):
    run, cluster, port = tmp_path / "run", worker_environments(), free_port()

    def serving(name, *options):
        command = "tf_dt", "data-service", "--open-port", *options
        process = stack.enter_context(running(tmp_path / name, *command))
        wait_for(lambda: "Serving" in process.log.read_text(), process)
        return process

    serving("first", "--port", port)
    doomed = serving("second", "--join", f"127.0.0.1:{port}")
    options = ["--set", f"data.service=127.0.0.1:{port}", *QUICKLY]
    workers = [stack.enter_context(worker(config, run, cluster, n, *options)) for n in range(2)]
    wait_for(lambda: newest(run) >= 100, workers[0])
    doomed.kill()
    assert newest(run) < 400
    assert_all_end(workers)
    assert_learned(config, run)


@pytest.mark.release
@pytest.mark.parametrize("served", [False, True], ids=["by_its_hosts", "by_a_service"])
def test_a_pod_streams_learns_and_exports(config, tmp_path, stack, served):
    run, hosts = tmp_path / "run", ",".join(f"127.0.0.1:{free_port()}" for _ in range(2))
    stack.enter_context(running(tmp_path / "hosts", "tests.training.pod", hosts))
    options = ["--tpu", hosts, "--open-port", "--steps", 200, *QUICKLY]
    if served:
        stack.enter_context(service.running(port := free_port(), open_port=True))
        options += ["--set", f"data.service=127.0.0.1:{port}"]
    command = "tests.training.pod", "train", config, "--out", run, *options
    assert_ends(stack.enter_context(running(tmp_path / "log", *command)))
    assert_learned(config, run)


@pytest.mark.release
def test_two_jax_processes_stop_together_and_one_finishes_their_run(config, tmp_path, stack):
    run, cluster = tmp_path / "run", worker_environments()
    options = [*IN_MEMORY, "--steps", 400]
    workers = [
        stack.enter_context(worker(config, run, cluster, n, *options, **JAX)) for n in range(2)
    ]
    wait_for(lambda: newest(run) >= 20, workers[0])
    assert_both_stop(workers, run)
    for folder in (run, tmp_path / "alone"):
        with training(config, folder, *options, **JAX) as process:
            assert_ends(process)
    assert "Resuming" in run.with_suffix(".log").read_text()
    assert_same_weights(run, tmp_path / "alone", atol=1e-5)


@pytest.mark.release
@pytest.mark.parametrize("processes", [1, 2])
def test_a_killed_run_on_jax_resumes_exactly_and_exports(config, tmp_path, stack, processes):
    def start(run):
        cluster = worker_environments() if processes > 1 else [{}]
        started = (worker(config, run, cluster, n, **JAX) for n in range(processes))
        return list(map(stack.enter_context, started))

    workers = start(run := tmp_path / "run")
    wait_for(lambda: newest(run) >= 100, workers[0])
    stack.close()
    for folder in (run, tmp_path / "unbroken"):
        assert_all_end(start(folder))
    assert Run.at(run).is_finished and "Resuming" in run.with_suffix(".0").read_text()
    assert_same_weights(run, tmp_path / "unbroken")
