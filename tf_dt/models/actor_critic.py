"""CQL for continuous actions (Kumar et al. 2020): soft actor-critic with a conservative critic."""

import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tf_dt.errors import InputError
from tf_dt.layers.dropout import random_bits
from tf_dt.layers.heads import centre_and_radius
from tf_dt.layers.mlp import Mlp
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models.config import ActorCriticConfig
from tf_dt.models.encoders import Encoder, ObservationTokens
from tf_dt.models.value import ValueModel
from tf_dt.ops import losses
from tf_dt.ops.sampling import as_uniform
from tf_dt.specs import DataSpec, ReturnRange, Tensor, Window, blank_window

LOG_DEVIATION_RANGE = -20.0, 2.0


class TwinCritics(keras.layers.Layer):
    """Two MLPs on an observation and an action in [-1, 1].

    Their first layer is the sum of a part for each, so many actions share the observation's part.
    """

    def __init__(self, data: DataSpec, config: ActorCriticConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        dtype, actions = self.dtype_policy, data.action.size
        self.encoders = [Encoder(data.observation, config, (), dtype=dtype) for _ in range(2)]
        size = self.encoders[0].size
        self.action_kernels = [
            self.add_weight(
                (actions, size), keras.initializers.RandomUniform(-0.3, 0.3), name="kernel"
            )
            for _ in range(2)
        ]
        self.mlps = [Mlp(size, config.hidden, dtype=dtype) for _ in range(2)]
        # Values run into the hundreds, where bfloat16 cannot tell a step's reward from none.
        self.heads = [Mlp(self.mlps[0].size, [1], dtype="float32") for _ in range(2)]

    def call(self, observation: Any, actions: Tensor, frozen: bool = False) -> Tensor:
        """`[batch, samples, size]` actions to `[2, batch, samples]` values."""
        values = []
        for encoder, kernel, mlp, head in zip(
            self.encoders, self.action_kernels, self.mlps, self.heads, strict=True
        ):
            state = encoder(observation)
            if frozen:
                state, kernel = ops.stop_gradient(state), ops.stop_gradient(kernel)
            flat = ops.reshape(ops.cast(actions, state.dtype), (-1, actions.shape[-1]))
            joined = state + ops.reshape(
                ops.matmul(flat, kernel), (-1, actions.shape[1], state.shape[-1])
            )
            values.append(head(mlp(joined, frozen=frozen), frozen=frozen)[..., 0])
        return ops.stack(values)


@keras.saving.register_keras_serializable("tf_dt")
class ActorCriticModel(ValueModel):
    """`model(window)` has the `action` to play and its Gaussian, each `[batch, 1, size]`.

    One optimizer serves all parts: each loss reaches only the weights that it is meant for.
    """

    Config = ActorCriticConfig
    config: ActorCriticConfig

    def __init__(
        self,
        data: DataSpec,
        config: ActorCriticConfig,
        returns: Mapping[str, ReturnRange],
        **kwargs: Any,
    ) -> None:
        if data.action.discrete:
            raise InputError(
                f"This model needs continuous actions, but the data has {data.action}."
            )
        super().__init__(data, config, returns, **kwargs)
        dtype = self.dtype_policy
        self.centre, self.radius = centre_and_radius(data.action.low, data.action.high)
        self.actor = Encoder(data.observation, config, config.hidden, dtype=dtype)
        self.actor_head = linear_embedding(self.actor.size, 2 * data.action.size, "float32")
        self.online = TwinCritics(data, config, dtype=dtype)
        self.target = TwinCritics(data, config, dtype=dtype)
        self.log_temperature = self.add_weight((), "zeros", name="log_temperature", autocast=False)
        self.seed_generator = keras.random.SeedGenerator()
        weights = {"td_loss": 1.0, "conservative_loss": config.cql_alpha, "actor_loss": 1.0}
        self.finish_building(weights | {"temperature_loss": 1.0, "value": 0.0, "entropy": 0.0})
        blank = blank_window(data, 1, self.history_steps + 1)
        for critics in (self.online, self.target):
            critics(blank["observation"], blank["action"])
        self.freeze_target()

    def encoders(self) -> list[ObservationTokens]:
        return [e.tokens for e in (self.actor, *self.online.encoders, *self.target.encoders)]

    def call(self, window: Window) -> dict[str, Tensor]:
        mean, log_deviation = self._gaussian(self.present(window))
        action = ops.tanh(mean) * self.radius + self.centre
        return {"action": action, "mean": mean, "log_deviation": log_deviation}

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        observation, size = self.present(window), self.data.action.size
        a_tm1, (r_t, discount_t, observation_t, _) = self.outcome(window)
        samples, batch = self.config.action_samples, ops.shape(r_t)[0]
        uniform = as_uniform(random_bits(self.seed_generator.state, (batch, 3 * samples + 1, size)))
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
        return {
            "td_loss": ops.sum(ops.square(error), axis=0),
            "conservative_loss": ops.sum(gap, axis=0),
            "actor_loss": -q_own - ops.stop_gradient(temperature) * entropy,
            "temperature_loss": temperature * ops.stop_gradient(entropy + size),
            "value": ops.mean(q[..., 0], axis=0),
            "entropy": entropy,
        }

    def slowed(self) -> list[tuple[keras.Variable, float]]:
        actor = [*self.actor.trainable_weights, *self.actor_head.trainable_weights]
        return [(weight, self.config.actor_rate) for weight in [*actor, self.log_temperature]]

    def after_update(self, updates: Tensor) -> None:
        super().after_update(updates)
        self.seed_generator.next()  # Here, so that validation leaves the random state alone.

    def _gaussian(self, observation: Any) -> tuple[Tensor, Tensor]:
        mean, log_deviation = ops.split(self.actor_head(ops.relu(self.actor(observation))), 2, -1)
        return mean, ops.clip(log_deviation, *LOG_DEVIATION_RANGE)


def squashed_draw(mean: Tensor, log_deviation: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh of a Gaussian draw for each row of `uniform` numbers, and its log density."""
    noise = math.sqrt(2) * ops.erfinv(2 * uniform - 1)
    raw = mean + ops.exp(log_deviation) * noise
    gaussian = -(ops.square(noise) + math.log(2 * math.pi)) / 2 - log_deviation
    log_slope = 2 * (math.log(2) - raw - ops.softplus(-2 * raw))  # log(1 - tanh²), without log 0
    return ops.tanh(raw), ops.sum(gaussian - log_slope, axis=-1)
