"""Named settings, and models made from them to fit a data set."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tf_dt import atari
from tf_dt.errors import unknown
from tf_dt.models.config import SequenceConfig
from tf_dt.models.sequence import SequenceModel
from tf_dt.settings import merge, read_toml
from tf_dt.specs import DataSpec, ReturnRange, observation_items

PRESETS = read_toml(Path(__file__).with_suffix(".toml"))

CONTEXT = 20
BATCH_SIZE = 64
PIXELS_IN_A_BATCH = 16_000_000


class Data(Protocol):
    """What a preset needs to know of `Episodes`."""

    @property
    def spec(self) -> DataSpec: ...

    @property
    def longest(self) -> int: ...

    def return_ranges(self, clip_rewards: bool) -> dict[str, ReturnRange]: ...

    def mean_and_deviation(self, key: str) -> tuple[np.ndarray, np.ndarray]: ...


def from_preset(name: str, episodes: Data, **settings: Any) -> SequenceModel:
    """A new model for `episodes`. `settings` override the preset's; see `docs/models.md`."""
    layers = preset_for(name, episodes, {"model": settings})["model"]
    return build_model(SequenceConfig.parse(layers, origin=name), episodes)


def build_model(config: SequenceConfig, episodes: Data) -> SequenceModel:
    clipped = config.clips_rewards_of(episodes.spec)
    model = SequenceModel(episodes.spec, config, episodes.return_ranges(clipped))
    if keys := model.observation_tokens.vector_sizes:
        means, deviations = zip(*map(episodes.mean_and_deviation, keys), strict=True)
        model.observation_tokens.standardise(np.concatenate(means), np.concatenate(deviations))
    return model


def preset(name: str) -> dict[str, Any]:
    """A preset's tables, with those that it extends filled in."""
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    tables = dict(PRESETS[name])
    return merge(preset(tables.pop("extends")), tables) if "extends" in tables else tables


def preset_for(name: str, episodes: Data, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A preset under `overrides`, with whatever both leave open chosen from the data."""
    chosen = merge(preset(name), overrides)
    spec = episodes.spec
    delayed = any(task.delayed_rewards for task in spec.tasks)
    is_atari = spec.action == atari.ACTIONS
    model = chosen["model"] if isinstance(chosen["model"], Mapping) else {}
    clip_rewards = bool(model.get("clip_rewards", is_atari and not delayed))
    ranges = episodes.return_ranges(clip_rewards).values()
    context = min(CONTEXT, episodes.longest)
    images = [part for part in observation_items(spec.observation).values() if part.is_image]
    pixels = context * sum(math.prod(image.shape) for image in images)
    from_data = {
        "model": {
            "context": context,
            "timesteps": episodes.longest,
            "clip_rewards": clip_rewards,
            "return_scale": max(max(-r.low, r.high) for r in ranges) / 2 or 1.0,
            # Greedy play can wait for ever for a ball that it never serves.
            "inference": {"action_temperature": float(is_atari)},
        },
        "training": {"batch_size": min(BATCH_SIZE, max(1, PIXELS_IN_A_BATCH // max(1, pixels)))},
    }
    return merge(from_data, chosen)
