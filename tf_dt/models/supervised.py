"""For models that predict the data's own returns, actions and rewards: heads, tokens and terms.

Such a model keeps what `make_heads` gives as `fields`, a `ReturnDetail` as `return_detail`, and
what `make_later_actions` gives as `later_actions`.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pydantic
from keras import ops
from pydantic import Field

from tf_dt.layers import heads
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models.chunks import LaterActions
from tf_dt.models.config import ModelConfig
from tf_dt.models.data import Data, returns_to_go, sample_episodes
from tf_dt.models.terms import Term
from tf_dt.ops import actions
from tf_dt.ops.views import blank_padding, last_steps
from tf_dt.specs import Tensor, Window, WindowSpec

WINDOW_KEYS = {"return": "return_to_go", "action": "action", "reward": "reward"}

NARROW_RETURNS = 0.02
"""Returns whose range is below this share of their size look alike once they are scaled."""

MOST_DETAIL_STEPS = 10_000


class SupervisedConfig(ModelConfig, frozen=True):
    """See docs/models.md."""

    kept_with_weights: ClassVar[tuple[str, ...]] = (
        *ModelConfig.kept_with_weights,
        *("return_scale", "return_step", "truncate_returns", "return_detail_steps"),
    )
    fine_tuning: ClassVar[dict[str, Any]] = {
        "optimizer": {"learning_rate": 1e-4, "weight_decay": 1e-2}  # Lee et al. 2022, B.2
    }

    return_token: bool = True
    return_range: tuple[int, int] | None = None
    return_step: float = Field(default=1.0, gt=0)
    truncate_returns: bool = False
    return_scale: float = Field(default=1.0, gt=0)
    return_detail_steps: int = Field(default=0, ge=0, le=MOST_DETAIL_STEPS)
    return_head: bool = False
    reward_head: bool = False
    return_loss_weight: float = Field(default=1.0, ge=0)
    reward_loss_weight: float = Field(default=1.0, ge=0)
    action_head: str = "auto"
    squash_actions: bool = True
    action_chunk: int = Field(default=1, ge=1, le=1000)

    @pydantic.model_validator(mode="after")
    def _check_returns(self) -> Self:
        if self.return_range and not 0 < self.return_range[1] - self.return_range[0] <= 65_536:
            raise ValueError(
                "return_range must be [lowest, highest], at most 65,536 apart, got "
                f"{list(self.return_range)}"
            )
        return self

    @classmethod
    def from_data(cls, episodes: Data, chosen: Mapping[str, Any], online: bool) -> dict[str, Any]:
        clip = bool(chosen.get("clip_rewards"))
        returns, bounds = episodes.returns(clip), chosen.get("return_range") or ()
        size = float(np.abs(returns).max())
        fitted = super().from_data(episodes, chosen, online) | {"return_scale": size / 2 or 1.0}
        if 0 < np.ptp(returns) < NARROW_RETURNS * size and not (bounds or online):
            fitted["return_detail_steps"] = min(episodes.longest, MOST_DETAIL_STEPS)
        has_fractions = (np.append(returns, episodes.reward_range) % 1).any() and not online
        if has_fractions and np.shape(bounds) == (2,) and np.asarray(bounds).dtype.kind in "if":
            sampled = [returns_to_go(e.reward, clip) for e in sample_episodes(episodes)]
            fitted["return_step"] = _finest_step(np.concatenate([returns, *sampled]), *bounds)
        return fitted

    @classmethod
    def from_version_1(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        scale = max(stored.get("return_scale", 1.0), 1e-6)
        return super().from_version_1(stored) | {"truncate_returns": True, "return_scale": scale}

    @property
    def needs_rewards(self) -> bool:
        return self.return_token or self.return_head

    @property
    def reads_returns(self) -> bool:
        return self.return_token

    @property
    def infers_returns(self) -> bool:
        return self.return_token and self.return_head and self.return_range is not None

    @property
    def bucketed_returns(self) -> tuple[float, float] | None:
        """The lowest and highest return that it tells apart, if it reads them as buckets."""
        if not (self.return_token and self.return_range):
            return None
        return self.return_range[0] * self.return_step, self.return_range[1] * self.return_step


class ReturnDetail(keras.layers.Layer):
    """Embeds how far a return-to-go lies from the usual one at its step, in units of the spread."""

    def __init__(self, steps: int, width: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.usual, self.spread = (
            self.add_weight((steps,), start, name=name, trainable=False, autocast=False)
            for name, start in [("usual", "zeros"), ("spread", "ones")]
        )
        self.projection = linear_embedding(1, width, self.dtype_policy)

    def call(self, return_to_go: Tensor, timestep: Tensor) -> Tensor:
        step = ops.minimum(timestep, self.usual.shape[0] - 1)
        gap = (return_to_go - heads.look_up(self.usual, step)) / heads.look_up(self.spread, step)
        return self.projection(2 * ops.tanh(gap / 2)[..., None])  # Bounded: rollouts can stray.

    def adapt(self, episodes: Data, clip_rewards: bool) -> None:
        sums = np.zeros((3, self.usual.shape[0]))
        for episode in sample_episodes(episodes):
            returns = returns_to_go(episode.reward, clip_rewards)[: sums.shape[1]]
            sums[:, : len(returns)] += returns ** np.arange(3)[:, None]
        mean, mean_square = sums[1:] / np.maximum(sums[0], 1)
        least = episodes.returns(clip_rewards).std() / 4
        self.usual.assign(mean.astype(np.float32))
        self.spread.assign(np.sqrt(np.maximum(mean_square - mean**2, least**2)).astype(np.float32))


def make_heads(model: Any, width: int) -> dict[str, heads.Head]:
    """What embeds and predicts each slot, in the order in which a step reveals them."""
    config, slots = model.config, dict[str, heads.Head]()
    shared: dict[str, Any] = {"width": width, "dtype": model.dtype_policy}
    if config.return_token and config.return_range:
        lowest, highest = config.return_range
        bucket = functools.partial(_bucket, config)
        slots["return"] = heads.Categorical(
            "return", highest - lowest + 1, predicted=config.return_head, encode=bucket, **shared
        )
    elif config.return_token:
        scale = config.return_scale
        slots["return"] = heads.Continuous(
            "return", -scale, scale, predicted=config.return_head, **shared
        )
    slots["action"] = heads.for_action(
        model.action_spec, config.action_head, config.squash_actions, **shared
    )
    if config.reward_head:
        slots["reward"] = heads.Categorical(
            "reward", heads.REWARD_CLASSES, encode=heads.reward_class, **shared
        )
    return slots


def make_return_detail(model: Any, width: int) -> ReturnDetail | None:
    steps = model.config.return_token and model.config.return_detail_steps
    return ReturnDetail(steps, width, dtype=model.dtype_policy) if steps else None


def make_later_actions(model: Any, width: int) -> LaterActions | None:
    count = model.config.action_chunk - 1
    return LaterActions(count, width, dtype=model.dtype_policy) if count else None


def with_later_actions(model: Any, spec: WindowSpec) -> WindowSpec:
    """The windows of a model that may predict chunks."""
    if (later := _later_actions(model)) is None:
        return spec
    return dataclasses.replace(spec, fields=later.window_fields(model.data.action))


def predict(model: Any, slot: str, hidden: Tensor) -> dict[str, Tensor]:
    outputs = model.fields[slot].predict(hidden)
    if slot == "action" and (later := _later_actions(model)) is not None:
        outputs |= later.outputs(model, hidden)
    return outputs


def adapt(model: Any, episodes: Data) -> None:
    if model.return_detail is not None:
        model.return_detail.adapt(episodes, model.clips_rewards)


def predicted_slots(model: Any) -> list[str]:
    return [slot for slot, head in model.fields.items() if head.predicted]


def fields_read(model: Any) -> list[str]:
    timed = ["timestep"] * (model.return_detail is not None)
    return ["observation", *(WINDOW_KEYS[slot] for slot in model.fields), *timed]


def tokens(model: Any, steps: Window) -> dict[str, Tensor]:
    """Each slot's `[batch, steps, width]`."""
    embedded = {slot: head(steps[WINDOW_KEYS[slot]]) for slot, head in model.fields.items()}
    if model.return_detail is not None:
        embedded["return"] += model.return_detail(steps["return_to_go"], steps["timestep"])
    return embedded


def predictions(model: Any, hidden: Mapping[str, Tensor], valid: Tensor) -> dict[str, Tensor]:
    """`action_logits` or `action`, and so on for each slot in `hidden`. Padding gives zeros."""
    outputs = [predict(model, slot, state) for slot, state in hidden.items()]
    return blank_padding({key: x for output in outputs for key, x in output.items()}, valid)


def steps_of(model: Any, window: Window) -> Window:
    """The steps that the model predicts for, with their observations only if those hold a mask."""
    keys = [key for key in model.fields_read() if key != "observation" or model.data.masked]
    keys += ["later_action", "later_valid"] * (_later_actions(model) is not None)
    return last_steps(model.checked(window, keys), model.history_steps)


def terms(
    model: Any, steps: Window, outputs: Mapping[str, Tensor], has_return: Tensor
) -> dict[str, Term]:
    config, found = model.config, dict[str, Term]()
    weights = {"return": config.return_loss_weight, "reward": config.reward_loss_weight}
    if model.data.masked:
        logits = actions.among_legal(model.data, steps, outputs["action_logits"])
        outputs = {**outputs, "action_logits": logits}
    for slot in predicted_slots(model):
        mask = has_return if slot == "return" else steps["valid"]
        for name, values in model.fields[slot].measure(outputs, steps[WINDOW_KEYS[slot]]).items():
            found[f"{slot}_{name}"] = Term(values, mask, weights.get(slot, 1.0) * (name == "loss"))
    if (later := _later_actions(model)) is not None:
        found |= later.terms(model.fields["action"], steps, outputs)
    if bounds := config.bucketed_returns:
        returns = steps["return_to_go"]
        found["returns_clamped"] = Term(ops.clip(returns, *bounds) != returns, steps["valid"], 0.0)
    return found


def describe_clamping(model: Any, episodes: Data) -> list[str]:
    bounds, returns = model.config.bucketed_returns, episodes.returns(model.clips_rewards)
    if not (outside := bounds and int((returns != returns.clip(*bounds)).sum())):
        return []
    return [
        f"{outside:,} of {len(returns):,} episodes have a return outside {bounds[0]:g} to "
        f"{bounds[1]:g}, which is clamped. TensorBoard's train/returns_clamped has the share of "
        "steps."
    ]


def unused_settings(model: Any) -> dict[str, str]:
    config = model.config
    bucketed, scaled = ("return_step", "truncate_returns"), ("return_scale",)
    if not config.return_token:
        keys = (*bucketed, *scaled, "return_range", "return_head", "return_detail_steps")
        unused = dict.fromkeys(keys, "the model has no return token")
    elif config.return_range:
        unused = dict.fromkeys(scaled, "with a return_range, returns are buckets")
    else:
        unused = dict.fromkeys(bucketed, "without a return_range, returns are numbers")
    for slot in {"return", "reward"} - set(predicted_slots(model)):
        unused[f"{slot}_loss_weight"] = f"the model does not predict the {slot}"
    if not model.data.action.numbers:
        unused["squash_actions"] = "the actions are discrete"
    if not hasattr(model, "later_actions"):
        unused["action_chunk"] = "this algorithm predicts one action; `dt` and `bc` predict chunks"
    return unused


def _later_actions(model: Any) -> LaterActions | None:
    return getattr(model, "later_actions", None)


def _finest_step(returns: np.ndarray, lowest: float, highest: float) -> float:
    """The smallest power of two, up to 1, in whose units the returns fit in the range."""
    for step in 2.0 ** np.arange(-60, 0):
        if returns.any() and lowest * step <= returns.min() and returns.max() <= highest * step:
            return float(step)
    return 1.0


def _bucket(config: Any, value: Tensor) -> Tensor:
    lowest, highest = config.return_range
    return heads.return_bucket(value / config.return_step, lowest, highest, config.truncate_returns)
