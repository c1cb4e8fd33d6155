import pytest

import tf_dt
from tests.builders import NOT_FOR_ATARI, random_episodes
from tf_dt import InputError
from tf_dt.models.presets import preset_for
from tf_dt.models.registry import presets
from tf_dt.runs.config import Inputs, RunConfig, requested_settings
from tf_dt.settings import merge, parse_assignment

BUILT_IN = list(presets())
TOML = """preset = "dt"
[data]
sources = ["near.npz", "tfds_name"]
memory_budget = "2GB"
[model]
width = 64
"""


def resolve(preset, *assignments):
    requested = requested_settings(preset, merge(*map(parse_assignment, assignments)))
    name = Inputs.parse(requested).preset
    return RunConfig.parse(
        preset_for(name, tf_dt.load_episodes(random_episodes("atari")), requested)
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_preset_is_complete(name):
    assert resolve(name).model.clip_rewards or name in NOT_FOR_ATARI


def test_a_file_as_windows_saves_it_is_read_and_overridden(tmp_path):
    (tmp_path / "near.npz").touch()
    (tmp_path / "run.toml").write_text(TOML, encoding="utf-8-sig", newline="\r\n")
    config = resolve(
        tmp_path / "run.toml", "model.layers=5", "optimizer.name=lamb", "augment.pad=1"
    )
    assert config.data.sources == (str(tmp_path / "near.npz"), "tfds_name")
    assert (config.data.memory_budget, config.model.width, config.model.layers) == (2e9, 64, 5)
    assert (config.optimizer.name, config.augment.pad) == ("lamb", 1)
    assert resolve("multi_game_dt_10m", "augment=false").augment is None


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("modle.width=3", "Did you mean 'model'"),
        (
            "optimizer.learning_rte=1",
            "optimizer: Unknown setting 'learning_rte'. Did you mean 'learning_rate'",
        ),
        ("learning_rate=1", "Did you mean 'optimizer.learning_rate'"),
        ("training.steps=0", "training.steps: Input should be greater than or equal to 1, got 0"),
        ("model=3", "model: Input should be a valid dictionary"),
        ("width", "Expected key=value"),
    ],
)
def test_a_mistake_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        resolve("dt", assignment)


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / "run.toml").write_text("preset = dt")
    with pytest.raises(InputError, match=r"run\.toml is not valid TOML.*line 1"):
        resolve(tmp_path / "run.toml")


def test_a_files_paths_never_mean_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = tmp_path / "pro[ject]"
    project.mkdir()
    for path in (
        project / "a[1].npz",
        project / "b1.npz",
        tmp_path / "a[1].npz",
        tmp_path / "c.npz",
    ):
        path.touch()
    sources = '["a[1].npz", "b*.npz", "c.npz", ".", "rlu_atari/Pong_run_1", "gs://bucket/data"]'
    (project / "run.toml").write_text(f'preset = "dt"\ninit = "pre"\ndata.sources = {sources}')
    settings = requested_settings("pro[ject]/run.toml", {})
    assert settings["init"] == "pro[ject]/pre"
    assert settings["data"]["sources"] == [
        *("pro[ject]/a[1].npz", "pro[[]ject]/b*.npz", "pro[ject]/c.npz", "pro[ject]"),
        *("rlu_atari/Pong_run_1", "gs://bucket/data"),
    ]
