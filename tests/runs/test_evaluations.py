import json

import pytest

from tests.scores import scores_of
from tf_dt import InputError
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
