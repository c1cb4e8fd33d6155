import contextlib
import dataclasses
import json
import random
import signal
import sys

import filelock
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_dt
from tests.builders import TINY, random_episodes
from tf_dt import InputError
from tf_dt.runs import lock
from tf_dt.runs.folder import Run
from tf_dt.training.periodic import Progress


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for kind in ("atari", "continuous"):
        tf_dt.write_rlds(random_episodes(kind), folder / kind)
    return folder


def train(data, out, **settings):
    training = {"steps": 12, "batch_size": 4, "checkpoint_every": 5}
    return tf_dt.train(
        "dt",
        out,
        **{
            "data": {"sources": [str(data / "continuous")]},
            "model": TINY | {"layers": 1},
            "training": training,
        }
        | settings,
    )


@pytest.fixture(scope="module")
def finished(data):
    return data / "run", train(data, data / "run")


@pytest.mark.slow
def test_a_run_holds_its_files_and_shows_everything_in_tensorboard(data, tmp_path):
    tf_dt.train(
        "multi_game_dt_small",
        tmp_path,
        data={"sources": [str(data / "atari")], "validation_fraction": 0.3},
        model=TINY | {"grid": 3, "channels": (4, 4, 4)},
        training={"steps": 4, "batch_size": 2, "validation_batches": 2},
    )
    Run.at(tmp_path).evaluate(episodes=2, max_steps=5)
    names = {path.name for path in tmp_path.glob("[!.]*")}
    assert names == {
        "config.json",
        "model.keras",
        "policy",
        "checkpoints",
        "tensorboard",
        "scores.json",
        "evaluations",
        "logs.json",
    }
    assert (
        len(json.loads((tmp_path / "scores.json").read_text())["games"]["Breakout"]["returns"]) == 2
    )
    assert set(EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["tensors"]) >= {
        "train/loss", "train/action_accuracy", "train/returns_clamped", "validation/action_loss",
        "throughput/windows_per_second", "score/Breakout", "windows/observation", "attention",
    }  # fmt: skip


@pytest.mark.slow
def test_scores_are_logged_during_a_plain_fit(data, tmp_path):
    episodes = tf_dt.load_episodes(random_episodes("discrete"))
    model = tf_dt.from_preset("dt", episodes, **TINY)
    model.compile("adam")
    scores = tf_dt.LogScores(tmp_path, "CartPole-v1", every=4, episodes=1)
    model.fit(
        episodes.windows(model.window_spec, 2),
        epochs=3,
        steps_per_epoch=3,
        callbacks=[scores],
        verbose=0,
    )
    assert [
        e.step for e in EventAccumulator(str(tmp_path)).Reload().Tensors("score/CartPole-v1")
    ] == [4, 8, 9]


def test_an_interrupted_run_resumes_to_the_same_weights(data, finished, tmp_path, monkeypatch):
    def interrupt(self, logs):
        if self.step == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "fire", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        train(data, tmp_path, seed=1)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        train(data, tmp_path)
    assert_same_weights(train(data, tmp_path), finished[1])


def test_nothing_of_the_users_is_overwritten(data, finished):
    with pytest.raises(InputError, match="holds a finished run"):
        train(data, finished[0])
    with pytest.raises(InputError, match="exists and is not a run"):
        train(data, data / "atari")


@pytest.mark.slow
def test_a_run_starts_from_anothers_weights_on_other_data(finished, tmp_path):
    data, tmp_path = tmp_path, tmp_path / "run"
    episodes = random_episodes("continuous", [3, 40])
    in_reach = [dataclasses.replace(episode, action=episode.action / 2) for episode in episodes]
    tf_dt.write_rlds(in_reach, data / "continuous")
    model = train(data, tmp_path, init=str(finished[0]), seed=5, optimizer={"learning_rate": 1e-9})
    assert model.config.return_scale == finished[1].config.return_scale
    for new, old in zip(model.get_weights(), finished[1].get_weights(), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-6)


def test_a_diverging_run_stops_with_a_message(data, tmp_path):
    with pytest.raises(InputError, match="The loss is nan at step"):
        train(data, tmp_path, optimizer={"learning_rate": 1e30})
    assert not (tmp_path / "policy").exists()


def stop_at(step, monkeypatch, action):
    monkeypatch.setattr(Progress, "fire", lambda self, logs: self.step == step and action())


def assert_same_weights(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_ctrl_c_saves_and_a_damaged_checkpoint_falls_back(
    data, finished, tmp_path, monkeypatch, caplog
):
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch, pytest.raises(tf_dt.Stopped, match="at step 7"):
        stop_at(7, patch, ctrl_c)
        train(data, tmp_path)
    assert signal.getsignal(signal.SIGINT) is handler
    older, newer = sorted(tmp_path.glob("checkpoints/*"))
    sound, flipped = older.read_bytes(), bytearray(newer.read_bytes())
    flipped[len(flipped) // 2 : len(flipped) // 2 + 400] = bytes(400)
    newer.write_bytes(flipped)
    older.write_bytes(sound[:100])
    with pytest.raises(InputError, match="no sound checkpoint is left"):
        train(data, tmp_path)
    older.write_bytes(sound)
    assert_same_weights(train(data, tmp_path), finished[1])
    assert "0000000007.npz is damaged" in caplog.text


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint(data, tmp_path, monkeypatch, full_disk):
    with pytest.raises(InputError, match="intact"), contextlib.ExitStack() as stack:
        stop_at(7, monkeypatch, lambda: stack.enter_context(full_disk(1000)))
        train(data, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["0000000005.npz"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"augment": {"pad": 2}}, "augment would do nothing"),
        ({"from_scratch": True}, "from_scratch would do nothing"),
        ({"optimizer": {"name": "sgd", "beta_2": 0.5}}, "beta_2 would do nothing"),
        ({"training": {"evaluation_episodes": 3}}, "evaluation_episodes would do nothing"),
        ({"training": {"batch_size": 2**20}, "model": {"context": 1000}}, "One step would take"),
    ],
)
def test_a_run_that_is_refused_leaves_no_folder(data, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(data, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_it_says_where_it_runs_and_what_is_odd_and_leaves_the_process_alone(
    tmp_path, monkeypatch, caplog
):
    arrays = {
        key: np.ones(8) for key in ("observations", "actions", "rewards", "terminals", "cost")
    }
    np.savez(tmp_path / "continuous", **arrays)
    monkeypatch.setattr("tf_dt.runs.folder.Run.claim", lambda *_: sys.exit())
    states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    with caplog.at_level("INFO"), pytest.raises(SystemExit):
        tf_dt.train("bc", tmp_path / "run", data={"sources": [f"{tmp_path}/continuous.npz"]})
    assert all(
        text in caplog.text for text in ("the CPU, in float32", "not used: cost", "duplicate")
    )
    assert states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_a_checkpoint_names_its_arrays(finished):
    names = set(np.load(finished[0] / "checkpoints/0000000012.npz"))
    weight = "transformer/blocks/0/query/kernel"
    assert {f"model/{weight}", f"optimizer/{weight}/momentum", "optimizer/iteration"} <= names


@pytest.mark.release
def test_a_target_network_and_its_noise_resume_in_a_bucket(data, tmp_path, monkeypatch):
    """Only TensorFlow's file API understands `file://`, as only it understands `gs://`."""

    def cql(out):
        source = {"sources": [str(data / "continuous")], "validation_fraction": 0.4}
        training = {"steps": 12, "batch_size": 4, "log_every": 2, "checkpoint_every": 4}
        model = {"width": 8, "hidden": (), "action_samples": 2, "target_rate": 0.3}
        return tf_dt.train("cql", out, data=source, training=training, model=model)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lock, "SETTLING_SECONDS", 0.01)
    bucket = f"file://{tmp_path}/bucket/run"
    with monkeypatch.context() as patch, pytest.raises(tf_dt.Stopped):
        stop_at(6, patch, ctrl_c)
        cql(bucket)
    assert_same_weights(cql(bucket), unbroken := cql("local"))
    assert_same_weights(Run.at(bucket).load_model(), unbroken)
    assert tf_dt.load_policy(bucket).card.data == unbroken.data
    assert {path.name for path in tmp_path.iterdir()} == {"bucket", "local"}


def test_a_buckets_lease_refuses_a_second_process_but_not_a_successor(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(lock, "SETTLING_SECONDS", 0.01)
    bucket = f"file://{tmp_path}"
    with lock.locked(bucket), pytest.raises(InputError, match="Another"), lock.locked(bucket):
        pass
    (tmp_path / ".lock").write_text("left by a process that was killed")
    with lock.locked(bucket):
        assert "killed" not in (tmp_path / ".lock").read_text()
