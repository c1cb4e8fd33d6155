"""What every model does in play: pure functions of explicit state, in `keras.ops`."""

import math
from typing import Any

import numpy as np
from keras import ops

from tf_dt.models.base import WindowModel
from tf_dt.ops import sampling
from tf_dt.ops.views import blank_padding, push, replace_last
from tf_dt.specs import State, Tensor, Window, blank_window, observation_items


class WindowActor:
    """Keeps a rolling `Window` of `steps` steps and their history. A subclass decides from it.

    The state is flat, and each entry has a row for each environment:

        target_return   what to ask for at an episode's start; NaN lets the model choose
        action_mask     the discrete actions that may be played
        seed            advances with each draw
        action          what `act` chose; overwrite it if another action is played
        drawn_action    the same, except where an illegal action is played as NOOP
        action_logits   before any mask or cut; a Q-network's values
        window/...      the latest steps, as the sampler would give them
    """

    def __init__(self, model: WindowModel, steps: int = 1) -> None:
        self.model, self.inference = model, model.config.inference
        self.discrete, self.length = model.data.action.discrete, model.history_steps + steps

    def decide(self, state: State, window: Window) -> tuple[State, Tensor]:
        """The changes to the state, and the newest step's logits or continuous action.

        It may write the returns that it draws into `window`.
        """
        raise NotImplementedError

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        model = self.model
        targets = [returns.target for returns in model.returns.values()]
        target = math.nan if model.config.infers_returns else max(targets, default=0.0)
        window = blank_window(model.data, batch_size, self.length, ops.zeros)
        state = _flatten(window) | {
            "action": window["action"][:, -1],
            "target_return": ops.zeros((batch_size,), "float32") + target,
            "seed": ops.arange(batch_size, dtype="int32") + seed,
        }
        if self.discrete:
            rows = ops.ones((batch_size, 1), "bool")
            state["action_mask"] = ops.logical_and(rows, model.data.playable())
            state["action_logits"] = ops.zeros((batch_size, model.data.action.size), "float32")
            state["drawn_action"] = state["action"]
        return state

    def act(self, state: State, observation: Any, reward: Tensor, is_first: Tensor) -> State:
        """Takes an observation and the raw reward of the previous action, and chooses an action."""
        window = self._advance(state, observation, reward, is_first)
        changes, output = self.decide(state, window)
        state = state | _flatten(window) | changes
        return self.choose(state, output) if self.discrete else state | {"action": output}

    def draw_return(self, logits: Tensor, uniform: Tensor) -> Tensor:
        inference = self.inference
        logits = sampling.expert_bias(logits, inference.kappa)
        logits = sampling.percentile_cut(logits, inference.return_percentile)
        bucket = sampling.draw(
            logits, uniform, inference.return_temperature, inference.return_samples
        )
        return ops.cast(bucket + self.model.clamped_range()[0], "float32")

    def choose(self, state: State, logits: Tensor) -> State:
        inference, legal = self.inference, state["action_mask"]
        state = state | {"action_logits": logits}
        if inference.illegal_actions == "mask":
            logits = ops.where(legal, logits, sampling.EXCLUDED)
        uniform, state["seed"] = sampling.next_uniform(state["seed"])
        logits = sampling.percentile_cut(logits, inference.action_percentile)
        drawn = sampling.draw(logits, uniform, inference.action_temperature)
        allowed = ops.any(
            ops.logical_and(legal, drawn[:, None] == np.arange(legal.shape[1], dtype=np.int32)),
            axis=1,
        )
        return state | {"action": ops.where(allowed, drawn, 0), "drawn_action": drawn}

    def _advance(self, state: State, observation: Any, reward: Tensor, is_first: Tensor) -> Window:
        """Completes the previous step, and opens one whose action and reward are still zero."""
        model, window = self.model, window_of(state)
        if model.data.tasks and all(task.delayed_rewards for task in model.data.tasks):
            reward = ops.zeros_like(reward)
        elif model.window_spec.clip_rewards:
            reward = ops.clip(reward, -1.0, 1.0)
        action = state["action"]
        if self.discrete and self.inference.illegal_actions == "noop":
            # The released model remembers what it drew, not the NOOP that was played for it.
            action = ops.where(action == 0, state["drawn_action"], action)
        window["action"] = replace_last(window["action"], action)
        window["reward"] = replace_last(window["reward"], reward)

        continues = ops.logical_and(ops.logical_not(is_first), window["valid"][:, -1])
        target = ops.nan_to_num(state["target_return"])
        step = {
            "observation": observation,
            "action": ops.zeros_like(action),
            "reward": ops.zeros_like(reward),
            "discount": ops.ones_like(reward),
            "return_to_go": ops.where(continues, window["return_to_go"][:, -1] - reward, target),
            "timestep": ops.where(continues, window["timestep"][:, -1] + 1, 0),
            "task": window["task"][:, -1],
            "valid": ops.ones_like(continues),
        }
        return push(blank_padding(window, continues), step)


def _flatten(window: Window) -> State:
    fields = {key: x for key, x in window.items() if key != "observation"}
    return {
        f"window/{key}": x for key, x in (fields | observation_items(window["observation"])).items()
    }


def window_of(state: State) -> Window:
    """The rolling window in a policy's state."""
    window: Window = {}
    for name, value in state.items():
        match name.split("/", 2):
            case ["window", key]:
                window[key] = value
            case ["window", key, part]:
                window.setdefault(key, {})[part] = value
    return window
