import csv
import json
import shutil
from html.parser import HTMLParser

import pytest
import tensorflow as tf

import tf_dt
from tests.builders import random_episodes
from tf_dt.runs.folder import Run

AWKWARD = "=1+1 <b>$x^$ & é"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    tf_dt.write_rlds(random_episodes("atari"), folder / "data")
    tf_dt.train(
        "udrl_small",
        folder / "run",
        data={"sources": [str(folder / "data")]},
        model={"width": 8, "channels": (2, 2, 2), "head_layers": (4,), "precision": "float32"},
        training={"steps": 4, "batch_size": 2, "log_every": 2},
    )
    Run.at(folder / "run").evaluate(["Breakout", "Pong"], 2, max_steps=5)
    return folder / "run"


@pytest.fixture
def copy(scored, tmp_path):
    return lambda name: shutil.copytree(scored, tmp_path / name)


def test_the_page_stands_alone_and_names_stay_text(scored, copy, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.saved_model, "load", lambda *_: pytest.fail("Ran a run's program"))
    unfinished = copy("unfinished")
    shutil.rmtree(unfinished / "policy")
    (unfinished / "scores.json").unlink()
    page = Page(tf_dt.report([copy(AWKWARD), unfinished], tmp_path / "report"))

    assert {source.split(";")[0] for source in page.sources} == {"data:image/png", "data:image/gif"}
    assert AWKWARD in page.text and "b" not in page.tags
    assert "Unfinished" in page.text and "IQM" in page.text
    assert str(scored.parent) not in page.text

    stored = json.loads((scored / "scores.json").read_text())["games"]
    assert [
        (row["run"], row["environment"], float(row["mean"]), float(row["high"]))
        for row in rows(tmp_path / "report/scores.csv")
    ] == [(f"'{AWKWARD}", name, x["mean"], x["interval"][1]) for name, x in stored.items()]


def test_a_step_that_was_logged_again_has_its_later_value(copy, tmp_path):
    run = copy("run")
    with tf.summary.create_file_writer(str(run / "tensorboard")).as_default(2):
        tf.summary.scalar("train/loss", -7.0)
        tf.summary.flush()
    with max((run / "tensorboard").iterdir()).open("ab") as killed:
        killed.write(b"\x40\0\0")
    tf_dt.report(run, tmp_path / "report", gifs=False)
    curve = [row for row in rows(tmp_path / "report/curves.csv") if row["tag"] == "train/loss"]
    assert [row["step"] for row in curve] == ["2", "4"] and curve[0]["value"] == "-7.0"


def test_runs_of_one_name_are_told_apart_and_their_differences_shown(copy, tmp_path):
    runs = [copy("a/run"), copy("b/run")]
    config = json.loads((runs[1] / "config.json").read_text())
    (runs[1] / "config.json").write_text(json.dumps(config | {"seed": 4321}))
    text = Page(tf_dt.report(runs, tmp_path / "report", gifs=False)).text
    assert " ".join(text.split()).count("Where they differa/runb/run seed04321") == 1


def test_bad_input_is_named_and_nothing_is_written(copy, tmp_path):
    damaged, newer = copy("damaged"), copy("newer")
    (damaged / "scores.json").write_text('{"format_version": 1, "games": 3}')
    (newer / "scores.json").write_text('{"format_version": 2}')
    for runs, message in [
        ([], "at least one"),
        ([tmp_path / "absent"], "does not exist"),
        ([tmp_path], "not a run"),
        ([damaged], "scores.json is damaged"),
        ([newer], "Upgrade"),
    ]:
        with pytest.raises(tf_dt.InputError, match=message):
            tf_dt.report(runs, tmp_path / "report")
        assert not (tmp_path / "report").exists()
    with pytest.raises(tf_dt.InputError, match="already exists"):
        tf_dt.report(copy("good"), damaged)
