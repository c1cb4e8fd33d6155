"""Upside-down RL (Lee et al. 2022, D) and, without the return, BC on a representation (C)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from keras import ops

from tf_dt.algorithms.udrl.config import FeedForwardConfig
from tf_dt.layers import Encoder, Mlp
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models import supervised
from tf_dt.models.base import WindowModel
from tf_dt.models.data import Data
from tf_dt.models.terms import Term
from tf_dt.ops.views import last_steps
from tf_dt.policies.return_actor import ReturnActor
from tf_dt.specs import Tensor, Window, WindowSpec


class FeedForwardModel(WindowModel, family="feed_forward"):
    """An MLP for each slot, which reads one step's features and the tokens before that slot."""

    Config: ClassVar[type[FeedForwardConfig]] = FeedForwardConfig
    Actor = ReturnActor
    config: FeedForwardConfig
    takes_structured_actions = True

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        config, dtype = self.config, self.dtype_policy
        (first, *later), width = config.head_layers, config.head_layers[-1]
        self.encoder = Encoder(self.data.observation, config, config.hidden, dtype=dtype)
        self.fields = supervised.make_heads(self, width)
        self.return_detail = supervised.make_return_detail(self, width)
        inputs = {slot: self.encoder.size + n * width for n, slot in enumerate(self.fields)}
        predicted = supervised.predicted_slots(self)
        self.joins = {slot: linear_embedding(inputs[slot], first, dtype) for slot in predicted}
        self.mlps = {slot: Mlp(first, later, dtype=dtype) for slot in predicted}
        self.later_actions = supervised.make_later_actions(self, width)

    @property
    def window_spec(self) -> WindowSpec:
        return supervised.with_later_actions(self, super().window_spec)

    def call(self, window: Window) -> dict[str, Tensor]:
        window = self.checked(window)
        steps = last_steps(window, self.history_steps)
        return self.outputs_for(self.encoder(window["observation"]), steps)

    def outputs_for(self, features: Tensor, steps: Window) -> dict[str, Tensor]:
        if self.config.freeze_encoder:
            features = ops.stop_gradient(features)
        tokens, hidden = supervised.tokens(self, steps), {}
        for slot, join in self.joins.items():
            earlier = list(tokens.values())[: list(tokens).index(slot)]
            joined = join(ops.concatenate([ops.relu(features), *earlier], axis=-1))
            hidden[slot] = ops.relu(self.mlps[slot](joined))
        return supervised.predictions(self, hidden, steps["valid"])

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        steps = supervised.steps_of(self, window)
        return supervised.terms(self, steps, outputs, steps["valid"])

    def fields_read(self) -> list[str]:
        return supervised.fields_read(self)

    def adapt(self, episodes: Data) -> None:
        super().adapt(episodes)
        supervised.adapt(self, episodes)

    def describe_fit(self, episodes: Data) -> list[str]:
        return supervised.describe_clamping(self, episodes)

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | supervised.unused_settings(self)
