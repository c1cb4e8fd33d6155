"""Settings that would do nothing in a given model, so that they can be refused."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_dt.errors import InputError
from tf_dt.layers.observations import frame_tokenizer
from tf_dt.models.config import ModelConfig
from tf_dt.settings import dotted
from tf_dt.specs import observation_items

if TYPE_CHECKING:
    from tf_dt.models.base import WindowModel

_OF_FRAMES = "tokenizer", "grid", "channels", "frame_stack", "frame_differences"
_OF_RETURNS = "kappa", "return_percentile", "return_temperature", "return_samples"


def refuse_unused(
    model: "WindowModel",
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any],
    config: ModelConfig | None = None,
) -> None:
    """Refuses an override that would do nothing, unless it only repeats the default.

    Args:
        config: The one that has the overrides, if the model's own does not.
    """
    unused, values = model.unused_settings(), dotted((config or model.config).model_dump())
    usual = dotted(type(model.config).model_construct().model_dump()) | dotted(defaults)
    for key in dotted(overrides):
        if key in unused and not np.array_equal(values[key], usual.get(key)):  # type: ignore[arg-type]
            raise InputError(f"The setting {key} would do nothing: {unused[key]}. Leave it out.")


def shared_unused(model: "WindowModel") -> dict[str, str]:
    """Why each of `ModelConfig`'s own settings would do nothing, if it would."""
    config, parts = model.config, observation_items(model.data.observation).values()
    read = {
        key
        for part in parts
        if part.is_image
        for key in frame_tokenizer(part, config).settings_read
    }
    unused = dict.fromkeys({"grid", "channels"} - read, "these frames' tokenizer does not read it")
    if not any(part.is_image for part in parts):
        unused |= dict.fromkeys(_OF_FRAMES, "the observations hold no image")
    if all(part.is_image for part in parts):
        unused |= dict.fromkeys(["standardise", "vector_tokenizer"], "all observations are images")
    elif not any(part.is_numbers or part.also_number for part in parts):
        unused |= dict.fromkeys(["standardise", "vector_tokenizer"], "no observation is a quantity")

    inference = {"mask_history": "the model's policy keeps no earlier steps to hide"}
    inference["repeat_temperature"] = "only a Decision Transformer's discrete actions use it"
    if not config.infers_returns:
        inference |= dict.fromkeys(_OF_RETURNS, "the model does not draw its own returns")
    inference["regenerate_returns"] = "the model draws at most one return for a window"
    if not model.data.action.numbers:
        unused["action_range"] = "the actions are discrete"
    if model.data.action.structured:
        inference["illegal_actions"] = "an action of several parts has no action 0 to stand in"
    elif not model.data.action.discrete:
        discrete_only = "action_percentile", "illegal_actions"
        inference |= dict.fromkeys(discrete_only, "the actions are continuous")
        if "action_deviation" not in model.output_keys:
            inference["action_temperature"] = (
                "the model predicts one action and no spread, unless it is trained with "
                'action_head = "gaussian"'
            )
    return unused | {f"inference.{key}": reason for key, reason in inference.items()}
