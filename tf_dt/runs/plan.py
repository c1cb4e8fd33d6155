"""From what the user asked for to a run's whole config, and its data."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.errors import InputError
from tf_dt.models import registry
from tf_dt.models.base import WindowModel
from tf_dt.models.presets import naming, preset, preset_for
from tf_dt.runs.config import BY_DATA, DEFAULT_PRESET, FINE_TUNE, WITHOUT_REWARDS, Inputs, RunConfig
from tf_dt.runs.data_settings import DataSettings
from tf_dt.runs.differences import differences
from tf_dt.runs.folder import Run
from tf_dt.runs.monitoring import monitored
from tf_dt.settings import dotted, merge
from tf_dt.specs import DataSpec, observation_items
from tf_dt.training.online.exploration import probe

FINE_TUNING = {
    "data": {"uniform_fraction": 0.01},
    "training": {"steps": 100_000, "batch_size": 256},
}
"""For every algorithm (Lee et al. 2022, 4.5). Each config's `fine_tuning` has the rest."""

ACTION_RANGE_SLACK = 0.05
"""New data may exceed a pretrained model's actions by this share of their range."""

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """What a run is to do.

    Attributes:
        episodes: For online training, a few random episodes, which show the environments.
        defaults: The settings that the run would have without the user's overrides.
        pretrained: The model of `init`, if the run is about to start from its weights.
        like: The data of that model, whose labels and words the run keeps, also when it resumes.
    """

    config: RunConfig
    episodes: Episodes
    validation: Episodes | None
    defaults: Mapping[str, Any]
    pretrained: WindowModel | None
    like: DataSpec | None = None


def preset_config(
    name: str, episodes: Episodes, model_class: type[WindowModel] | None = None, **settings: Any
) -> RunConfig:
    """Every setting that `train` would use, for `make_optimizer()`, `make_augmentation()` and more.

    Args:
        settings: Overrides by table, such as `training={"steps": 500}`.
    """
    requested = merge({"preset": name}, settings, {"model": naming(model_class)})
    return RunConfig.parse(preset_for(name, episodes, requested), origin=name)


def make_plan(
    requested: Mapping[str, Any], origin: str, resumed: Mapping[str, Any] | None = None
) -> Plan:
    """`requested` is what `requested_settings` returns, and `resumed` the run's config so far."""
    inputs = Inputs.parse(requested, origin=origin)
    trained = Run.holding(inputs.init).read_config() if inputs.init else None
    start = Run.at(inputs.init).load_model() if inputs.init and not inputs.from_scratch else None
    like, whole = None if start is None else start.data, None
    if inputs.preset == BY_DATA:
        if inputs.online:
            raise InputError("Name the preset that is to learn online, such as c51.")
        whole = inputs.data.read(like)
        origin = DEFAULT_PRESET if whole.has_rewards else WITHOUT_REWARDS
        inputs = Inputs.parse(requested := {**requested, "preset": origin}, origin=origin)
    if inputs.preset == FINE_TUNE:
        if trained is None:
            raise InputError("Name a preset or, to fine-tune, a pretrained run: `--init RUN`.")
        base = _fine_tuning(trained)
    else:
        base = {"data": preset(inputs.preset).get("data", {})}
    if resumed:
        base = merge(base, {"data": {"seed": resumed["data"]["seed"]}})
    inputs = Inputs.parse(base, requested, origin=origin)

    if online := inputs.online:
        if inputs.data.sources or inputs.preset == FINE_TUNE:
            raise InputError("Online training takes a preset, and no `--data`.")
        episodes, validation = probe(online, inputs.seed), None
    else:
        episodes, validation = inputs.data.select(whole or inputs.data.read(like))

    def completed(overrides: Mapping[str, Any]) -> dict[str, Any]:
        if inputs.preset == FINE_TUNE:
            return merge(base, overrides)
        return preset_for(inputs.preset, episodes, merge(base, overrides), bool(online))

    own = {"model": {"family": family}} if (family := dotted(requested).get("model.family")) else {}
    defaults, kept, pretrained = completed(own), {}, None
    kind = registry.family_of(defaults["model"])
    # What weights were trained under must not be chosen again, from other data or rules.
    if (earlier := resumed or trained) and issubclass(kind, registry.family_of(earlier["model"])):
        kept = {k: x for k, x in earlier["model"].items() if k in kind.Config.kept_with_weights}
    if start is not None and not resumed:
        pretrained = start
        if "model.action_range" not in dotted(requested):
            kept |= _pretrained_action_range(pretrained, episodes)
    config = RunConfig.parse(completed(merge({"model": kept}, requested)), origin=origin)
    if resumed and resumed["preset"] == inputs.preset:
        fresh, begun = config, _as_begun(resumed)
        config = RunConfig.parse(completed(merge(begun, requested)), origin=origin)
        for key, (old, new) in differences([x.model_dump() for x in (config, fresh)]).items():
            log.warning("The run keeps %s = %s, as it began. A new one has %s.", key, old, new)
    config = monitored(config, requested)
    if online and not config.model.learns_online:
        raise InputError(f"Only value methods with discrete actions learn online, not {origin}.")
    if not resumed:
        refuse_unused_tables(config, requested, defaults, episodes)
    return Plan(config, episodes, validation, merge(defaults, {"model": kept}), pretrained, like)


def _as_begun(resumed: Mapping[str, Any]) -> dict[str, Any]:
    """What a preset gave a run. A later release's preset may give other values."""
    lengths = {key: resumed["training"][key] for key in ("steps", "batch_size")}
    return {key: resumed[key] for key in ("model", "optimizer", "augment")} | {"training": lengths}


def _fine_tuning(trained: Mapping[str, Any]) -> dict[str, Any]:
    inherited = {table: trained[table] for table in ("model", "optimizer", "augment")}
    settings = merge(inherited, FINE_TUNING, registry.config_class(trained["model"]).fine_tuning)
    known = registry.config_class(settings["model"]).model_fields
    return settings | {"model": {key: x for key, x in settings["model"].items() if key in known}}


def _pretrained_action_range(pretrained: WindowModel, episodes: Episodes) -> dict[str, Any]:
    old, new = pretrained.action_spec, episodes.spec.action
    if not (old.numbers and new.numbers) or old.size != new.size:
        return {}
    if usual := episodes.usual_action_range:
        new = dataclasses.replace(new, low=usual[0], high=usual[1])
    slack = ACTION_RANGE_SLACK * np.subtract(old.high, old.low)
    if np.any(new.low < old.low - slack) or np.any(new.high > old.high + slack):
        raise InputError(
            f"The pretrained model acts from {list(old.low)} to {list(old.high)}, but this data's "
            f"actions run from {list(new.low)} to {list(new.high)}. To stretch the pretrained "
            "actions over the new range, pass `--set model.action_range=[]`."
        )
    return {"action_range": (old.low, old.high)}


def refuse_unused_tables(
    config: RunConfig, requested: Mapping[str, Any], defaults: Mapping[str, Any], episodes: Episodes
) -> None:
    """For the tables but the model's, which the model itself checks."""
    config.optimizer.refuse_unused(requested.get("optimizer", {}), defaults.get("optimizer", {}))
    training, usual = config.training, type(config.training).model_construct()
    has_images = any(
        part.is_image for part in observation_items(episodes.spec.observation).values()
    )
    augments = config.augment and requested.get("augment") is not None
    idle = {
        "augment": (augments and not has_images, "the observations hold no image"),
        "from_scratch": (config.from_scratch and not config.init, "no run is named in `init`"),
        "training.evaluation_episodes": (
            training.evaluation_episodes != usual.evaluation_episodes
            and not training.evaluate_every,
            "training.evaluate_every is 0",
        ),
        "training.validation_batches": (
            training.validation_batches != usual.validation_batches
            and not config.data.validation_fraction,
            "data.validation_fraction is 0",
        ),
        "data.seed": (
            config.data.seed
            and config.data.uniform_fraction == 1
            and not config.data.validation_fraction,
            "no episodes are chosen at random. `--seed` sets the seed of training",
        ),
        "data": (
            config.online and DataSettings.parse(requested.get("data", {})) != DataSettings(),
            "online training reads no data set",
        ),
    }
    for key, (applies, reason) in idle.items():
        if applies:
            raise InputError(f"The setting {key} would do nothing: {reason}. Leave it out.")
