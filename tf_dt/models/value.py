"""What models that learn from temporal differences have in common: a target network."""

import keras
from keras import ops

from tf_dt.models.base import WindowModel
from tf_dt.models.config import ValueConfig
from tf_dt.ops.views import Transition, first_steps, transition
from tf_dt.specs import Tensor, Window, WindowSpec


class ValueModel(WindowModel):
    """Its windows have one step, and a future of `n_steps`. `model(window)` is about that step.

    Attributes:
        online: The network that learns values.
        target: A slow copy of it, which follows inside the training step.
    """

    config: ValueConfig
    online: keras.layers.Layer
    target: keras.layers.Layer

    def freeze_target(self) -> None:
        """Call it once both networks have their weights."""
        self.target.set_weights(self.online.get_weights())
        self.target.trainable = False

    @property
    def window_spec(self) -> WindowSpec:
        return WindowSpec(1, self.history_steps, self.clips_rewards, self.config.n_steps)

    def fields_read(self) -> list[str]:
        return ["observation", "action", "reward", "discount"]

    def present(self, window: Window) -> Tensor:
        """The observation of the window's step, with its history."""
        observation = self.checked(window, ["observation"])["observation"]
        return first_steps(observation, self.history_steps + 1)

    def outcome(self, window: Window) -> tuple[Tensor, Transition]:
        """The action of the window's step, and what came of it."""
        window, now = self.checked(window), self.history_steps
        return window["action"][:, now], transition(window, now, self.config.discount)

    def masks(self, window: Window) -> dict[str, Tensor]:
        """A `td_` term needs to know what followed its step. The others do not."""
        valid = self.checked(window, ["action"])["valid"][:, self.history_steps]
        known = ops.logical_and(valid, self.outcome(window)[1].known)
        return {t.name: known if t.name.startswith("td_") else valid for t in self.trackers}

    def after_update(self, updates: Tensor) -> None:
        due = ops.convert_to_tensor(updates) % self.config.target_period == 0
        rate = self.config.target_rate * ops.cast(due, "float32")
        for slow, fast in zip(self.target.weights, self.online.weights, strict=True):
            slow.assign((1 - rate) * slow + rate * fast)
