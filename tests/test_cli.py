import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from tests.model_files import named, rewrite
from tf_dt import cli, load_episodes
from tf_dt.cli.arguments import settings_from
from tf_dt.runs import quickstart

TINY = ["--set", "model.width=16", "--set", "model.layers=1"]


def tf_dt(*arguments):
    return subprocess.run(
        [sys.executable, "-P", "-m", "tf_dt", *arguments], capture_output=True, text=True
    )


def invoke(*arguments):
    """In this process, which has TensorFlow loaded already."""
    result = CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_help_loads_no_heavy_library():
    code = "import sys, tf_dt.cli; print({'keras', 'numpy', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert "quickstart" in tf_dt("--help").stdout


@pytest.mark.parametrize("name", typer.main.get_command(cli.app).commands)
def test_each_command_has_a_whole_summary_and_examples_that_parse(name):
    command = typer.main.get_command(cli.app).commands[name]
    summary = command.help.partition("\n\n")[0]
    assert " ".join(summary.split()) in " ".join(invoke("--help").split())
    examples = re.findall(rf"^ +tf-dt {name}\b(.*)$", invoke(name, "--help"), re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


def test_the_version_is_the_packages():
    (version,) = re.findall(r'version="(.*)"', (Path(__file__).parents[1] / "setup.py").read_text())
    assert invoke("--version") == f"tf-dt {version}\n"


def test_an_expected_error_is_one_line_without_tensorflows_noise(tmp_path):
    result = tf_dt("train", "dt", "--data", "no/such.hdf5", "--out", tmp_path / "run")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ") and "no/such.hdf5" in line
    assert not (tmp_path / "run").exists()


def test_from_recipe_to_score_under_awkward_names(tmp_path, monkeypatch):
    (tmp_path / "my [1] é*").mkdir()
    monkeypatch.chdir(tmp_path / "my [1] é*")
    Path("recipe.toml").write_text(
        '[[play]]\nenvironment = "KeyToDoor-v0"\npolicy = "random"\nepisodes = 5'
    )
    a, b, run = "a[0]", "b ?", "lr[0.1] {é}"
    invoke("collect", "recipe.toml", "--out", a, "--workers", 1)
    invoke("convert", a, "--out", b)
    assert json.loads(invoke("inspect", b, "--json"))["episodes"] == 5
    advice = invoke("train", "dt", "--data", a, b, "--out", run, "--steps", 2, *TINY)
    assert f"tf-dt evaluate '{run}'" in advice
    assert json.loads(Path(run, "config.json").read_text())["data"]["sources"] == [a, b]
    scores = json.loads(invoke("evaluate", run, "--episodes", 3, "--json"))
    assert scores == json.loads(Path(run, "scores.json").read_text())
    assert scores == json.loads(invoke("evaluate", f"{run}/policy", "--episodes", 3, "--json"))
    assert len(scores["games"]["KeyToDoor-v0"]["returns"]) == 3


def test_convert_names_what_it_leaves_out_and_keeps_a_field(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        arrays = {key: np.arange(4.0) + ord(name) for key in ("observations", "rewards", "cost")}
        np.savez(name, actions=[0, 1, 0, 1], terminals=[0, 0, 0, 1], **arrays)
    assert "Not converted: cost" in invoke("convert", "a.npz", "b.npz", "--out", "less")
    assert "Not converted" not in invoke("convert", "a.npz", "--field", "cost", "--out", "all")
    assert json.loads(invoke("inspect", "less", "all", "--json"))["episodes"] == 3
    (episode,) = load_episodes("all", fields=["cost"])
    np.testing.assert_array_equal(episode.extras["cost"], [97, 98, 99, 100])


@pytest.mark.slow
def test_keras_loads_a_model_after_a_bare_import(stored_run):
    code = "import sys, tf_dt, keras; print(keras.models.load_model(sys.argv[1]).config.width)"
    command = [sys.executable, "-c", code, stored_run() / "model.keras"]
    assert subprocess.check_output(command, text=True).strip() == "8"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train dt --out a --steps 5 --set training.steps=9", "training.steps is set to 9"),
        ("train dt --out a --set seed=1 --set seed=2", "seed is set to 1"),
        ("train dt --out a --set augment.pad=1 --set augment=false", "augment.pad is set"),
        ("train dt --out a --out=b", "--out takes one value"),
        ("evaluate a --episodes 5 --episodes 9", "--episodes takes one value"),
        ("--import no_such_module evaluate a", "Cannot import no_such_module"),
        ("--import models.py evaluate a", "Expected a module's name"),
    ],
)
def test_an_argument_that_cannot_take_effect_is_refused(arguments, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(cli.InputError, match=message):
        invoke(*arguments.split())


def test_options_and_assignments_combine():
    settings = settings_from(
        ["training.log_every=2", "seed=0"], training={"steps": 5}, seed=0, init=None
    )
    assert settings == {"training": {"log_every": 2, "steps": 5}, "seed": 0}


OWN_MODEL = """
import tf_dt

class Mine(tf_dt.QModel):
    pass
"""


@pytest.mark.slow
def test_a_users_class_is_evaluated_under_jax_once_its_module_is_imported(
    stored_run, tmp_path, monkeypatch
):
    """Under JAX a second process builds the policy, and must import the module too."""
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(OWN_MODEL)
    rewrite(stored_run() / "model.keras", lambda x: x | named("mine", "Mine", "Custom>Mine"))
    with pytest.raises(cli.InputError, match="'Mine' of the module 'mine'"):
        invoke("evaluate", "run")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    result = tf_dt("--import", "mine", "evaluate", "run", "--episodes", "3", "--json")
    assert result.returncode == 0, result.stderr
    assert len(json.loads(result.stdout)["games"]["CartPole-v1"]["returns"]) == 3


@pytest.mark.release
def test_the_quickstart_at_a_small_size(tmp_path, monkeypatch):
    (tmp_path / "recipe.toml").write_text(
        '[[play]]\nenvironment = "Boxing"\npolicy = "teacher"\nepisodes = 1\nmax_steps = 50'
    )
    (tmp_path / "run.toml").write_text(
        'preset = "multi_game_dt_quick"\ntraining = { steps = 2, batch_size = 2 }'
    )
    for name, value in [
        ("RECIPE", tmp_path / "recipe.toml"),
        ("PRESET", tmp_path / "run.toml"),
        ("EPISODES", 2),
    ]:
        monkeypatch.setattr(quickstart, name, value)
    monkeypatch.setattr("tf_dt.envs.atari.emulator.MAX_STEPS", 50)
    assert "1 to 30 no-ops" in invoke("quickstart", "--out", tmp_path / "out")
    assert all(
        (tmp_path / "out" / name).exists()
        for name in ["play.gif", "scores.json", "tensorboard", "data"]
    )
    with pytest.raises(cli.InputError, match="finished"):
        invoke("quickstart", "--out", tmp_path / "out")

    def refuse(preset, *_, **__):
        raise cli.InputError(f"Resumed as {preset}.")

    (tmp_path / "out/play.gif").unlink()
    shutil.rmtree(tmp_path / "out/policy")
    monkeypatch.setattr(quickstart, "train", refuse)
    with pytest.raises(cli.InputError, match="Resumed as multi_game_dt_quick"):
        invoke("quickstart", "--out", tmp_path / "out")


REAL_DATA = [
    ("rl_unplugged/Asterix/run_1-00000-of-00001", 2, 1164, 57),
    ("d4rl/hopper_medium-v2.hdf5", 2, 911, 2877.91),
    ("d4rl/hopper_medium.hdf5", 2, 524, 1720.03),
    ("d4rl/hopper_medium_replay-v1.hdf5", 2, 49, 48.25),
    ("d4rl/hopper_random-v1.hdf5", 2, 50, 48.47),
    ("d4rl/halfcheetah_medium-v2.hdf5", 2, 2000, 9549.50),
    ("d4rl/halfcheetah_medium.hdf5", 2, 1898, 7972.60),
    ("d4rl/halfcheetah_medium_replay-v1.hdf5", 2, 2000, -608.60),
    ("d4rl/halfcheetah_random-v1.hdf5", 2, 2000, -599.36),
    ("minari/D4RL/door/human-v2", 25, 6729, 20070.33),
    ("d3rlpy/cartpole_v1.1.0.h5", 1582, 99866, 99866),
    ("rlds_bridge/bridge_dataset/1.0.0", 25, 250, 0),
    ("cs285/expert_data_Hopper-v4.pkl", 2, 2000, 7435.03),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "episodes", "steps", "reward_sum"), REAL_DATA)
def test_real_data_is_counted_and_converted(shared, tmp_path, name, episodes, steps, reward_sum):
    source = shared / "data" / name
    invoke("convert", source, "--out", tmp_path / "rlds")
    for path in (source, tmp_path / "rlds"):
        summary = json.loads(invoke("inspect", path, "--json"))
        found = [summary[key] for key in ("episodes", "steps", "reward_sum")]
        np.testing.assert_allclose(found, [episodes, steps, reward_sum], atol=0.01, rtol=0)


@pytest.mark.release
@pytest.mark.parametrize("name", [name for name, *_ in REAL_DATA])
def test_real_data_is_trained_on(shared, tmp_path, name):
    invoke("train", "dt", "--data", shared / "data" / name, "--out", tmp_path / "run", "--steps", 2)
    assert (tmp_path / "run/policy/saved_model.pb").is_file()


@pytest.mark.slow
def test_tensorflow_starts_without_unused_packages_which_can_still_be_imported():
    code = (
        "import sys, tf_dt.runtime.start_up as s; s.start_tensorflow(); import tf_dt.runs.train;"
        "print({'jax', 'matplotlib', 'scipy.stats'} & set(sys.modules)); import matplotlib"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
