import json
import shutil

import pytest

import tf_dt
from tests.builders import random_episodes
from tf_dt import InputError
from tf_dt.runs.config import RunConfig
from tf_dt.runs.curves import read_curves
from tf_dt.runs.folder import Run


def files(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def remove(run, *names):
    for name in names:
        (shutil.rmtree if (run / name).is_dir() else lambda path: path.unlink())(run / name)


def config_of(run, **changes):
    settings = Run.at(run).read_config()
    del settings["format_version"], settings["data_fingerprint"]
    return RunConfig.parse(settings, changes)


@pytest.mark.parametrize("also", [[], ["model.keras"], ["scores.json"], ["config.json"]])
def test_a_trimmed_run_is_never_overwritten(stored_run, also):
    remove(run := stored_run(), "policy", "checkpoints", *also)
    before = files(run)
    with pytest.raises(InputError, match="finished run"):
        tf_dt.train("dt", run, seed=7)
    assert files(run) == before


def test_going_back_to_a_checkpoint_drops_later_curves_and_sets_results_aside(stored_run):
    remove(run := stored_run("lr[0.1] é"), "policy")
    before, loss = files(run), read_curves(str(run / "tensorboard"))["train/loss"]
    assert list(loss) == [3, 6]
    Run.at(run).rewind(6)
    assert files(run) == before

    Run.at(run).rewind(3)
    curves = read_curves(str(run / "tensorboard"))
    assert curves["train/loss"] == {3: loss[3]} and "score/CartPole-v1" not in curves
    aside = files(run / "superseded/1")
    assert {path.name for path in aside} == {"model.keras", "scores.json"}
    assert all(before[path] == aside[path] and not (run / path).exists() for path in aside)


def test_an_attempt_without_a_checkpoint_leaves_nothing_in_the_next_run(stored_run):
    remove(run := stored_run(), "policy", "checkpoints", "model.keras", "scores.json")
    (run / "experience/000001_9_steps").mkdir(parents=True)
    episodes = tf_dt.load_episodes(random_episodes("discrete"))
    with Run.at(run).claim(config_of(run, seed=7), episodes):
        Run.at(run).rewind(0)
    assert not files(run / "tensorboard") and not (run / "experience").exists()
    assert Run.at(run).read_config()["seed"] == 7


def test_a_version_1_run_resumes_only_on_its_data_and_becomes_version_2(stored_run, stored_release):
    remove(run := stored_run(), "policy")
    own = tf_dt.load_episodes(stored_release / "data/cartpole")
    other = tf_dt.load_episodes(random_episodes("discrete"))
    for version in (1, 2):
        assert json.loads((run / "config.json").read_text())["format_version"] == version
        with pytest.raises(InputError, match="not those"), Run.at(run).claim(config_of(run), other):
            pass
        with Run.at(run).claim(config_of(run, training={"log_every": version}), own):
            pass


def test_a_changed_config_is_noticed(stored_run, stored_release, caplog):
    remove(run := stored_run(), "policy")
    with Run.at(run).claim(config_of(run), tf_dt.load_episodes(stored_release / "data/cartpole")):
        text = (run / "config.json").read_text()
    assert Run.at(run).read_config()["seed"] == 0 and "damaged" not in caplog.text
    (run / "config.json").write_text(text.replace('"seed": 0', '"seed": 1'))
    assert Run.at(run).read_config()["seed"] == 1 and "edited or damaged" in caplog.text
    (run / "config.json").write_text(text.replace("{", "z", 1))
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        Run.at(run).refuse_overwriting()
