import dataclasses

import numpy as np
import pytest

import tf_dt
from tests.builders import random_episodes
from tf_dt import InputError
from tf_dt.envs.atari import games
from tf_dt.models.registry import build_model
from tf_dt.runs.config import requested_settings
from tf_dt.runs.plan import make_plan

SMALL = {"width": 8, "channels": (2, 2, 2), "precision": "float32"}
SHORT = {"steps": 1, "batch_size": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine_tune")
    tf_dt.write_rlds(random_episodes("atari"), folder / "old")
    pong = games.game_task("Pong")
    new = [dataclasses.replace(e, task=pong) for e in random_episodes("atari", [2] * 200)]
    tf_dt.write_rlds(new, folder / "new")
    return folder


def pretrain(folder, preset):
    data = {"sources": [str(folder / "old")]}
    return tf_dt.train(preset, folder / preset, data=data, model=SMALL, training=SHORT)


def fine_tune(folder, preset, out, **settings):
    settings |= {"init": str(folder / preset), "data": {"sources": [str(folder / "new")]}}
    plan = make_plan(requested_settings("fine_tune", settings), "test")
    still = {"learning_rate": 1e-9}
    return plan, tf_dt.train("fine_tune", out, training=SHORT, optimizer=still, **settings)


def same(layer, other):
    pairs = zip(layer.get_weights(), other.get_weights(), strict=True)
    return all(np.allclose(ours, theirs, atol=1e-6) for ours, theirs in pairs)


@pytest.mark.release
def test_a_representation_becomes_bc_on_a_new_game(folder, tmp_path):
    pretrained = pretrain(folder, "cpc_small")
    plan, model = fine_tune(folder, "cpc_small", tmp_path / "a")
    assert (plan.episodes.steps, plan.config.training.steps) == (4, 100_000)
    assert (model.config.family, model.config.freeze_encoder) == ("feed_forward", False)
    assert same(model.encoder, pretrained.encoder)
    assert list(
        tf_dt.evaluate(tf_dt.load_policy(tmp_path / "a"), episodes=1, max_steps=2).games
    ) == ["Pong"]

    scratch = fine_tune(folder, "cpc_small", tmp_path / "b", from_scratch=True, seed=1)[1]
    assert scratch.config == model.config and not same(scratch.encoder, pretrained.encoder)
    with pytest.raises(InputError, match="does not have this architecture"):
        data = {"sources": [str(folder / "new")]}
        tf_dt.train("dqn", tmp_path / "c", init=str(folder / "cpc_small"), data=data, model=SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        pytest.param("multi_game_dt_small", (256, 1e-4, 1e-2, None), marks=pytest.mark.release),
        pytest.param("udrl_small", (256, 1e-4, 1e-2, None), marks=pytest.mark.release),
        ("cql", (32, 2.5e-4, 0, 4)),
    ],
)
def test_the_whole_network_is_copied_under_the_papers_settings(folder, tmp_path, preset, expected):
    pretrained = pretrain(folder, preset)
    (config, *_), model = fine_tune(folder, preset, tmp_path)
    optimizer, alpha = config.optimizer, getattr(config.model, "cql_alpha", None)
    assert (
        config.training.batch_size,
        optimizer.learning_rate,
        optimizer.weight_decay,
        alpha,
    ) == expected
    assert same(model, pretrained)


@pytest.mark.parametrize("name", ["sequence_vector", "actor_critic"])
def test_fine_tuning_keeps_the_scale_of_the_pretrained_actions(name, stored_run, tmp_path):
    run, random = str(stored_run(name=name)), np.random.default_rng(0)

    def plan(largest, **settings):
        arrays = {"observations": random.normal(size=(20, 3)), "rewards": np.ones(20)}
        arrays |= {"actions": np.linspace(-largest, largest, 20), "timeouts": np.arange(20) == 19}
        np.savez(tmp_path / f"{largest}.npz", **arrays)
        settings |= {"init": run, "data": {"sources": [str(tmp_path / f"{largest}.npz")]}}
        return make_plan(requested_settings("fine_tune", settings), "test")

    narrow = plan(0.5)  # Pendulum's actions run from -2 to 2.
    narrow.pretrained.transfer_to(model := build_model(narrow.config.model, narrow.episodes))
    window = next(iter(narrow.episodes.windows(model.window_spec, 4)))
    np.testing.assert_array_equal(model(window)["action"], narrow.pretrained(window)["action"])
    with pytest.raises(InputError, match=r"model\.action_range=\[\]"):
        plan(8)
    assert plan(8, model={"action_range": []}).config.model.action_range == ()


def test_fine_tuning_needs_a_run(tmp_path):
    with pytest.raises(InputError, match="--init RUN"):
        tf_dt.train("fine_tune", tmp_path)
