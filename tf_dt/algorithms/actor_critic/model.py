"""CQL for continuous actions (Kumar et al. 2020): soft actor-critic with a conservative critic."""

import math
from collections.abc import Mapping
from typing import Any

from keras import ops

from tf_dt.algorithms.actor_critic.actor import SquashedActor
from tf_dt.algorithms.actor_critic.config import ActorCriticConfig
from tf_dt.algorithms.actor_critic.networks import TwinCritics
from tf_dt.errors import InputError
from tf_dt.layers import Encoder
from tf_dt.layers.heads import centre_and_radius
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models import temporal_difference as td
from tf_dt.models.base import WindowModel
from tf_dt.models.optimizer import ParameterGroup
from tf_dt.models.terms import Term
from tf_dt.ops import losses, random
from tf_dt.specs import Tensor, Window

LOG_DEVIATION_RANGE = -20.0, 2.0


class ActorCriticModel(td.Bootstrapping, WindowModel, family="actor_critic"):
    """`model(window)` has the likeliest `action` and its Gaussian, each `[batch, 1, size]`.

    Each loss reaches only the weights that it is meant for.
    """

    Config = ActorCriticConfig
    Actor = SquashedActor
    config: ActorCriticConfig

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        data, config, dtype = self.data, self.config, self.dtype_policy
        if data.action.discrete:
            raise InputError(
                f"This model needs continuous actions, but the data has {data.action}."
            )
        self.centre, self.radius = centre_and_radius(self.action_spec.low, self.action_spec.high)
        self.actor = Encoder(data.observation, config, config.hidden, dtype=dtype)
        self.actor_head = linear_embedding(self.actor.size, 2 * data.action.size, "float32")
        self.online = TwinCritics(data, config, dtype=dtype)
        self.target = TwinCritics(data, config, dtype=dtype)
        self.log_temperature = self.add_weight((), "zeros", name="log_temperature", autocast=False)

    def call(self, window: Window) -> dict[str, Tensor]:
        mean, log_deviation = self._gaussian(td.present(self, window))
        squashed = ops.tanh(mean)
        return {
            "action": squashed * self.radius + self.centre,
            # To first order, in the action's own units.
            "action_deviation": (1 - ops.square(squashed)) * ops.exp(log_deviation) * self.radius,
            "mean": mean,
            "log_deviation": log_deviation,
        }

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        observation, size = td.present(self, window), self.data.action.size
        valid, a_tm1, (r_t, discount_t, observation_t, known) = td.outcome(self, window)
        samples = self.config.action_samples
        uniform = random.uniform(random.window_keys(window)[:, 0], 3 * samples + 1, size)
        anywhere, for_next, for_now = ops.split(uniform, [samples, 2 * samples], axis=1)
        mean_t, log_deviation_t = map(ops.stop_gradient, self._gaussian(observation_t))
        own, own_density = squashed_draw(outputs["mean"], outputs["log_deviation"], for_now)
        later, later_density = squashed_draw(mean_t, log_deviation_t, for_next)

        # The critics: the data's action first, then those that estimate the integral of exp Q.
        logged = ((a_tm1 - self.centre) / self.radius)[:, None]
        actions = ops.concatenate([logged, own[:, 1:], later, 2 * anywhere - 1], axis=1)
        even_density = ops.full_like(later_density, -size * math.log(2))
        densities = ops.concatenate([own_density[:, 1:], later_density, even_density], axis=1)
        q = self.online(observation, ops.stop_gradient(actions))
        gap = losses.sampled_conservative_gap(q[..., 0], q[..., 1:], ops.stop_gradient(densities))
        q_t = ops.min(self.target(observation_t, ops.tanh(mean_t)), axis=0)[:, 0]
        error = ops.stop_gradient(r_t + discount_t * q_t) - q[..., 0]

        # The actor, and the temperature that holds its entropy at -1 for each dimension.
        q_own = ops.min(self.online(observation, own[:, :1], frozen=True), axis=0)[:, 0]
        entropy, temperature = -own_density[:, 0], ops.exp(self.log_temperature)
        distance = losses.squared_error(ops.tanh(outputs["mean"]), logged)
        return {
            "td_loss": Term(ops.sum(ops.square(error), axis=0), known),
            "conservative_loss": Term(ops.sum(gap, axis=0), valid, self.config.cql_alpha),
            "actor_loss": Term(-q_own - ops.stop_gradient(temperature) * entropy, valid),
            "cloning_loss": Term(distance[:, 0], valid, self.config.cloning_weight),
            "temperature_loss": Term(temperature * ops.stop_gradient(entropy + size), valid),
            "value": Term(ops.mean(q[..., 0], axis=0) * self.config.reward_scale, valid, 0),
            "entropy": Term(entropy, valid, 0),
        }

    def parameter_groups(self) -> list[ParameterGroup]:
        actor = [*self.actor.weights, *self.actor_head.weights, self.log_temperature]
        return [ParameterGroup(actor, self.config.actor_rate)]

    def _gaussian(self, observation: Any) -> tuple[Tensor, Tensor]:
        mean, log_deviation = ops.split(self.actor_head(ops.relu(self.actor(observation))), 2, -1)
        return mean, ops.clip(log_deviation, *LOG_DEVIATION_RANGE)


def squashed_draw(mean: Tensor, log_deviation: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh of a Gaussian draw for each row of `uniform` numbers, and its log density."""
    noise = random.as_normal(uniform)
    raw = mean + ops.exp(log_deviation) * noise
    gaussian = -(ops.square(noise) + math.log(2 * math.pi)) / 2 - log_deviation
    log_slope = 2 * (math.log(2) - raw - ops.softplus(-2 * raw))  # log(1 - tanh²), without log 0
    return ops.tanh(raw), ops.sum(gaussian - log_slope, axis=-1)
