"""A run's settings: a preset, under a TOML file, under the command line."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pydantic
from pydantic import Field, PositiveInt, SerializeAsAny

from tf_dt.data.augment import CropRotate
from tf_dt.envs.registry import refuse_imports
from tf_dt.errors import InputError
from tf_dt.models.config import ModelConfig
from tf_dt.models.presets import FAMILIES, config_class, preset
from tf_dt.runs.data_settings import DataSettings
from tf_dt.settings import Settings, merge, read_toml
from tf_dt.training.online.exploration import OnlineSettings
from tf_dt.training.optimizers import OptimizerSettings
from tf_dt.training.strategy import Kind

FINE_TUNE = "fine_tune"
"""In place of a preset: the settings of the run in `init`, changed as the paper fine-tunes."""


class TrainingSettings(Settings, frozen=True):
    """Lengths and intervals, in steps. `evaluate_every = 0` plays no games during training."""

    steps: PositiveInt
    batch_size: PositiveInt
    accumulation: PositiveInt = 1
    steps_per_execution: int | None = Field(default=None, ge=1, le=100_000)
    log_every: PositiveInt = 100
    checkpoint_every: PositiveInt = 1000
    validation_batches: PositiveInt = 10
    evaluate_every: int = Field(default=0, ge=0)
    evaluation_episodes: PositiveInt = 8


_TABLES: list[tuple[str, type[Settings]]] = [
    ("data", DataSettings),
    ("optimizer", OptimizerSettings),
    *(("model", family.Config) for family in FAMILIES.values()),
    ("training", TrainingSettings),
    ("augment", CropRotate),
    ("online", OnlineSettings),
]


class Inputs(Settings, frozen=True):
    """The settings that are needed before the data is known. The other tables depend on it."""

    preset: str
    seed: int = Field(default=0, ge=0, lt=2**31)
    init: str | None = None
    from_scratch: bool = False
    strategy: Kind = "auto"
    online: OnlineSettings | None = None
    data: DataSettings = DataSettings()
    model: Any = None
    optimizer: Any = None
    training: Any = None
    augment: Any = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_keys_without_their_table(cls, values: Any) -> Any:
        for table, settings in _TABLES:
            for key in settings.model_fields.keys() & values:
                raise InputError(f"Unknown setting '{key}'. Did you mean '{table}.{key}'?")
        return values


class RunConfig(Inputs, frozen=True):
    model: SerializeAsAny[ModelConfig]
    optimizer: OptimizerSettings
    training: TrainingSettings
    augment: CropRotate | None = None

    @pydantic.field_validator("model", mode="before")
    @classmethod
    def _of_its_family(cls, value: Any) -> Any:
        return config_class(value).model_validate(value) if isinstance(value, Mapping) else value

    @pydantic.field_validator("augment", mode="before")
    @classmethod
    def _false_is_off(cls, value: Any) -> Any:
        return None if value is False else value


def requested_settings(
    preset_or_file: str | PathLike[str], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """What the user asked for, with the name of its preset. A file's paths are relative to it."""
    path = Path(preset_or_file).expanduser()
    if path.suffix.lower() != ".toml" and not path.is_file():
        _check_name(str(preset_or_file))
        return merge({"preset": str(preset_or_file)}, overrides)
    stored = read_toml(path)
    inputs = Inputs.parse(stored, origin=str(path))
    _check_name(inputs.preset)
    for name in inputs.online.environments if inputs.online else ():
        refuse_imports(name, str(path))

    def located(name: str) -> str:
        return str(path.parent / name) if next(path.parent.glob(name), None) else name

    local = [s if Path(s).is_absolute() else located(s) for s in inputs.data.sources]
    return merge(stored, {"data": {"sources": local}}, overrides)


def _check_name(name: str) -> None:
    if name != FINE_TUNE:
        preset(name)
