"""A run's settings: a preset, under a TOML file, under the command line."""

import glob
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import keras
import pydantic
from pydantic import Field, PositiveInt, SerializeAsAny

from tf_dt.data.pipeline.augment import AugmentSettings, CropRotate
from tf_dt.envs.registry import refuse_imports
from tf_dt.errors import InputError
from tf_dt.models.config import ModelConfig
from tf_dt.models.presets import preset
from tf_dt.models.registry import config_class, families, presets
from tf_dt.runs.data_settings import DataSettings
from tf_dt.runs.monitoring import EvaluationSettings
from tf_dt.settings import Settings, merge, read_toml
from tf_dt.training.online.exploration import OnlineSettings
from tf_dt.training.optimizers import OptimizerSettings
from tf_dt.training.strategy import Kind

FINE_TUNE = "fine_tune"
"""In place of a preset: the settings of the run in `init`, changed as the paper fine-tunes."""

BY_DATA = "by_data"
"""In place of a preset: `DEFAULT_PRESET` if the data has rewards, and else `WITHOUT_REWARDS`."""

DEFAULT_PRESET, WITHOUT_REWARDS = "guided_dt", "bc"


class TrainingSettings(Settings, frozen=True):
    """Lengths and intervals, in steps. `evaluate_every = 0` evaluates nothing during training.

    Attributes:
        estimate: If there is no environment, end by judging the policy from the logs.
        keep_all: Keep every checkpoint, and not only the last two.
        keep_best: Also keep the one with the lowest validation loss, or the highest score.
    """

    steps: int = Field(ge=1, lt=2**31)
    batch_size: int = Field(ge=1, le=2**20)
    accumulation: PositiveInt = 1
    steps_per_execution: int | None = Field(default=None, ge=1, le=100_000)
    log_every: PositiveInt = 100
    checkpoint_every: PositiveInt = 1000
    estimate: bool = True
    keep_all: bool = False
    keep_best: Literal["validation", "score"] | None = None
    validate_every: PositiveInt = 1000
    validation_batches: int = Field(default=10, ge=1, le=10_000)
    evaluate_every: int = Field(default=0, ge=0)
    evaluation_episodes: PositiveInt = 8


def _tables() -> list[tuple[str, type[Settings]]]:
    return [
        ("data", DataSettings),
        ("optimizer", OptimizerSettings),
        *(("model", family.Config) for family in families().values()),
        ("training", TrainingSettings),
        ("augment", AugmentSettings),
        ("evaluation", EvaluationSettings),
        ("online", OnlineSettings),
    ]


class Inputs(Settings, frozen=True):
    """The settings that are needed before the data is known. The other tables depend on it."""

    preset: str
    seed: int = Field(default=0, ge=0, lt=2**31)
    init: str | None = None
    from_scratch: bool = False
    continues: str | None = None
    strategy: Kind = "auto"
    tpu: str | None = None
    open_port: bool = False
    online: OnlineSettings | None = None
    data: DataSettings = DataSettings()
    evaluation: EvaluationSettings | None = None
    model: Any = None
    optimizer: Any = None
    training: Any = None
    augment: Any = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_keys_without_their_table(cls, values: Any) -> Any:
        for table, settings in _tables():
            for key in (settings.model_fields.keys() & values) - cls.model_fields.keys():
                raise InputError(f"Unknown setting '{key}'. Did you mean '{table}.{key}'?")
        return values


class RunConfig(Inputs, frozen=True):
    """Every setting of a run."""

    model: SerializeAsAny[ModelConfig]
    optimizer: OptimizerSettings
    training: TrainingSettings
    augment: AugmentSettings | None = None

    @pydantic.field_validator("model", mode="before")
    @classmethod
    def _of_its_family(cls, value: Any) -> Any:
        return config_class(value).model_validate(value) if isinstance(value, Mapping) else value

    @pydantic.field_validator("augment", mode="before")
    @classmethod
    def _false_is_off(cls, value: Any) -> Any:
        return None if value is False else value

    def make_optimizer(self) -> keras.optimizers.Optimizer:
        """With its schedule over `training.steps`."""
        return self.optimizer.make(self.training.steps)

    def make_augmentation(self) -> CropRotate | None:
        return self.augment.layer() if self.augment else None


def migrate(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A stored config's settings, as today's settings of the same run."""
    data = stored.get("data", {})
    if "seed" not in data and (
        data.get("validation_fraction") or data.get("uniform_fraction", 1) < 1
    ):
        stored = merge(stored, {"data": {"seed": stored["seed"]}})  # It was the training seed.
    if version > 1:
        return dict(stored)
    return {**stored, "model": config_class(stored["model"]).from_version_1(stored["model"])}


def requested_settings(
    preset_or_file: str | PathLike[str], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """What the user asked for, with the name of its preset. A file's paths are relative to it."""
    path = Path(preset_or_file).expanduser()
    is_preset = isinstance(preset_or_file, str) and preset_or_file in presets()
    if is_preset or (path.suffix.lower() != ".toml" and not path.is_file()):
        _check_name(str(preset_or_file))
        return merge({"preset": str(preset_or_file)}, overrides)
    stored = read_toml(path)
    inputs = Inputs.parse(stored, origin=str(path))
    _check_name(inputs.preset)
    for table in (inputs.online, inputs.evaluation):
        for name in table.environments if table else ():
            refuse_imports(name, str(path))
    if inputs.continues:
        raise InputError(f"{path} sets continues. A run continues with `--continue RUN` alone.")
    if inputs.open_port:
        raise InputError(f"{path} sets open_port. Only the flag --open-port may open a port.")
    located = {"data": {"sources": [_beside(path, str(name)) for name in inputs.data.sources]}}
    init = {"init": _beside(path, inputs.init, is_path=True)} if inputs.init else {}
    return merge(stored, located, init, overrides)


def _beside(config: Path, name: str, is_path: bool = False) -> str:
    """A path in a config file never means one in the working directory."""
    if "://" in name or Path(name).expanduser().is_absolute():
        return name
    literal, pattern = config.parent / name, str(Path(glob.escape(str(config.parent)), name))
    if not literal.exists() and glob.glob(pattern, recursive=True):  # noqa: PTH207
        return pattern
    # What is neither here nor there may be the name of a TFDS or Minari data set.
    in_working_directory = Path(name).exists() or glob.glob(name, recursive=True)  # noqa: PTH207
    return str(literal) if is_path or literal.exists() or in_working_directory else name


def _check_name(name: str) -> None:
    if name not in (FINE_TUNE, BY_DATA):
        preset(name)
