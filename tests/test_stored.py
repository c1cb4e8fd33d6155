"""What each release stored still opens, and computes what it did. `stored/make.py` adds one."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from optree import tree_map

import tf_dt
from tests.stored.make import RUNS, replay
from tf_dt.models.optimizer import named_state
from tf_dt.runs.folder import Run

ARCHIVES = Path(__file__).parent / "stored"
EARLY = ["0.1.0", "0.2.0"]  # Each has one run of `dt`, and the logits of two windows.
CASES = [
    pytest.param(path.stem, name, marks=[] if name == "q" else pytest.mark.slow)
    for path in sorted(ARCHIVES.glob("*.zip"))
    if path.stem not in EARLY
    for name in RUNS
]


def unpack(release, folder, monkeypatch):
    shutil.unpack_archive(ARCHIVES / f"{release}.zip", folder)
    monkeypatch.chdir(folder)


def assert_close(found, path):
    expected = dict(np.load(path))
    for key, values in expected.items():
        # BERT's masks are random, and another release draws others.
        if key not in ("query", "hidden_action"):
            np.testing.assert_allclose(found[key], values, atol=1e-5, rtol=1e-5, err_msg=key)


def resume(run, without):
    """Repeats the run's command, once its results and the checkpoints `without` are gone."""
    stored = Run.at(run).read_config()
    shutil.rmtree(f"{run}/policy", ignore_errors=True)
    for name in ["model.keras", *(f"checkpoints/{step:010}.npz" for step in without)]:
        Path(run, name).unlink()
    tables = {table: stored[table] for table in ("data", "training", "optimizer")}
    raw = json.loads(Path(run, "config.json").read_text())["model"]
    sizes = {key: raw[key] for key in RUNS.get(Path(run).name, [raw] * 3)[2]}
    return tf_dt.train(stored["preset"], run, model=sizes | {"precision": "float32"}, **tables)


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_run_loads_acts_and_resumes(release, name, tmp_path, monkeypatch):
    unpack(release, tmp_path, monkeypatch)
    run, window = f"runs/{name}", dict(np.load(f"expected/{name}/window.npz"))
    model = keras.models.load_model(f"{run}/model.keras")
    assert_close(model(window), f"expected/{name}/outputs.npz")

    episode = next(iter(tf_dt.load_episodes(f"data/{RUNS[name][1]}")))
    scores = json.loads(Path(run, "scores.json").read_text())["games"]
    for path in (run, f"{run}/policy"):
        policy = tf_dt.load_policy(path)
        assert_close(replay(policy, episode), f"expected/{name}/replay.npz")
        for game, again in tf_dt.evaluate(policy, episodes=2, max_steps=12).games.items():
            np.testing.assert_allclose(again.returns, scores[game]["returns"], rtol=1e-4)

    # The last checkpoint holds the same weights and optimizer state as model.keras.
    shutil.copytree(run, f"whole/{name}")
    restored = resume(f"whole/{name}", without=[])
    assert_close(restored(window), f"expected/{name}/outputs.npz")
    ours, theirs = (
        {k: x.numpy() for k, x in slots(each).items() if "/" in k} for each in (restored, model)
    )
    assert any(np.any(values) for values in ours.values())
    tree_map(np.testing.assert_array_equal, ours, theirs)

    if name in ("actor_critic", "sequence_conv"):
        assert int(resume(run, without=[6]).optimizer.iterations) == 6


def slots(model):
    state = named_state(model.optimizer, dict(enumerate(model.trainable_weights)))
    return {name: x for name, x in state.items() if len(x.shape)}


@pytest.mark.slow
@pytest.mark.parametrize("release", EARLY)
def test_an_early_run_loads_resumes_and_is_reported(release, tmp_path, monkeypatch):
    unpack(release, tmp_path, monkeypatch)
    window, expected = dict(np.load(ARCHIVES / f"{release}.npz")), np.load("action_logits.npy")
    model = keras.models.load_model("run/model.keras")
    np.testing.assert_allclose(model(window)["action_logits"], expected, atol=1e-6)
    built, exported = (
        tf_dt.evaluate(tf_dt.load_policy(path), "CartPole-v1", 2).games["CartPole-v1"].returns
        for path in ("run", "run/policy")
    )
    assert built == exported

    page = tf_dt.report("run", "report").read_text(encoding="utf-8")
    assert ("CartPole-v1" in page) == Path("run/scores.json").exists()
    np.testing.assert_allclose(resume("run", [])(window)["action_logits"], expected, atol=1e-6)
    assert int(resume("run", [6]).optimizer.iterations) == 6
