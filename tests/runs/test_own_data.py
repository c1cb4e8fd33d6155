"""Training from tables, from data in memory and from demonstrations."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from typer.testing import CliRunner

import tf_dt
from tests.builders import TINY, random_episodes
from tf_dt import InputError, cli
from tf_dt.policies.own_forms import OwnForms
from tf_dt.runs.config import DEFAULT_PRESET
from tf_dt.runs.train import prepare

SMALL = TINY | {"layers": 1, "context": 1}
ROLES = {"episode": "store", "observation": ["stock", "weather"], "action": "order"}


def shop(rows=400):
    """A keeper without rewards, who orders umbrellas if it rains and few are left."""
    random = np.random.default_rng(0)
    stock, weather = random.choice([1, 9], rows), random.choice(["rain", "sun", "Föhn"], rows)
    order = np.where((stock < 5) & (weather == "rain"), "umbrellas", "nothing")
    return pa.table(
        {"store": np.arange(rows) // 10, "stock": stock, "weather": weather, "order": order}
    )


def act(policy, rows, count):
    return policy.act(policy.initial_state(count), rows, np.zeros(count), np.ones(count, bool))[
        "action"
    ]


@pytest.mark.slow
def test_a_csv_without_rewards_trains_a_policy_that_speaks_its_labels(tmp_path):
    pa.csv.write_csv(shop(), tmp_path / "shop.csv")
    options = [f"--set=model.{key}={value}" for key, value in SMALL.items()]
    options += ["--set=optimizer.warmup_steps=10", "--set=optimizer.learning_rate=0.01"]
    options += [
        "--column=episode=store",
        "--column=observation=stock,weather",
        "--column=action=order",
    ]
    command = ["train", "--data", f"{tmp_path}/shop.csv", "--out", f"{tmp_path}/run", "--steps=200"]
    assert not CliRunner().invoke(cli.app, command + options, catch_exceptions=False).exit_code
    config = json.loads((tmp_path / "run/config.json").read_text())
    assert (config["preset"], config["data"]["columns"]["action"]) == ("bc", ["order"])

    policy = tf_dt.load_policy(tmp_path / "run/policy")
    rows = {"stock": [1, 9, 1], "weather": ["rain", "rain", "Föhn"], "store": [3, 4, 5]}
    assert act(policy, rows, 3).tolist() == ["umbrellas", "nothing", "nothing"]

    later = {"sources": [shop(90)], "uniform_fraction": 1.0}
    assert prepare(None, {"init": f"{tmp_path}/run", "data": later}).plan.episodes.steps == 90


def test_a_policy_takes_numbered_columns_by_name_or_as_a_vector():
    vectors = np.random.default_rng(0).normal(size=(12, 11))
    rows = {f"obs_{number}": column for number, column in enumerate(vectors.T)}
    table = pa.table(rows | {"action": vectors[:, 0], "episode": np.arange(12) // 4})
    policy = tf_dt.make_policy(tf_dt.from_preset("bc", tf_dt.load_episodes(table), **SMALL))
    assert np.ptp(act(policy, vectors, 12)) > 0
    assert np.array_equal(act(policy, rows, 12), act(policy, vectors, 12))
    with pytest.raises(InputError, match="should be one array, or have 'obs_0', 'obs_1'"):
        act(policy, {"obs_0": vectors[:, 0]}, 12)


def test_named_numbers_play_in_a_box_in_the_order_of_their_roles():
    names, vectors = ["x", "speed", "angle", "spin"], np.random.default_rng(0).normal(size=(12, 4))
    rows = dict(zip(names, vectors.T, strict=True))
    table = dict(sorted(rows.items())) | {
        "action": np.arange(12) % 2,
        "episode": np.arange(12) // 4,
    }
    model = tf_dt.from_preset(
        "bc", tf_dt.load_episodes(table, columns={"observation": names}), **SMALL
    )
    seen = OwnForms(model.data).inward({}, vectors)[1]
    assert all(np.array_equal(seen[name], rows[name]) for name in names)
    with pytest.warns(UserWarning, match="read as x, speed, angle, spin"):
        scores = tf_dt.evaluate(tf_dt.make_policy(model), "CartPole-v1", 1, max_steps=5)
    assert "CartPole" in str(scores)


@pytest.mark.parametrize("preset", ["dt", "cql", "trajectory_transformer", DEFAULT_PRESET])
def test_methods_that_need_rewards_say_so(preset):
    with pytest.raises(
        InputError, match=r"learns from rewards, but table has none\. The preset bc"
    ):
        tf_dt.from_preset(preset, tf_dt.load_episodes(shop(), columns=ROLES))


def test_data_may_be_in_memory(monkeypatch):
    monkeypatch.setattr("tf_dt.runs.train._compiled_model", lambda *_: None)
    monkeypatch.setattr("tf_dt.runs.train.refuse_unused", lambda *_: None)
    listed = random_episodes("discrete")
    episodes = tf_dt.load_episodes(listed)
    arrays = {"obs": np.ones((5, 2)), "actions": np.ones(5), "dones": np.arange(5) == 2}
    for data, preset, steps in [
        (listed, DEFAULT_PRESET, 27),
        (episodes.where(np.array([True, False, True])), DEFAULT_PRESET, 21),
        ({"sources": [episodes, listed], "weights": [1, 3]}, DEFAULT_PRESET, 54),
        (arrays, "bc", 5),
        ({"sources": shop(), "columns": ROLES}, "bc", 400),
    ]:
        plan = prepare(None, {"data": data}).plan
        found = plan.episodes.steps + (plan.validation.steps if plan.validation else 0)
        assert (plan.config.preset, found) == (preset, steps)
        assert set(plan.config.model_dump(mode="json")["data"]["sources"]) == {"(in memory)"}
    with pytest.raises(InputError, match=r"data\.columns would do nothing"):
        prepare("dt", {"data": {"sources": [episodes], "columns": ROLES}})
    with pytest.raises(InputError, match="Did you mean 'sources'"):
        prepare("dt", {"data": {"source": ["a.csv"]}})
