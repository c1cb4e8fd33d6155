"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action that was not logged."""

import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tf_dt.algorithms.actor_critic.networks import StateNetwork, TwinCritics
from tf_dt.algorithms.iql.config import ImplicitQConfig
from tf_dt.layers.heads import LOG_DEVIATION_RANGE
from tf_dt.models import temporal_difference as td
from tf_dt.models.base import WindowModel
from tf_dt.models.terms import Term
from tf_dt.ops import actions, losses
from tf_dt.ops.views import last_steps
from tf_dt.specs import Tensor, Window


class ImplicitQModel(td.Bootstrapping, WindowModel, family="iql"):
    """`model(window)` has the policy's `action_logits`, `action` or both, each `[batch, 1, ...]`.

    Attributes:
        online, target: The critics and their slow copy, in units of `reward_scale`.
        state_value: An upper expectile of their values, over the actions that the logs take.
    """

    Config = ImplicitQConfig
    config: ImplicitQConfig
    takes_structured_actions = True

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        data, config, dtype = self.data, self.config, self.dtype_policy
        self.actor = StateNetwork(data, config, data.action.features, dtype=dtype)
        self.state_value = StateNetwork(data, config, 1, dtype=dtype)
        self.online = TwinCritics(data, config, dtype=dtype)
        self.target = TwinCritics(data, config, dtype=dtype)
        if numbers := data.action.numbers:
            start = keras.initializers.Constant(-1.0)
            self.log_deviation = self.add_weight((numbers,), start, name="spread", autocast=False)

    def call(self, window: Window) -> dict[str, Tensor]:
        spec, raw = self.action_spec, self.actor(td.present(self, window))
        options = sum(spec.choices)
        outputs = {"action_logits": raw[..., :options]} if options else {}
        if spec.numbers:
            centre, radius = actions.number_scale(spec)
            numbers = ops.tanh(raw[..., options:]) * radius + centre
            if options:
                return outputs | {"action_numbers": numbers}
            deviation = ops.zeros_like(numbers) + ops.exp(self._log_deviation()) * radius
            return {"action": numbers, "action_deviation": deviation}
        return outputs

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        config, observation = self.config, td.present(self, window)
        valid, a_tm1, (r_t, discount_t, observation_t, known) = td.outcome(self, window)
        logged = actions.features(self.action_spec, a_tm1[:, None])

        q = self.online(observation, logged)[..., 0]
        error = ops.stop_gradient(r_t + discount_t * self.state_value(observation_t)[:, 0, 0]) - q
        q_slow = ops.stop_gradient(ops.min(self.target(observation, logged), axis=0)[:, 0])
        advantage = q_slow - self.state_value(observation)[:, 0, 0]
        side = ops.where(advantage > 0, config.expectile, 1 - config.expectile)

        exponent = config.inverse_temperature * ops.stop_gradient(advantage)
        weight = ops.exp(ops.minimum(exponent, math.log(config.max_weight)))
        surprise = self._surprise(observation, outputs, a_tm1[:, None])[:, 0]
        return {
            "td_loss": Term(ops.sum(ops.square(error), axis=0), known),
            "expectile_loss": Term(side * ops.square(advantage), valid),
            "actor_loss": Term(weight * surprise, valid),
            "value": Term(ops.mean(q, axis=0) * config.reward_scale, valid, 0),
            "weight": Term(weight, valid, 0),
        }

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | td.NO_PENALTY

    def _surprise(self, observation: Any, outputs: Mapping[str, Tensor], action: Tensor) -> Tensor:
        """The negative log-likelihood of `[batch, 1, ...]` actions."""
        spec, total = self.action_spec, 0.0
        indices, numbers = actions.split(spec, action)
        if spec.choices:
            legal = actions.legal(self.data, last_steps(observation, self.history_steps))
            kept = actions.masked(outputs["action_logits"], legal, actions.one_hots(spec, indices))
            total += actions.cross_entropy(spec, kept, indices)
        if spec.numbers:
            centre, radius = actions.number_scale(spec)
            error = (actions.predicted_numbers(spec, outputs) - centre) / radius - numbers
            total += ops.sum(losses.gaussian_surprise(error, ops.exp(self._log_deviation())), -1)
        return total

    def _log_deviation(self) -> Tensor:
        return ops.clip(self.log_deviation, *LOG_DEVIATION_RANGE)
