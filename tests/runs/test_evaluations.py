import dataclasses
import json

import pytest
from typer.testing import CliRunner

from tests.scores import scores_of
from tf_dt import InputError, cli
from tf_dt.runs.curves import read_curves
from tf_dt.runs.evaluations import read_evaluations, store_evaluation
from tf_dt.runs.folder import Run

LARGE = scores_of(10)


def stored_means(run):
    return [scores.games["CartPole-v1"].mean for scores in read_evaluations(str(run))]


@pytest.mark.parametrize(
    ("later", "becomes_main"),
    [
        (scores_of(1, 5000), False),
        (scores_of(16, 3, protocol="at most 3 steps"), False),
        (scores_of(1, games=["Acrobot-v1"]), False),
        (scores_of(10, 20), True),
        (scores_of(10, 20, games=["Acrobot-v1"]), True),
        (scores_of(5, 500, protocol="longer episodes"), True),
    ],
)
def test_scores_json_has_the_latest_evaluation_unless_it_is_smaller(tmp_path, later, becomes_main):
    for scores in (LARGE, later):
        store_evaluation(str(tmp_path), scores)
    main = later if becomes_main else LARGE
    assert json.loads((tmp_path / "scores.json").read_text()) == main.summary
    assert [x.summary for x in read_evaluations(str(tmp_path))] == [LARGE.summary, later.summary]


def test_an_older_releases_scores_are_kept_and_tensorboard_hides_none(stored_run):
    run = stored_run("lr[0.1]")
    for scores in (LARGE, scores_of(1, 3)):
        Run.at(run).keep(scores)
    assert stored_means(run) == [12, 100, 3]
    (apart,) = run.glob("tensorboard/evaluations/*")
    assert read_curves(str(run / "tensorboard"))["score/CartPole-v1"] == {6: 100}
    assert read_curves(str(apart))["score/CartPole-v1"] == {6: 3}


@pytest.mark.parametrize("pattern", ["scores.json", "evaluations/*"])
def test_a_changed_digit_is_noticed_and_the_next_evaluation_is_still_kept(tmp_path, pattern):
    store_evaluation(str(tmp_path), LARGE)
    (file,) = tmp_path.glob(pattern)
    file.write_text(damaged := file.read_text().replace("100.0", "101.0", 1))
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        store_evaluation(str(tmp_path), scores_of(20, 7))
    assert file.read_text() == damaged
    file.unlink()
    assert stored_means(tmp_path) == [100, 7]


def test_a_full_disk_loses_no_earlier_scores(stored_run, full_disk):
    run = stored_run()
    with pytest.raises(InputError, match="Make room"), full_disk(100):
        Run.at(run).keep(LARGE)
    assert stored_means(run) == [12]


def evaluated(*arguments):
    arguments = ["evaluate", *map(str, arguments), "--episodes", "2", "--json"]
    return json.loads(CliRunner().invoke(cli.app, arguments, catch_exceptions=False).stdout)


@pytest.fixture
def stand_in(monkeypatch):
    """A policy is its name and settings, and each of its episodes earns its target, or 7."""

    def evaluate(policy, target_return, episodes, **_):
        if target_return and "bc" in policy[0].rpartition("/")[2]:
            raise InputError("It takes no target.")
        scores = scores_of(episodes, int(target_return or 7))
        return dataclasses.replace(scores, policy=scores.policy | {"inference": policy[1]})

    monkeypatch.setattr("tf_dt.policies.stored.load_policy", lambda name, **x: (name, x))
    monkeypatch.setattr("tf_dt.runs.scoring.evaluate", evaluate)


def test_a_folder_a_checkpoint_and_a_sweep_are_kept_and_none_stands_for_the_run(
    stored_run, tmp_path, stand_in
):
    before = ((run := stored_run("study/dt")) / "scores.json").read_text()
    (only,) = evaluated(f"{tmp_path}/study@last", "--set", "model.inference.kappa=0")
    assert only["name"] == f"{run}@last" and only["policy"]["inference"] == {"kappa": 0}
    assert evaluated(f"{run}@3")["policy"]["step"] == 3
    stored_run("study/bc")
    with pytest.raises(InputError, match="bc: It takes no target"):
        evaluated("--target-return", -20, 30, tmp_path / "study")
    assert stored_means(run) == [12, 7, 7, -20, 30]
    assert [x.variant for x in read_evaluations(str(run))][1:4] == [
        {"kappa": 0, "checkpoint": 6},
        {"checkpoint": 3},
        {"target_return": -20},
    ]
    assert (run / "scores.json").read_text() == before


@pytest.mark.slow
def test_a_real_checkpoint_is_evaluated_under_other_inference_settings(stored_run):
    run = stored_run()
    found = evaluated(run, f"{run}@3", "--set", "action_temperature=1000", "--max-steps", 30)
    assert [x["policy"]["inference"]["action_temperature"] for x in found] == [1000, 1000]
    assert len(read_evaluations(str(run))) == 3
