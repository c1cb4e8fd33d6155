"""Scores and validation during a run, the checkpoints that it keeps, and continuing it."""

import json
import signal
import sys
import tomllib

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from typer.testing import CliRunner

import tf_dt
from tests.runs.corridor import ENV, MLP, SMALL, write_logs
from tf_dt import InputError, cli
from tf_dt.policies.checkpoint_file import step_of
from tf_dt.policies.model_file import load_model
from tf_dt.runs.curves import read_curves
from tf_dt.runs.folder import Run
from tf_dt.runs.logged_returns import read_logged_returns
from tf_dt.runs.plan import make_plan
from tf_dt.settings import merge
from tf_dt.training.periodic import Periodic, Progress
from tf_dt.training.summaries import LogScores


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    write_logs(path := tmp_path_factory.mktemp("data") / "logs.npz")
    return {
        "data": {"sources": [str(path)], "validation_fraction": 0.2},
        "model": SMALL,
        "optimizer": {"learning_rate": 0.03, "warmup_steps": 0, "final_rate": 1.0},
        "training": {"steps": 20, "batch_size": 8, "checkpoint_every": 5, "validation_batches": 1},
    }


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    own = {"training": {"keep_all": True, "keep_best": "validation"}}
    own["evaluation"] = {"environments": [ENV], "episodes": 3}
    tf_dt.train(MLP, out := tmp_path_factory.mktemp("run"), **merge(settings, own))
    return out


def invoke(*arguments):
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def same_weights(model, other):
    return all(map(np.array_equal, model.get_weights(), other.get_weights()))


def test_a_named_environment_scores_the_run_and_is_its_policys_default(run, tmp_path):
    curves = read_curves(str(run / "tensorboard"))
    assert list(curves["score/Corridor-v0"]) == list(range(2, 21, 2))
    assert list(curves["validation/loss"]) == list(range(1, 21))
    stored = json.loads((run / "scores.json").read_text())["games"]["Corridor-v0"]
    again = tf_dt.evaluate(tf_dt.load_policy(run / "policy"), episodes=3).games["Corridor-v0"]
    assert again.returns == stored["returns"]
    assert "tests.runs" not in (run / "config.json").read_text()
    mean = read_logged_returns(str(run)).mean_in("Corridor-v0", "Corridor")
    assert mean == pytest.approx(write_logs(tmp_path / "logs"))


def test_tensorboard_has_the_settings(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    (content,) = events.PluginTagToContent("hparams").values()
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert values["preset"].string_value == MLP and values["model.width"].number_value == 8


def test_every_checkpoint_is_kept_and_the_best_but_the_model_is_the_last(run):
    assert [x.stem.lstrip("0") for x in sorted(run.glob("checkpoints/*"))] == [
        *("5", "10", "15", "20", "best")
    ]
    loss = read_curves(str(run / "tensorboard"))["validation/loss"]
    assert step_of(str(run / "checkpoints/best.npz")) == min(loss, key=loss.get)
    assert same_weights(load_model(run), load_model(f"{run}@20"))
    assert not same_weights(load_model(run), load_model(f"{run}@5"))


@pytest.mark.slow
def test_the_best_score_outlasts_a_stop_and_has_seeds_of_its_own(settings, tmp_path, monkeypatch):
    merits, seeds = {5: 1.0, 10: 3.0, 15: 2.0, 20: 0.0}, set()

    def write(self, logs):
        self.merit = merits[self.step]
        seeds.add(self.options["seed"])

    monkeypatch.setattr(LogScores, "write", write)
    monkeypatch.setattr(LogScores, "on_train_begin", Periodic.on_train_begin)
    own = {"training": {"keep_best": "score", "evaluate_every": 5, "validation_batches": 10}}
    own = merge(
        settings, own, {"evaluation": {"environments": [ENV]}, "data": {"validation_fraction": 0}}
    )
    with monkeypatch.context() as patch, pytest.raises(tf_dt.Stopped):
        patch.setattr(Progress, "fire", lambda x, _: x.step == 12 and signal.raise_signal(2))
        tf_dt.train(MLP, tmp_path, **own)
    del own["optimizer"]  # As if a later release's preset had other values.
    monkeypatch.setattr(Run, "finish", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        tf_dt.train(MLP, tmp_path, **own)
    assert Run.at(tmp_path).read_config()["optimizer"]["learning_rate"] == 0.03
    assert step_of(str(tmp_path / "checkpoints/best.npz")) == 10 and min(seeds) > 10_000


@pytest.mark.slow
def test_a_continued_run_ends_as_an_unbroken_one_and_has_its_whole_curves(run, tmp_path):
    more = ["--set", "training.evaluate_every=0"]
    invoke("train", "--continue", f"{run}@10", "--steps", 20, "--out", tmp_path, *more)
    assert same_weights(load_model(tmp_path), load_model(run))
    ours, theirs = (read_curves(str(x / "tensorboard")) for x in (tmp_path, run))
    assert ours["validation/loss"] == theirs["validation/loss"]


@pytest.mark.slow
def test_an_earlier_releases_run_continues_at_another_learning_rate(
    stored_run, stored_release, tmp_path, monkeypatch
):
    monkeypatch.setattr(Run, "finish", lambda *_: None)
    data = {"sources": [str(stored_release / "data/cartpole")]}
    longer = {"training": {"steps": 8}, "optimizer": {"learning_rate": 1e-12}, "data": data}
    model = tf_dt.train(None, tmp_path / "longer", continues=(run := stored_run()), **longer)
    assert int(model.optimizer.iterations) == 8
    for new, old in zip(model.trainable_weights, load_model(run).trainable_weights, strict=True):
        np.testing.assert_allclose(new, old, atol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "has taken 20 steps"),
        ("dt --steps 30", "Leave out dt"),
        ("--steps 30 --set model.width=16", "has model.width = 8"),
        ("--steps 30 --data OTHER", "not the episodes"),
    ],
)
def test_what_a_continued_run_cannot_change_is_refused(run, tmp_path, arguments, message):
    write_logs(other := tmp_path / "other.npz", episodes=20)
    arguments = arguments.replace("OTHER", str(other)).split()
    with pytest.raises(InputError, match=message):
        invoke("train", *arguments, "--continue", run, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evaluation": {"environments": ["CartPole-v1"]}}, "CartPole has observations"),
        ({"evaluation": {"episodes": 3}}, "names no environment"),
        ({"training": {"keep_best": "score"}}, "names no environment"),
        ({"training": {"log_every": 4, "validate_every": 6}}, "multiple of log_every"),
        ({"data": {"validation_fraction": 0}, "training": {"keep_best": "validation"}}, "held-out"),
    ],
)
def test_a_measure_that_cannot_be_taken_is_refused_at_once(settings, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        tf_dt.train(MLP, tmp_path / "run", **merge(settings, changes))
    assert not (tmp_path / "run").exists()


def test_the_data_and_its_target_follow_the_datas_seed_and_not_the_training_seed(settings):
    def chosen(seed, data_seed):
        own = {"seed": seed, "data": {"seed": data_seed, "uniform_fraction": 0.5}}
        plan = make_plan(merge({"preset": MLP}, settings, own), "test")
        return plan.episodes.fingerprint, plan.validation.fingerprint, plan.episodes.return_ranges()

    assert chosen(0, 0) == chosen(1, 0) != chosen(0, 1)


def test_a_run_starts_from_a_checkpoints_weights(run, settings):
    plan = make_plan(merge({"preset": MLP, "init": f"{run}@5"}, settings), "test")
    assert same_weights(plan.pretrained, load_model(f"{run}@5"))


def test_a_dry_run_writes_nothing_and_prints_a_config_that_gives_itself(settings, tmp_path):
    data = settings["data"]["sources"]
    text = invoke("train", "dt", "--data", *data, "--out", tmp_path / "run", "--dry-run")
    assert "parameters" in text and "the CPU" in text and not (tmp_path / "run").exists()
    assert tomllib.loads(text)["training"]["batch_size"] > 0
    (tmp_path / "all.toml").write_text(text)
    assert invoke("train", tmp_path / "all.toml", "--dry-run") == text


def test_presets_are_listed_and_printed():
    assert {"dt", "bc", "cql"} <= {x.split()[0] for x in invoke("presets").splitlines() if x}
    printed = invoke("presets", "bc_gym")
    assert tomllib.loads(printed)["model"]["context"] == 20
    assert "On atari: model.clip_rewards=true" in printed
    with pytest.raises(InputError, match="Did you mean 'bc_gym'"):
        invoke("presets", "bc_gim")
