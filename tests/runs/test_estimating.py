"""Estimates of real policies: at the end of training, from the command line, and in reports."""

import json
import logging

import numpy as np
import pytest
from typer.testing import CliRunner

import tf_dt
from tests.builders import tiny_model
from tf_dt import cli
from tf_dt.data.source import Episode
from tf_dt.runs import estimating
from tf_dt.runs.stored_estimates import read_estimates
from tf_dt.spaces import ActionSpec, Part
from tf_dt.specs import Task

MODEL = {"width": 8, "layers": 1, "context": 2}


def table(path, stores=24, seed=0):
    """Ordering `much` earns 1. The columns have names that only `columns` explains."""
    random = np.random.default_rng(seed)
    rows = [
        f"{store},{day},{random.random():.3f},{random.choice(['rain', 'sun'])},{order},"
        f"{int(order == 'much')}"
        for store in range(stores)
        for day, order in enumerate(random.choice(["little", "much"], 4))
    ]
    path.write_text("\n".join(["shop,when,stock,sky,order,profit", *rows]))
    return str(path)


def train(folder, **training):
    columns = {"episode": "shop", "time": "when", "action": "order", "reward": "profit"}
    columns["observation"] = ["stock", "sky"]
    data = {
        "sources": [table(folder / "logs.csv")],
        "columns": columns,
        "validation_fraction": 0.25,
    }
    training = {"steps": 2, "batch_size": 2, "checkpoint_every": 1} | training
    tf_dt.train("dt", folder / "run", data=data, model=MODEL, training=training)
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("estimated"))


def test_training_ends_with_an_estimate_that_reports_show(run, tmp_path):
    stored, plot = read_estimates(str(run))[0]
    (policy,) = stored.policies
    assert stored.episodes == 24 and 0 <= policy.mean <= 4 and plot.startswith(b"\x89PNG")
    assert (policy.action_errors.held_out, policy.action_errors.steps) == (True, 6 * 3)
    page = tf_dt.report(run, tmp_path / "report", gifs=False).read_text()
    assert "Estimates from the logs" in page and policy.name in page
    assert str(run.parent) not in page


@pytest.mark.slow
def test_one_command_compares_checkpoints_targets_and_saved_models(run, tmp_path):
    names, before = [f"{run}@1", f"{run}/policy"], len(read_estimates(str(run)))
    new = table(tmp_path / "new.csv", stores=6, seed=1)
    options = ["--target-return", "1", "3", "--plot", f"{tmp_path}/a.png"]
    arguments = ["estimate", *names, "--data", new, "--json", *options]
    printed = json.loads(CliRunner().invoke(cli.app, arguments, catch_exceptions=False).stdout)
    rows = printed["policies"]
    assert [x["name"] for x in rows] == [f"{x}, target {t}" for x in names for t in (1, 3)]
    assert printed["logs"] == (tmp_path / "new.csv").read_text().count("much") / 6
    assert all(x["interval"][0] <= x["return"] <= x["interval"][1] for x in rows)
    assert [x["action_errors"]["held_out"] for x in rows] == [True, True, None, None]
    assert "It rests on only 6 episodes." in rows[0]["doubts"] and not rows[0]["trusted"]
    assert (tmp_path / "a.png").exists()
    (added, _), *_ = read_estimates(str(run))[before:]
    assert [x.name for x in added.policies] == [f"checkpoint 1, target {t}" for t in (1, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("wanted", [True, False])
def test_a_failed_or_unwanted_estimate_leaves_a_finished_run(wanted, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(estimating, "Estimator", lambda *_: 1 / 0)
    monkeypatch.setattr(logging.getLogger("tf_dt"), "propagate", True)
    run = train(tmp_path, estimate=wanted)
    assert ("its estimate failed" in caplog.text) == wanted
    assert (run / "model.keras").exists() and not read_estimates(str(run))


def test_a_stored_estimate_of_a_later_release_or_with_damage_is_refused(tmp_path):
    (tmp_path / "estimates").mkdir()
    for text, message in [('{"format_version": 99}', "Upgrade tf_dt"), ('{"for', "is damaged")]:
        (tmp_path / "estimates/a.json").write_text(text)
        with pytest.raises(tf_dt.InputError, match=message):
            read_estimates(str(tmp_path))


@pytest.mark.slow
def test_frames_in_a_dict_are_estimated_with_a_doubt():
    model, episodes = tiny_model("dict")
    (policy,) = tf_dt.estimate(model, episodes).policies
    assert np.isfinite(policy.mean) and any("12×12" in doubt for doubt in policy.doubts)
    assert [x.name for x in policy.action_errors.dimensions] == ["action[0]", "action[1]"]


@pytest.mark.slow
def test_masks_instructions_and_mixed_actions_hold():
    """The mask leaves one gear, so even an untrained policy has the logged one."""
    random, action = (
        np.random.default_rng(0),
        ActionSpec.of(Part.labelled("gear", ("high", "low")), Part.number("push")),
    )

    def one(text):
        gear = random.integers(2, size=4)
        seen = {
            "action_mask": np.eye(2, dtype=np.float32)[gear],
            "instruction": np.array([text] * 4),
        }
        taken = np.float32(np.column_stack([gear, random.random(4)]))
        return Episode(seen, taken, np.ones(4, np.float32), True, Task("a", action=action))

    episodes = tf_dt.load_episodes([one(text) for text in ["go left", "go right"] * 3])
    (policy,) = tf_dt.estimate(tf_dt.from_preset("bc", episodes, **MODEL), episodes).policies
    gear, push = policy.action_errors.dimensions
    assert (gear.name, gear.error, push.name) == ("action/gear", 0, "action/push")
    assert gear.repeating > 0 and policy.mean == pytest.approx(4, abs=0.4)
