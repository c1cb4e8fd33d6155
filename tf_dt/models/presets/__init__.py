"""Named settings, and models made from them to fit a data set."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tf_dt.envs.atari import games
from tf_dt.errors import unknown
from tf_dt.models.actor_critic import ActorCriticModel
from tf_dt.models.base import WindowModel
from tf_dt.models.config import ModelConfig, QConfig
from tf_dt.models.feed_forward import FeedForwardModel
from tf_dt.models.q import QModel
from tf_dt.models.representation import RepresentationModel
from tf_dt.models.sequence import SequenceModel
from tf_dt.settings import merge, read_toml
from tf_dt.specs import DataSpec, ReturnRange, observation_items

PRESETS = {
    name: tables
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for name, tables in read_toml(path).items()
}

FAMILIES: dict[str, type[WindowModel]] = {
    "sequence": SequenceModel,
    "feed_forward": FeedForwardModel,
    "representation": RepresentationModel,
    "q": QModel,
    "actor_critic": ActorCriticModel,
}

SIZED_FROM_DATA = ("context", "timesteps", "return_scale", "support")
"""Settings that weights are trained under, and that a preset may leave to the data."""

CONTEXT = 20
BATCH_SIZE = 64
PIXELS_IN_A_BATCH = 16_000_000


class Data(Protocol):
    """What a preset needs to know of `Episodes`."""

    @property
    def spec(self) -> DataSpec: ...

    @property
    def longest(self) -> int: ...

    @property
    def reward_range(self) -> tuple[float, float]: ...

    @property
    def has_time_outs(self) -> bool: ...

    def return_ranges(self, clip_rewards: bool) -> dict[str, ReturnRange]: ...

    def mean_and_deviation(self, key: str) -> tuple[np.ndarray, np.ndarray]: ...


def from_preset(name: str, episodes: Data, **settings: Any) -> WindowModel:
    """A new model for `episodes`. `settings` override the preset's; see `docs/models.md`."""
    layers = preset_for(name, episodes, {"model": settings})["model"]
    return build_model(config_class(layers).parse(layers, origin=name), episodes)


def config_class(settings: Mapping[str, Any]) -> type[ModelConfig]:
    family = str(settings.get("family", "sequence"))
    if family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    return FAMILIES[family].Config


def build_model(config: ModelConfig, episodes: Data) -> WindowModel:
    returns = episodes.return_ranges(config.clips_rewards_of(episodes.spec))
    model = FAMILIES[config.family](episodes.spec, config, returns if config.reads_returns else {})
    for reader in model.encoders():
        if reader.vector_sizes and config.standardise:
            means, spreads = zip(
                *map(episodes.mean_and_deviation, reader.vector_sizes), strict=True
            )
            reader.standardise(np.concatenate(means), np.concatenate(spreads))
    return model


def preset(name: str, *conditions: str) -> dict[str, Any]:
    """A preset's tables, over those that it extends, under its `when` tables for `conditions`.

    A `when` table that names a preset to use `instead` replaces all of them.
    """
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    tables = dict(PRESETS[name])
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
    conditions = ["discrete" if spec.action.discrete else "continuous"]
    conditions += ["images" if images else "vectors"]
    if online:
        conditions += ["online", f"online_{conditions[-1]}"]
    chosen = merge(preset(name, *conditions), overrides)
    model = chosen["model"] if isinstance(chosen.get("model"), Mapping) else {}

    delayed = any(task.delayed_rewards for task in spec.tasks)
    is_atari = spec.action == games.ACTIONS
    clip_rewards = bool(model.get("clip_rewards", is_atari and not delayed))
    ranges = episodes.return_ranges(clip_rewards).values()
    context = min(CONTEXT, episodes.longest)
    pixels = context * sum(math.prod(image.shape) for image in images)
    fitted = {
        "context": context,
        "timesteps": episodes.longest,
        "clip_rewards": clip_rewards,
        "return_scale": max(max(-r.low, r.high) for r in ranges) / 2 or 1.0,
        # Greedy play can wait for ever for a ball that it never serves.
        "inference": {"action_temperature": float(is_atari)},
    }
    discount = model.get("discount", QConfig.model_fields["discount"].default)
    if not is_atari and isinstance(discount, float | int) and discount < 1:
        fitted["support"] = _support(episodes, clip_rewards, 1 / (1 - discount), online)
    settings = config_class(model).model_fields
    from_data = {
        "model": {key: value for key, value in fitted.items() if key in settings},
        "training": {"batch_size": min(BATCH_SIZE, max(1, PIXELS_IN_A_BATCH // max(1, pixels)))},
    }
    return merge(from_data, chosen)


def _support(episodes: Data, clipped: bool, horizon: float, online: bool) -> list[float]:
    """The range of values that C51's atoms must cover."""
    rewards = np.clip(episodes.reward_range, -1, 1) if clipped else np.array(episodes.reward_range)
    if online or not rewards.any():  # Better play may meet rewards of either sign.
        rewards = np.array([-1, 1]) * (np.abs(rewards).max() or 1.0)
    bounds = rewards * horizon
    if not (online or episodes.has_time_outs):  # Sparse rewards add up to far less than that.
        ranges = episodes.return_ranges(clipped).values()
        reach = max(0, *(r.high for r in ranges)) - min(0, *(r.low for r in ranges))
        reach += np.ptp(rewards) * (rewards[0] < 0 < rewards[1])
        bounds = bounds.clip(-(reach or 1), reach or 1)
    return [float(f"{bound:.6g}") for bound in bounds]
