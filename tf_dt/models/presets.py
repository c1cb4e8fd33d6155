"""Named settings, and models made from them to fit a data set."""

import math
from collections.abc import Mapping
from typing import Any

from tf_dt.errors import InputError, unknown
from tf_dt.models import registry
from tf_dt.models.base import WindowModel
from tf_dt.models.data import Data
from tf_dt.models.unused import refuse_unused
from tf_dt.settings import merge
from tf_dt.specs import observation_items

PIXELS_IN_A_BATCH = 16_000_000


def from_preset(
    name: str, episodes: Data, model_class: type[WindowModel] | None = None, **settings: Any
) -> WindowModel:
    """A new model for `episodes`. `settings` override the preset's; see `docs/models.md`.

    Args:
        model_class: Your own class, in place of the preset's.
    """
    family = naming(model_class)
    chosen = preset_for(name, episodes, {"model": settings | family})["model"]
    model = registry.build_model(registry.config_class(chosen).parse(chosen, origin=name), episodes)
    refuse_unused(model, settings, preset_for(name, episodes, {"model": family})["model"])
    return model


def naming(model_class: type[WindowModel] | None) -> dict[str, str]:
    """The model's setting that chooses this class."""
    if model_class is None:
        return {}
    if not (isinstance(model_class, type) and issubclass(model_class, WindowModel)):
        raise InputError(f"model_class must be a subclass of WindowModel, got {model_class!r}.")
    if registry.families().get(model_class.family) is not model_class:
        registry.register_family(model_class)  # A later class has taken its name.
    return {"family": model_class.family}


def preset(name: str, *conditions: str) -> dict[str, Any]:
    """A preset's tables, over those that it extends, under its `when` tables for `conditions`.

    A `when` table that names a preset to use `instead` replaces all of them.
    """
    if name not in registry.presets():
        raise unknown("preset", name, registry.presets())
    tables = dict(registry.presets()[name])
    cases = [case for key, case in tables.pop("when", {}).items() if key in conditions]
    for case in cases:
        if "instead" in case:
            return preset(case["instead"], *conditions)
    base = preset(tables.pop("extends"), *conditions) if "extends" in tables else {}
    return merge(base, tables, *cases)


def preset_for(
    name: str, episodes: Data, overrides: Mapping[str, Any], online: bool = False
) -> dict[str, Any]:
    """A preset under `overrides`, with whatever both leave open chosen from the data."""
    spec = episodes.spec
    images = [part for part in observation_items(spec.observation).values() if part.is_image]
    conditions = ["images" if images else "vectors"]
    conditions += ["online", f"online_{conditions[0]}"] * online
    plain = "discrete" if spec.action.discrete else "continuous"
    conditions += ["structured" if spec.action.structured else plain, episodes.domain or ""]
    conditions += ["delayed_rewards"] * any(task.delayed_rewards for task in spec.tasks)
    chosen = merge(preset(name, *conditions), overrides)
    model = chosen["model"] if isinstance(chosen.get("model"), Mapping) else {}

    kind = registry.family_of(model)
    fitted: dict[str, Any] = kind.Config.from_data(episodes, model, online) | {
        "family": kind.family
    }
    training = kind.Config.training_from_data(episodes, context := fitted.get("context", 1))
    pixels = context * sum(math.prod(image.shape) for image in images)
    training["batch_size"] = min(
        training["batch_size"], max(1, PIXELS_IN_A_BATCH // max(1, pixels))
    )
    return merge({"model": fitted, "training": training}, chosen)
