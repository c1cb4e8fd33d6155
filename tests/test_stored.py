"""What each release stored still opens. An archive holds a tiny data set and a run on it."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import tf_dt
from tests.batches import batches
from tf_dt.runs.folder import Run


@pytest.fixture(params=sorted(Path(__file__).parent.glob("stored/*.zip")), ids=lambda p: p.stem)
def release(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_computes_as_it_did(model):
    window = next(batches(tf_dt.load_episodes("data"), model.window_spec, 2))
    np.testing.assert_allclose(
        model(window)["action_logits"], np.load("action_logits.npy"), atol=1e-6
    )


def test_its_model_and_policy_load(release):
    assert_computes_as_it_did(keras.models.load_model("run/model.keras"))
    assert Run.at("run").evaluate("CartPole-v1", episodes=1).games["CartPole-v1"].mean > 0


def test_its_unfinished_run_resumes_to_the_same_end(release):
    shutil.rmtree("run/policy")
    Path("run/checkpoints/0000000006.npz").unlink()
    stored = Run.at("run").read_config()
    settings = {table: stored[table] for table in ("data", "model", "training")}
    assert_computes_as_it_did(tf_dt.train(stored["preset"], "run", **settings))


def test_it_goes_into_a_report(release):
    page = tf_dt.report("run", "report").read_text(encoding="utf-8")
    assert ("CartPole-v1" in page) == Path("run/scores.json").exists()
