"""The manual's new algorithm, as a package of its own that the command line imports."""

import csv
import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tf_dt
from tests.manual.pages import ROOT, blocks
from tests.processes import assert_ends, running, wait_for

(SOURCE,) = (code for _, code in blocks(ROOT / "docs/extending.md") if "class Awr" in code)


def test_it_is_short_and_uses_public_names_alone():
    assert len(SOURCE.splitlines()) < 100 and "from tf_dt" not in SOURCE
    assert set(re.findall(r"tf_dt\.(\w+)", SOURCE)) <= set(tf_dt.__all__)
    assert set(re.findall(r"tf_dt\.layers\.(\w+)", SOURCE)) <= set(tf_dt.layers.__all__)


@pytest.mark.slow
def test_it_trains_resumes_exports_and_is_reported(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/__init__.py").write_text(SOURCE)
    random = np.random.default_rng(0)
    seen, actions = random.normal(size=(2000, 4)), random.integers(2, size=2000)
    paid = actions == (seen[:, 2] + seen[:, 3] > 0)  # As a good CartPole policy acts
    np.savez(
        tmp_path / "logs", observations=seen, actions=actions, rewards=paid, terminals=np.ones(2000)
    )
    run, path = tmp_path / "run", f"{tmp_path}:{ROOT}"

    def command(*arguments):
        return running(
            tmp_path / "log", "tf_dt", "--import", "outside", *arguments, PYTHONPATH=path
        )

    train = "train", "awr", "--data", tmp_path / "logs.npz", "--out", run, "--steps", 3000
    train += "--set", "training.estimate=false"
    with command(*train, "--set", "training.checkpoint_every=50") as process:
        wait_for(lambda: any(run.glob("checkpoints/0*.npz")), process)
        process.send_signal(signal.SIGTERM)
        assert_ends(process, 128 + signal.SIGTERM)
    with command(*train) as process:
        assert_ends(process)
    assert "Resuming from step" in process.log.read_text()
    with command("evaluate", run, "--env", "CartPole-v1", "--episodes", 4) as process:
        assert_ends(process)
    score = json.loads((run / "scores.json").read_text())["games"]["CartPole-v1"]["mean"]
    assert score > 100  # Random play, which the logs are, scores 22.

    # Without the package, the SavedModel acts and the run is reported, but nothing imports it.
    alone = f"""
import tf_dt
tf_dt.report({str(run)!r}, {str(tmp_path / "report")!r})
tf_dt.load_policy({str(run)!r})
"""
    failure = subprocess.run(
        [sys.executable, "-c", alone], cwd=ROOT, capture_output=True, text=True
    )
    assert re.search("InputError: .*Awr.*--import", failure.stderr), failure.stderr
    with (tmp_path / "report/curves.csv").open() as curves:
        assert {"train/actor_loss", "score/CartPole-v1"} <= {
            row["tag"] for row in csv.DictReader(curves)
        }
    policy = tf.saved_model.load(run / "policy")
    state = policy.act(policy.initial_state(500, 0), seen[:500], np.zeros(500), np.ones(500, bool))
    chosen = np.mean(state["action"] == (seen[:500, 2] + seen[:500, 3] > 0))
    assert chosen == pytest.approx(np.e / (1 + np.e), abs=0.06)  # An advantage of 1 weighs e to 1.
