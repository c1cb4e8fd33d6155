"""TD3+BC (Fujimoto and Gu 2021): an actor that climbs its critic while it stays near the logs."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tf_dt.algorithms.actor_critic.networks import StateNetwork, TwinCritics
from tf_dt.algorithms.td3_bc.config import Td3Config
from tf_dt.errors import InputError
from tf_dt.models import temporal_difference as td
from tf_dt.models.base import WindowModel
from tf_dt.models.optimizer import ParameterGroup
from tf_dt.models.terms import Term
from tf_dt.ops import actions, losses, random, replicas
from tf_dt.specs import Tensor, Window


class Td3Model(td.Bootstrapping, WindowModel, family="td3_bc"):
    """`model(window)` has the policy's `action`, `[batch, 1, size]`.

    Attributes:
        online, target: The critics and their slow copy, in units of `reward_scale`.
    """

    Config = Td3Config
    config: Td3Config
    compares_rows = True  # The actor's values are divided by their mean size in the batch.

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        data, config, dtype = self.data, self.config, self.dtype_policy
        if data.action.discrete:
            raise InputError(
                f"TD3+BC needs continuous actions, but the data has {data.action}. "
                "The presets `iql` and `cql` take both kinds."
            )
        self.actor = StateNetwork(data, config, data.action.size, dtype=dtype)
        self.target_actor = StateNetwork(data, config, data.action.size, dtype=dtype)
        self.online = TwinCritics(data, config, dtype=dtype)
        self.target = TwinCritics(data, config, dtype=dtype)

    def slow_copies(self) -> list[tuple[keras.Layer, keras.Layer]]:
        return [*super().slow_copies(), (self.target_actor, self.actor)]

    def call(self, window: Window) -> dict[str, Tensor]:
        numbers = ops.tanh(self.actor(td.present(self, window)))
        return {"action": actions.join(self.action_spec, None, numbers)}

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        config, spec, observation = self.config, self.action_spec, td.present(self, window)
        valid, a_tm1, (r_t, discount_t, observation_t, known) = td.outcome(self, window)
        logged, own = (actions.features(spec, x) for x in (a_tm1[:, None], outputs["action"]))

        normal = random.as_normal(random.uniform(random.window_keys(window)[:, :1], spec.size))
        limit = config.target_noise_limit
        noise = ops.clip(config.target_noise * normal, -limit, limit)
        a_t = ops.clip(ops.tanh(self.target_actor(observation_t)) + noise, -1.0, 1.0)
        q_t = ops.min(self.target(observation_t, a_t), axis=0)[:, 0]
        q = self.online(observation, logged)[..., 0]
        error = ops.stop_gradient(r_t + discount_t * q_t) - q

        q_own = self.online(observation, own, frozen=True, count=1)[0, :, 0]
        size = replicas.total(ops.mean(ops.abs(ops.stop_gradient(q_own)))) / replicas.count()
        return {
            "td_loss": Term(ops.sum(ops.square(error), axis=0), known),
            "actor_loss": Term(-q_own / ops.maximum(size, 1e-8), valid, config.value_weight),
            "cloning_loss": Term(losses.squared_error(own, logged)[:, 0], valid),
            "value": Term(ops.mean(q, axis=0) * config.reward_scale, valid, 0),
        }

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(self.actor.weights, period=self.config.actor_period)]

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | td.NO_PENALTY
