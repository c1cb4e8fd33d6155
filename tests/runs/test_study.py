import json
import shutil

import psutil
import pytest

import tf_dt
from tests.processes import assert_ends, running, wait_for
from tests.runs.corridor import ENV, MLP, SMALL, write_logs
from tests.runs.reading import Page, rows
from tf_dt import InputError
from tf_dt.cli.arguments import grid_from
from tf_dt.runs.studies.grid import expand


def test_a_grid_gives_every_combination_a_folder():
    grid = grid_from(["model.hidden=[8],[8, 8]", "optimizer.name=sgd, lamb"])
    configurations = expand(["dt", "own/big.toml"], 2, grid, {"model": {"width": 4}})
    assert len(configurations) == 8
    assert configurations[-1][1] == (
        "big,model.hidden=8_8,optimizer.name=lamb/seed=1",
        "own/big.toml",
        {"model": {"width": 4, "hidden": [8, 8]}, "optimizer": {"name": "lamb"}, "seed": 1},
    )
    ((first,), (second,)) = expand(["dt"], [7], {"data.sources": ["a/x.npz", "../x.npz"]}, {})
    assert first.name != second.name and second.settings["data"] == {"sources": ["../x.npz"]}
    assert second.name.startswith("x.npz-") and second.name.endswith("/dt/seed=7")


@pytest.mark.parametrize(
    ("methods", "grid", "settings", "message"),
    [
        (["dt", "dt"], {}, {}, "share the folder dt"),
        (["dt"], {"seed": [1, 2]}, {}, "--seeds"),
        (["dt"], {"model.width": [8]}, {"model": {"width": 4}}, "sets it too"),
        (["dt"], {"model.width": 8}, {}, "needs a list"),
        (["dt"], dict.fromkeys("abcdefghi", range(100)), {}, "at most 10,000 runs"),
        (["dtt"], {}, {}, "Unknown preset"),
    ],
)
def test_a_study_that_cannot_be_is_refused(tmp_path, methods, grid, settings, message):
    with pytest.raises(InputError, match=message):
        tf_dt.study(methods, tmp_path / "study", grid=grid, **settings)
    assert not (tmp_path / "study").exists()


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    (tmp_path / "report").mkdir()
    with pytest.raises(InputError, match="is not a study"):
        tf_dt.study("dt", tmp_path)


@pytest.mark.slow
def test_a_failure_spares_the_others_and_nothing_is_done_twice_or_mixed(tmp_path, monkeypatch):
    def study(rates, **model):
        return tf_dt.study(
            MLP,
            tmp_path / "study",
            seeds=1,
            grid={"optimizer.learning_rate": rates},
            workers=1,
            model=SMALL | model,
            data={"sources": [str(tmp_path / "logs.npz")]},
            training={"steps": 4, "batch_size": 4, "evaluate_every": 0},
            evaluation={"environments": [ENV], "episodes": 2},
        )

    monkeypatch.setattr("tf_dt.runs.reports.figures.learning_curves", lambda *_: [])
    monkeypatch.setattr("tf_dt.runs.reports.records.Record.gif", lambda _: None)
    write_logs(tmp_path / "logs.npz")
    with pytest.raises(InputError, match=r"1 of 2 runs failed.\n.*1e\+30/seed=0: The loss is"):
        study([1e30, 0.01])
    run = tmp_path / f"study/{MLP},optimizer.learning_rate=0.01/seed=0"
    scores = (run / "scores.json").read_text()

    monkeypatch.setattr("tf_dt.runs.studies.workers.train", lambda *_, **__: pytest.fail("Again"))
    shutil.rmtree(run / "evaluations")
    (run / "scores.json").unlink()
    assert "Corridor-v0" in Page(study([0.01])).text
    assert (run / "scores.json").read_text() == scores
    with pytest.raises(InputError, match=r"model\.width was 8 and is now 4"):
        study([0.01], width=4)


@pytest.mark.release
def test_three_methods_by_three_seeds_survive_a_kill(tmp_path):
    logs, out = write_logs(tmp_path / "logs.npz"), tmp_path / "study"
    command = [
        *("tf_dt", "study", "dt", "bc", "cql", "--data", tmp_path / "logs.npz", "--env", ENV),
        *("--seeds", 3, "--steps", 300, "--workers", 2, "--out", out, "--set", "model.width=16"),
        *("--set", "training.checkpoint_every=100", "--set", "data.validation_fraction=0.2"),
    ]
    with running(tmp_path / "log", *command) as first:
        wait_for(lambda: (out / "cql/seed=0/checkpoints/0000000100.npz").exists(), first, 1500)
        workers = psutil.Process(first.pid).children(recursive=True)
    left = psutil.wait_procs(workers, timeout=30)[1]
    assert [x for x in left if x.status() != psutil.STATUS_ZOMBIE] == []
    finished = {path: path.stat().st_mtime for path in out.glob("*/*/policy/saved_model.pb")}
    assert 0 < len(finished) < 9

    with running(tmp_path / "log", *command) as second:
        assert_ends(second, seconds=2400)
    assert all(path.stat().st_mtime == time for path, time in finished.items())
    assert "Resuming from step" in (out / "logs/cql/seed=0.log").read_text()
    scores = rows(out / "report/scores.csv")
    assert [(x["preset"], x["seed"]) for x in scores] == [
        (preset, seed) for preset in ("bc", "cql", "dt") for seed in "012"
    ]
    assert {float(x["logs"]) for x in scores} == {logs}
    configs = [json.loads(path.read_text()) for path in out.glob("dt/*/config.json")]
    assert len({config["data_fingerprint"] for config in configs}) == 1
    assert "data:image/gif" in (out / "report/index.html").read_text()
