"""What a report makes of several seeds, methods and tasks. The runs are made up."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from PIL import Image

import tf_dt
from tests.runs.corridor import STEPS, Corridor
from tests.runs.reading import Page, edit_config, rows
from tests.scores import scores_of
from tf_dt.runs.evaluations import store_evaluation
from tf_dt.runs.folder import Run
from tf_dt.runs.logged_returns import LoggedReturns, LoggedTask
from tf_dt.runs.reports.comparisons import comparisons_of, results_of
from tf_dt.runs.reports.groups import group_runs
from tf_dt.runs.reports.records import Record


def varied(scores, **variant):
    return dataclasses.replace(scores, policy=scores.policy | {"variant": variant})


def record(path, preset="dt", seed=0, data="a.npz", evaluations=(), **settings):
    settings |= {"preset": preset, "seed": seed, "data.sources": [data], "data_fingerprint": data}
    return Record(path, Run(path), settings, {}, list(evaluations), None)


def test_runs_are_grouped_by_all_but_their_seed_and_named_by_what_tells_them_apart():
    groups = group_runs(
        [
            record("x/1", "bc", 1, **{"training.log_every": 5, "init": "first_seed1"}),
            record("x/2", "bc", 0, init="first_seed0"),
            *(record(f"wide/seed={n}", seed=n, width=9) for n in range(2)),
            *(record(f"narrow_seed{n}", seed=n, width=1) for n in range(2)),
            *(record(f"try{n}", seed=n, width=5) for n in range(2)),
            record("copy", seed=1, width=5),
            record("elsewhere", data="b.npz"),
        ]
    )
    assert [(x.name, [each.seed for each in x.records]) for x in groups] == [
        ("bc on a.npz", [0, 1]),
        ("wide on a.npz", [0, 1]),
        ("narrow on a.npz", [0, 1]),
        ("dt,width=5 on a.npz", [0, 1]),
        ("copy on a.npz", [1]),
        ("dt on b.npz", [0]),
    ]


def test_tasks_on_one_scale_are_pooled_and_no_others_nor_other_protocols():
    def runs(preset, data, returns, **how):
        return [
            record(f"{preset}{data}{n}", preset, n, data, [scores_of(2, x, [data], **how)])
            for n, x in enumerate(returns)
        ]

    tenths = {"scale": "data", "reference_scores": (0, 10)}
    hundredths = {"scale": "data", "reference_scores": (0, 100)}
    records = [
        *runs("bc", "A", [1, 2], **tenths),
        *runs("bc", "B", [30, 40], **hundredths),
        *runs("dt", "A", [5, 6, 7], **tenths),
        *runs("dt", "B", [80, 90], **hundredths),
        *runs("dt", "C", [3, 4]),
        *runs("bc", "C", [1, 2], protocol="cut short"),
    ]
    pooled, *alone = comparisons_of(results_of(group_runs(records)))
    assert list(pooled.scores) == ["dt", "bc"]
    np.testing.assert_allclose(pooled.scores["dt"], [[0.5, 0.8], [0.6, 0.9]])
    assert pooled.improvements["bc"]["dt"] == (0, 0, 0)
    assert [{k: x.tolist() for k, x in each.scores.items()} for each in alone] == [
        {"dt": [[3], [4]]},
        {"bc": [[1], [2]]},
    ]


def test_a_folder_of_runs_gives_statistics_the_logs_return_and_a_sweep(
    stored_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "tf_dt.runs.reports.records.read_curves", lambda _: {"score/x": {1: 2, 2: 3}}
    )
    logged = LoggedReturns(fingerprint="f", tasks={"t": LoggedTask(environments=(), mean=33.5)})
    for preset, returns in {"cql": [10, 30], "c51": [20, 50]}.items():
        for seed, value in enumerate(returns):
            edit_config(run := stored_run(f"study/{preset}/seed={seed}"), preset=preset, seed=seed)
            (run / "logs.json").write_text(logged.model_dump_json())
            store_evaluation(str(run), scores_of(4, value))
            store_evaluation(str(run), varied(scores_of(4, 99), target_return=5))
            if preset == "cql":
                store_evaluation(str(run), varied(scores_of(4, 60), checkpoint="best"))
    text = Page(tf_dt.report(tmp_path / "study", tmp_path / "report", gifs=False)).text
    assert all(x in text for x in ["Performance profile", "Target returns", "33.5", "cql@best"])
    found = {
        (x["method"], x["statistic"], x["over"]): [float(x[k]) for k in ("value", "low", "high")]
        for x in rows(tmp_path / "report/statistics.csv")
    }
    assert found["c51", "iqm", ""] == [35, 20, 50] and found["cql@best", "mean", ""] == [60] * 3
    assert found["c51", "probability_of_improvement", "cql"][0] == 0.75
    main = [x for x in rows(tmp_path / "report/scores.csv") if x["main"] == "True"]
    assert [(x["preset"], x["seed"], x["mean"], x["logs"]) for x in main[:2]] == [
        ("c51", "0", "20.0", "33.5"),
        ("c51", "1", "50.0", "33.5"),
    ]


def test_an_environment_that_renders_is_filmed(tmp_path, monkeypatch):
    class Still:
        card = type("Card", (), {"settings_for": lambda *_: {}})()

        def initial_state(self, *_):
            return {"seed": np.zeros(1, np.int32), "action": np.zeros(1, int)}

        def act(self, state, *_):
            return state

    episodes = list(tf_dt.record(lambda *_: 0, "Corridor-v0", 1))
    Still.card.data = tf_dt.load_episodes(episodes).spec
    tf_dt.save_gif(Still(), tmp_path / "play.gif")
    with Image.open(tmp_path / "play.gif") as film:
        assert (film.n_frames, film.size, film.info["duration"]) == (STEPS, (140, 20), 250)
    with pytest.raises(tf_dt.InputError, match="with render_mode"):
        tf_dt.save_gif(Still(), tmp_path / "play.gif", gymnasium.make("Corridor-v0"))
    monkeypatch.setattr(Corridor, "metadata", {"render_modes": []})
    with pytest.raises(tf_dt.InputError, match="does not render"):
        tf_dt.save_gif(Still(), tmp_path / "play.gif")
