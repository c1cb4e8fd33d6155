"""Real processes and real signals. However a run is stopped, it ends as an unbroken one does."""

import contextlib
import signal
import time

import numpy as np
import pytest

from tests.processes import assert_ends, running, wait_for, worker_environments
from tf_dt.runs.folder import Run

pytestmark = pytest.mark.slow

STEPS = 1200
CONFIG = f"""
preset = "dt"
data = {{ sources = ["data.npz"], memory_budget = "100kB", validation_fraction = 0.1 }}
model = {{ width = 8, layers = 1, context = 3, precision = "float32" }}
training = {{ steps = {STEPS}, batch_size = 8, checkpoint_every = 10, validation_batches = 1 }}
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """A model with dropout, on data that streams."""
    folder, random = tmp_path_factory.mktemp("kill"), np.random.default_rng(0)
    np.savez(
        folder / "data.npz",
        observations=random.normal(size=(6000, 4)).cumsum(axis=0),
        actions=random.uniform(-1, 1, (6000, 2)),
        rewards=random.normal(size=6000),
        terminals=np.arange(6000) % 60 == 59,
    )
    (folder / "run.toml").write_text(CONFIG)
    return folder / "run.toml"


def training(config, run, *options, name="log", **environment):
    log = run.with_suffix(f".{name}")
    return running(log, "tf_dt", "train", config, "--out", run, *options, **environment)


def newest(run):
    return max((int(path.stem) for path in run.glob("checkpoints/0*.npz")), default=0)


def assert_same_weights(run, other, **tolerance):
    weights = [Run.at(folder).load_model().get_weights() for folder in (run, other)]
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, **tolerance)


@pytest.fixture(scope="module")
def unbroken(config):
    with training(config, config.parent / "unbroken") as process:
        assert_ends(process)
    return config.parent / "unbroken"


def test_twenty_kills_and_two_polite_stops(config, unbroken, tmp_path):
    run, random = tmp_path / "run", np.random.default_rng(0)
    for number in (signal.SIGINT, signal.SIGTERM):
        with training(config, run, "--set", "training.checkpoint_every=1000000") as process:
            logged = set(run.glob("tensorboard/*"))
            wait_for(
                lambda old=logged: any(
                    p.stat().st_size > 500 for p in set(run.glob("tensorboard/*")) - old
                ),
                process,
            )
            process.send_signal(number)
            assert_ends(process, 128 + number)
        assert f"saved at step {newest(run):,}." in process.log.read_text()

    torn = 0
    for kill in range(18):
        with training(config, run) as process:
            wait_for(lambda last=newest(run): newest(run) > last, process)  # noqa: B008
            if kill % 2:
                time.sleep(random.uniform(0, 0.1))
            else:
                stale = set(run.glob("checkpoints/.partial-*"))
                wait_for(lambda old=stale: set(run.glob("checkpoints/.partial-*")) - old, process)
        torn += any(run.glob("checkpoints/.partial-*"))
    assert torn >= 3, "Too few kills landed inside a save."
    for being_written in (".partial-model.keras", ".policy.partial-*"):
        with training(config, run) as process:
            wait_for(lambda name=being_written: any(run.glob(name)), process)
        assert not Run.at(run).is_finished

    with training(config, run) as process:
        assert_ends(process)
    assert_same_weights(run, unbroken)
    assert not list(run.glob("**/.*partial*"))


def test_two_workers_survive_the_loss_of_either(config, tmp_path):
    cluster = worker_environments()
    options = ["--steps", 300, "--set", "data.memory_budget=1GB", "--set", "optimizer.name=sgd"]
    with training(config, tmp_path / "alone", *options) as process:
        assert_ends(process)

    run = tmp_path / "run"
    with contextlib.ExitStack() as stack:

        def start(n):
            return stack.enter_context(training(config, run, *options, name=n, **cluster[n]))

        workers = [start(0), start(1)]
        for lost, step in [(1, 50), (0, 150)]:
            wait_for(lambda step=step: newest(run) >= step, workers[0])
            workers[lost].kill()
            workers[lost].wait()
            workers[lost] = start(lost)
        for worker in workers:
            assert_ends(worker)
    assert all("Resuming from step" in worker.log.read_text() for worker in workers)
    assert len(list(run.glob("checkpoints/*"))) == 2
    assert_same_weights(run, tmp_path / "alone", atol=1e-5)


def test_sigterm_to_one_streaming_worker_stops_both_at_a_checkpoint(config, tmp_path):
    run, cluster = tmp_path / "run", worker_environments()
    with (
        training(config, run, name=0, **cluster[0]) as chief,
        training(config, run, name=1, **cluster[1]) as other,
    ):
        wait_for(lambda: newest(run), chief)
        other.terminate()
        for worker in (chief, other):
            assert_ends(worker, 128 + signal.SIGTERM)
            assert f"saved at step {newest(run):,}." in worker.log.read_text()


def test_a_run_on_jax_exports_and_resumes_on_jax(config, tmp_path):
    run = tmp_path / "run"
    with training(config, run, KERAS_BACKEND="jax") as process:
        wait_for(lambda: newest(run) >= 100, process)
    for folder in (run, tmp_path / "unbroken"):
        with training(config, folder, KERAS_BACKEND="jax") as process:
            assert_ends(process)
    assert Run.at(run).is_finished and "Resuming" in run.with_suffix(".log").read_text()
    assert_same_weights(run, tmp_path / "unbroken")
