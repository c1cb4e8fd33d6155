import re
import shutil
from pathlib import PurePath

import pytest
import tensorflow as tf

import tf_dt
from tests.runs.reading import Page, edit_config, rows
from tests.scores import scores_of
from tf_dt.runs.folder import Run
from tf_dt.runs.reports import figures, records
from tf_dt.runs.reports.comparisons import results_of
from tf_dt.runs.reports.groups import group_runs
from tf_dt.runs.reports.privacy import run_names, shown_setting

AWKWARD = "=1+1 <b>$x^$ & é"


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "learning_curves", lambda *_: [])


def test_the_page_stands_alone_and_names_stay_text(stored_run, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.saved_model, "load", lambda *_: pytest.fail("Ran a run's program"))
    monkeypatch.setattr(records, "GIF_STEPS", 5)
    scored, unfinished = (stored_run(name, "feed_forward") for name in (AWKWARD, "lr[0.1]"))
    shutil.rmtree(unfinished / "policy")
    for run in (scored, unfinished):
        (run / "scores.json").unlink()
    Run.at(scored).keep(scores_of(2, games=["Breakout", "Pong"], scale="human"))
    page = Page(tf_dt.report([scored, unfinished], tmp_path / "report[1]"))

    assert {source.split(";")[0] for source in page.sources} == {"data:image/png", "data:image/gif"}
    assert AWKWARD in page.text and "b" not in page.tags
    assert "Unfinished" in page.text and "IQM" in page.text
    assert [
        (row["run"], row["environment"], row["mean"], row["high"])
        for row in rows(tmp_path / "report[1]/scores.csv")
    ] == [(f"'{AWKWARD}", name, "100.0", "100.0") for name in ("Breakout", "Pong")]
    assert "lr[0.1]" in {row["run"] for row in rows(tmp_path / "report[1]/curves.csv")}


def test_a_smoke_test_hides_no_larger_evaluation(stored_run, tmp_path, no_figures):
    run = stored_run()
    for scores in (scores_of(50), scores_of(1, 3)):
        Run.at(run).keep(scores)
    tf_dt.report(run, tmp_path / "report", gifs=False)
    found = [(x["episodes"], x["main"]) for x in rows(tmp_path / "report/scores.csv")]
    assert found == [("2", "False"), ("50", "True"), ("1", "False")]
    (result,) = results_of(group_runs(records.read_records([run])))
    assert result.means.tolist() == [100]


def test_no_folder_or_address_is_shown(stored_run, tmp_path, no_figures):
    runs = [stored_run("home/secret project/run"), stored_run("mnt/secret/baseline")]
    edit_config(runs[0], init="secret/first", data={"sources": ["secret/a.npz", "gs://secret/b"]})
    Run.at(runs[0]).keep(scores_of(9, protocol="Ant-v5, xml_file='/home/secret me/ant.xml'"))
    (runs[1] / "model.keras").write_text("damaged")
    text = Page(tf_dt.report(runs, tmp_path / "report")).text
    assert all(x in text for x in ["a.npz, b", "'ant.xml'", "model.keras is damaged", "baseline"])
    for file in (tmp_path / "report").iterdir():
        assert "secret" not in file.read_text() and tmp_path.name not in file.read_text()


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("model.vocabulary", "~/secret/words.txt", "words.txt"),
        ("model.weights_file", "secret/weights.h5", "weights.h5"),
        ("data.sources", ["C:\\secret\\a.npz", "."], ["a.npz", "."]),
        ("data.service", "secret:5050", "(an address)"),
        ("online.environments", ["ALE/Pong-v5"], ["ALE/Pong-v5"]),
    ],
)
def test_any_setting_that_is_a_path_is_cut(key, value, shown):
    assert shown_setting(key, value) == shown


def test_a_name_has_no_more_of_its_path_than_tells_it_apart():
    paths = ["/x/a/run", "/x/b/run", "/x/b/other", "/ann/c/seed", "/bob/c/seed"]
    assert run_names([*map(PurePath, paths)]) == ["a/run", "b/run", "other", "seed (1)", "seed (2)"]


def test_a_run_of_an_unknown_algorithm_shows_its_scores_and_curves(
    stored_run, tmp_path, no_figures
):
    edit_config(run := stored_run(), model={"family": "Theirs", "their_setting": 3})
    assert "their_setting" in Page(tf_dt.report(run, tmp_path / "report", gifs=False)).text
    assert rows(tmp_path / "report/scores.csv")[0]["mean"] == "12.0"
    assert "train/loss" in {row["tag"] for row in rows(tmp_path / "report/curves.csv")}


def test_a_step_that_was_logged_again_has_its_later_value(stored_run, tmp_path, no_figures, caplog):
    run = stored_run("run")
    with tf.summary.create_file_writer(str(run / "tensorboard")).as_default(3):
        tf.summary.scalar("train/loss", -7.0)
        tf.summary.flush()
    with max((run / "tensorboard").iterdir()).open("ab") as killed:
        killed.write(b"\x40\0\0")
    tf_dt.report(run, tmp_path / "report", gifs=False)
    curve = [row for row in rows(tmp_path / "report/curves.csv") if row["tag"] == "train/loss"]
    assert [row["step"] for row in curve] == ["3", "6"] and curve[0]["value"] == "-7.0"
    assert "cut off or damaged" in caplog.text


def test_runs_of_one_name_are_told_apart_and_their_differences_shown(
    stored_run, tmp_path, no_figures
):
    runs = [stored_run("a/run"), stored_run("b/run")]
    edit_config(runs[1], training={"batch_size": 4321})
    text = Page(tf_dt.report(runs, tmp_path / "report", gifs=False)).text
    assert "a/run" in text and "b/run" in text
    assert re.search(r"training.batch_size\d+4321\s", text)


def test_bad_input_is_named_and_nothing_is_written(stored_run, tmp_path):
    damaged, newer = stored_run("damaged"), stored_run("newer")
    (damaged / "scores.json").write_text('{"format_version": 1, "games": 3}')
    (newer / "scores.json").write_text('{"format_version": 99}')
    for runs, message in [
        ([], "at least one"),
        ([tmp_path / "absent"], "does not exist"),
        ([newer / "tensorboard"], "not a run"),
        ([damaged], "scores.json is damaged"),
        ([newer], "Upgrade"),
    ]:
        with pytest.raises(tf_dt.InputError, match=message):
            tf_dt.report(runs, tmp_path / "report")
        assert not (tmp_path / "report").exists()
    with pytest.raises(tf_dt.InputError, match="already exists"):
        tf_dt.report(stored_run("good"), damaged)
