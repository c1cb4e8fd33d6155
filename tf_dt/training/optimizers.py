"""The papers' optimizers, and Muon: Keras's own, under a schedule."""

from collections.abc import Mapping
from typing import Any, Literal

import keras
from pydantic import Field

from tf_dt.errors import InputError
from tf_dt.models.optimizer import GroupedOptimizer
from tf_dt.settings import Settings

_EMBEDDINGS = ["table", "positions", "times"]


class OptimizerSettings(Settings, frozen=True):
    """The defaults are the Multi-Game DT's.

    Attributes:
        name: `muon` orthogonalises the updates of dense kernels, and is AdamW for all else.
        warmup_steps: The rate rises linearly over these, or a tenth of all steps if that is fewer.
        final_rate: The share of the rate left at the last step, after a cosine decay.
        epsilon: Added to the denominator. By default 1e-6 for LAMB and 1e-8 for the others.
        decay_kernels_only: Spare embeddings, biases and layer norms from weight decay.
        clip_norm: The limit on the norm of the whole gradient; 0 for none.
    """

    name: Literal["lamb", "adamw", "muon", "sgd"] = "lamb"
    learning_rate: float = Field(default=3e-4, gt=0)
    warmup_steps: int = Field(default=4000, ge=0)
    final_rate: float = Field(default=1.0, ge=0, le=1)
    beta_2: float = Field(default=0.999, gt=0, lt=1)
    epsilon: float | None = Field(default=None, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    decay_kernels_only: bool = False
    clip_norm: float = Field(default=1.0, ge=0)

    def refuse_unused(self, overrides: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """Refuses an override that would do nothing, unless it only repeats the default."""
        unused = {} if self.weight_decay else {"decay_kernels_only": "there is no weight_decay"}
        if self.name == "sgd":
            unused |= dict.fromkeys(["beta_2", "epsilon"], "SGD keeps no second moment")
        for key in unused.keys() & overrides.keys():
            if getattr(self, key) != defaults.get(key, type(self).model_fields[key].default):
                raise InputError(f"The optimizer's {key} would do nothing: {unused[key]}.")

    def make(self, steps: int | None) -> keras.optimizers.Optimizer:
        return _make(self, steps)


def make_optimizer(steps: int | None = None, **settings: Any) -> keras.optimizers.Optimizer:
    """LAMB with warm-up and gradient clipping, or whatever `OptimizerSettings` are given.

    Its `learning_rate` is the peak rate. Callbacks may set it, and warm-up and decay still apply.

    Args:
        steps: The length of training, which a `final_rate` below 1 needs.
    """
    chosen = OptimizerSettings.parse(settings, origin="optimizer")
    chosen.refuse_unused(settings, {})
    return chosen.make(steps)


def _make(chosen: OptimizerSettings, steps: int | None) -> keras.optimizers.Optimizer:
    if steps is None and chosen.final_rate < 1:
        raise InputError("A final_rate below 1 needs `steps`, the length of training.")
    warmup = chosen.warmup_steps if steps is None else min(chosen.warmup_steps, steps // 10)
    schedule = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=1 / (warmup + 1),
        warmup_target=1.0 if warmup else None,
        warmup_steps=warmup,
        decay_steps=1 if steps is None else steps - warmup,
        alpha=chosen.final_rate,
    )
    rate = chosen.learning_rate
    shared = {
        "weight_decay": chosen.weight_decay or None,
        "global_clipnorm": chosen.clip_norm or None,
    }
    epsilon = chosen.epsilon or (1e-6 if chosen.name == "lamb" else 1e-8)
    if chosen.name == "sgd":
        optimizer = keras.optimizers.SGD(rate, **shared)
    elif chosen.name == "muon":
        optimizer = keras.optimizers.Muon(
            rate,
            adam_beta_2=chosen.beta_2,
            adam_weight_decay=shared["weight_decay"],
            epsilon=epsilon,
            exclude_layers=_EMBEDDINGS,
            rms_rate=0.2,  # Updates as large as AdamW's, so that one learning rate serves both.
            **shared,
        )
    else:
        # Keras's Adam decouples its weight decay, and so is AdamW.
        kind = keras.optimizers.Lamb if chosen.name == "lamb" else keras.optimizers.Adam
        optimizer = kind(rate, beta_2=chosen.beta_2, epsilon=epsilon, **shared)
    spared = ["bias", "gamma", "beta", *_EMBEDDINGS] if chosen.decay_kernels_only else []
    return GroupedOptimizer(optimizer, schedule, spared)
