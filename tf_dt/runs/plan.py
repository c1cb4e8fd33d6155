"""From what the user asked for to a run's whole config, and its data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tf_dt.data.episodes import Episodes
from tf_dt.errors import InputError
from tf_dt.models.config import QConfig
from tf_dt.models.presets import SIZED_FROM_DATA, config_class, preset, preset_for
from tf_dt.runs.config import FINE_TUNE, Inputs, RunConfig
from tf_dt.runs.folder import Run
from tf_dt.settings import merge, read_toml
from tf_dt.training.online.exploration import probe

FINE_TUNING = read_toml(Path(__file__).with_name(f"{FINE_TUNE}.toml"))


class Plan(NamedTuple):
    """For online training, `episodes` are a little random play, which shows the environments."""

    config: RunConfig
    episodes: Episodes
    validation: Episodes | None


def make_plan(
    requested: Mapping[str, Any], origin: str, resumed: Mapping[str, Any] | None = None
) -> Plan:
    """`requested` is what `requested_settings` returns, and `resumed` the run's config so far."""
    inputs = Inputs.parse(requested, origin=origin)
    trained = Run.at(inputs.init).read_config() if inputs.init else None
    if inputs.preset == FINE_TUNE:
        if trained is None:
            raise InputError("Name a preset or, to fine-tune, a pretrained run: `--init RUN`.")
        base = _fine_tuning(trained)
    else:
        base = {"data": preset(inputs.preset).get("data", {})}
    inputs = Inputs.parse(base, requested, origin=origin)

    if online := inputs.online:
        if inputs.data.sources or inputs.preset == FINE_TUNE:
            raise InputError("Online training takes a preset such as `c51`, and no `--data`.")
        episodes, validation = probe(online, inputs.seed), None
    else:
        episodes, validation = inputs.data.load(inputs.seed)

    settings = merge(base, requested)
    if inputs.preset != FINE_TUNE:
        # What weights were trained under must not be chosen again, from other data or rules.
        if earlier := resumed or trained:
            own = preset_for(inputs.preset, episodes, settings)["model"]
            if own.get("family", "sequence") == earlier["model"]["family"]:
                kept = {key: x for key, x in earlier["model"].items() if key in SIZED_FROM_DATA}
                settings = merge({"model": kept}, settings)
        settings = preset_for(inputs.preset, episodes, settings, online=bool(online))
    config = RunConfig.parse(settings, origin=origin)
    if online and not isinstance(config.model, QConfig):
        raise InputError(f"Only Q-networks such as dqn and c51 learn online, not {config.preset}.")
    return Plan(config, episodes, validation)


def _fine_tuning(trained: Mapping[str, Any]) -> dict[str, Any]:
    inherited = {table: trained[table] for table in ("model", "optimizer", "augment")}
    settings = merge(inherited, FINE_TUNING["every"], FINE_TUNING[trained["model"]["family"]])
    known = config_class(settings["model"]).model_fields
    return settings | {"model": {key: x for key, x in settings["model"].items() if key in known}}
