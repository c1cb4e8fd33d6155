"""An actor-critic in a rollout."""

from collections.abc import Mapping

from keras import ops

from tf_dt.policies.actor import Actor
from tf_dt.specs import Tensor


class SquashedActor(Actor):
    """Draws from the Gaussian before its tanh, as training does."""

    def perturbed(self, outputs: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        raw = outputs["mean"] + noise * ops.exp(outputs["log_deviation"])
        return ops.tanh(raw) * self.model.radius + self.model.centre
