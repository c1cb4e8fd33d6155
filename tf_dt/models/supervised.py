"""What models that predict the data's own returns, actions and rewards have in common."""

import functools
from collections.abc import Mapping
from typing import Any

from keras import ops

from tf_dt.layers import heads
from tf_dt.models.base import WindowModel
from tf_dt.models.config import SupervisedConfig
from tf_dt.ops.views import blank_padding, last_steps
from tf_dt.specs import Tensor, Window

WINDOW_KEYS = {"return": "return_to_go", "action": "action", "reward": "reward"}


class SupervisedModel(WindowModel):
    """`model(window)` has `action_logits` or a continuous `action`, each `[batch, steps, ...]`.

    With those heads it also has `return_logits` or `return`, and `reward_logits`.

    Attributes:
        fields: What embeds and predicts each slot, in the order in which a step reveals them.
        predicted: The slots that have a head.
    """

    config: SupervisedConfig

    def add_fields(self, width: int) -> None:
        config, action = self.config, self.data.action
        shared: dict[str, Any] = {"width": width, "dtype": self.dtype_policy}
        slots: dict[str, heads.Field] = {}
        if config.return_token and config.return_range:
            lowest, highest = config.return_range
            bucket = functools.partial(heads.return_bucket, lowest=lowest, highest=highest)
            slots["return"] = heads.Categorical(
                highest - lowest + 1, bucket, predicted=config.return_head, **shared
            )
        elif config.return_token:
            scale = config.return_scale
            slots["return"] = heads.Continuous(
                -scale, scale, predicted=config.return_head, **shared
            )
        slots["action"] = heads.for_action(action, True, config.squash_actions, **shared)
        if config.reward_head:
            slots["reward"] = heads.Categorical(
                heads.REWARD_CLASSES, heads.reward_class, predicted=True, **shared
            )
        self.fields = slots
        self.predicted = [slot for slot, field in slots.items() if hasattr(field, "head")]

    def loss_weights(self) -> dict[str, float]:
        config = self.config
        losses = {"return": config.return_loss_weight, "reward": config.reward_loss_weight}
        weights = {
            f"{slot}_{name}": losses.get(slot, 1.0) * (name == "loss")
            for slot in self.predicted
            for name in self.fields[slot].measure_names
        }
        return weights | ({"returns_clamped": 0.0} if self.clamped_range() else {})

    def clamped_range(self) -> tuple[int, int] | None:
        """The returns that it tells apart, if it reads them as tokens."""
        return self.config.return_range if self.config.return_token else None

    def fields_read(self) -> list[str]:
        return ["observation", *(WINDOW_KEYS[slot] for slot in self.fields)]

    def field_tokens(self, steps: Window) -> dict[str, Tensor]:
        return {slot: field(steps[WINDOW_KEYS[slot]]) for slot, field in self.fields.items()}

    def predictions(self, hidden: Mapping[str, Tensor], valid: Tensor) -> dict[str, Tensor]:
        outputs = {
            slot + self.fields[slot].output_suffix: self.fields[slot].predict(hidden[slot])
            for slot in self.predicted
        }
        return blank_padding(outputs, valid)

    def has_return(self, valid: Tensor) -> Tensor:
        return valid

    def masks(self, window: Window) -> dict[str, Tensor]:
        valid = self.steps_of(window)["valid"]
        return {
            name: self.has_return(valid) if name.startswith("return_") else valid
            for name in SupervisedModel.loss_weights(self)
        }

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        steps, terms = self.steps_of(window), dict[str, Tensor]()
        for slot in self.predicted:
            field = self.fields[slot]
            measures = field.measure(outputs[slot + field.output_suffix], steps[WINDOW_KEYS[slot]])
            terms |= {f"{slot}_{name}": values for name, values in measures.items()}
        if bounds := self.clamped_range():
            returns = steps["return_to_go"]
            terms["returns_clamped"] = ops.cast(ops.clip(returns, *bounds) != returns, "float32")
        return terms

    def steps_of(self, window: Window) -> Window:
        """The steps that it predicts for, without their observations."""
        return last_steps(self.checked(window, self.fields_read()[1:]), self.history_steps)
