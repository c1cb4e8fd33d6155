"""The algorithms and presets that this process knows: the built-in ones, and the user's.

A model class registers when it is defined. Nothing that a run or a config names is ever imported.
"""

import functools
import importlib
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import keras

from tf_dt.errors import InputError, unknown
from tf_dt.models.config import ModelConfig
from tf_dt.models.data import Data
from tf_dt.ops.alignment import as_stored, read_like
from tf_dt.settings import read_toml
from tf_dt.specs import DataSpec

if TYPE_CHECKING:
    from tf_dt.models.base import WindowModel

DEFAULT_FAMILY = "sequence"
"""Of a config that names none."""

IMPORT_ADVICE = "If it is your own, import its module first, or pass `--import MODULE` to tf-dt."

_FAMILIES: dict[str, type["WindowModel"]] = {}
_PRESETS: dict[str, Mapping[str, Any]] = {}


def register_family(model_class: type["WindowModel"]) -> None:
    _FAMILIES[model_class.family] = model_class
    built_in = model_class.__module__.startswith("tf_dt.")
    keras.saving.register_keras_serializable("tf_dt" if built_in else "Custom")(model_class)


def register_presets(presets: Mapping[str, Mapping[str, Any]] | str | PathLike[str]) -> None:
    """Adds presets by name, from a dict or a TOML file. docs/extending.md has their form."""
    tables = presets if isinstance(presets, Mapping) else read_toml(presets)
    _load_built_ins()
    for name, preset in tables.items():
        if not isinstance(preset, Mapping):
            raise InputError(f"The preset '{name}' must be a table of settings, got {preset!r}.")
        if _PRESETS.setdefault(name, preset) != preset:
            raise InputError(f"There is a preset called '{name}' already. Choose another name.")


def presets() -> dict[str, Mapping[str, Any]]:
    _load_built_ins()
    return _PRESETS


def families() -> dict[str, type["WindowModel"]]:
    _load_built_ins()
    return _FAMILIES


def family_of(settings: Mapping[str, Any]) -> type["WindowModel"]:
    name = str(settings.get("family") or DEFAULT_FAMILY)
    if name not in families():
        raise unknown("family of models", name, families(), IMPORT_ADVICE)
    return families()[name]


def config_class(settings: Mapping[str, Any]) -> type[ModelConfig]:
    return family_of(settings).Config


def build_model(config: ModelConfig, episodes: Data, like: DataSpec | None = None) -> "WindowModel":
    """A new model, with the statistics of `episodes`.

    Args:
        like: Of a model whose weights it will start from, and so whose labels and words it keeps.
    """
    if config.needs_rewards and (tasks := [x for x in episodes.spec.tasks if x.unrewarded]):
        raise InputError(
            f"This method learns from rewards, but {tasks[0].name} has none. The preset bc "
            "imitates demonstrations. If a table has them under another name, pass "
            "`--column reward=NAME`."
        )
    kind = family_of({"family": config.family})
    data = episodes.spec
    if config.plain_observations:
        data = as_stored(data, episodes.stored_observation)
    data = read_like(data, like) if like else data
    model = kind(data, config, config.return_ranges(episodes) if config.reads_returns else {})
    model.adapt(episodes)
    return model


def model_classes() -> dict[str, type["WindowModel"]]:
    """By the name that a `.keras` file has for each."""
    return {keras.saving.get_registered_name(kind): kind for kind in families().values()}


def model_from_config(serialised: Mapping[str, Any]) -> "WindowModel":
    """An untrained model from what `keras.saving.serialize_keras_object` gave."""
    name = str(serialised.get("registered_name"))
    if name not in model_classes():
        raise InputError(f"Unknown model class '{name.rpartition('>')[2]}'. {IMPORT_ADVICE}")
    return model_classes()[name].from_config(serialised["config"])


@functools.cache
def _load_built_ins() -> None:
    importlib.import_module("tf_dt.algorithms")
