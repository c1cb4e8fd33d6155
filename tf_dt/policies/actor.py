"""What every model does in a rollout: pure functions of explicit state, in `keras.ops`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from tf_dt.errors import InputError
from tf_dt.models.config import Inference
from tf_dt.ops import actions, random, sampling
from tf_dt.ops.views import blank_padding, push, replace_last
from tf_dt.specs import State, Tensor, Window, blank_window, observation_items


class Actor:
    """Keeps a rolling `Window`, calls the model on it, and draws an action for the newest step.

    The model's outputs must hold `action_logits`, `action_values` or a continuous `action`, which
    may come with an `action_deviation`. A structured action needs `action_logits` and, if it has
    numbers, `action_numbers`. For anything else, override `decide`.

    The state is flat, and each entry has a row for each environment:

        target_return   what to ask for at an episode's start; NaN lets the model choose
        task            the environment's place in the model's `task_names`
        action_mask     the discrete actions that may be taken; in `decide`, those of this step
        seed            advances with each draw
        action          what `act` chose; overwrite it if another action is taken
        action_chunk    that action and the likeliest ones after it, if the model predicts chunks
        drawn_action    the same, except where action 0 stands in for an illegal one
        action_logits   before any mask or cut; a Q-network's values
        window/...      the latest steps, as the sampler would give them
    """

    def __init__(self, model: Any, inference: Inference) -> None:
        self.model, self.inference = model, inference
        self.discrete = model.data.action.discrete

    @property
    def steps(self) -> int:
        """Those that the rolling window holds, besides the history of stacked frames."""
        return self.model.window_spec.steps

    def decide(self, state: State, window: Window) -> State:
        """The next state, with its `action`. The newest step's action and reward are still zero.

        It may write the returns that it draws into `window`.
        """
        return self.choose(state, newest(self.model(window)))

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        model, tasks = self.model, len(self.model.data.task_names)
        targets = [returns.target for returns in model.returns.values()]
        target = math.nan if model.config.infers_returns else max(targets, default=0.0)
        window = blank_window(model.data, batch_size, model.history_steps + self.steps, ops.zeros)
        state = _flatten(window) | {
            "action": window["action"][:, -1],
            "target_return": ops.zeros((batch_size,), "float32") + target,
            "task": ops.zeros((batch_size,), "int32") + (tasks if tasks > 1 else 0),
            "seed": ops.arange(batch_size, dtype="int32") + seed,
        }
        if options := sum(model.data.action.choices):
            rows = ops.ones((batch_size, 1), "bool")
            state["action_mask"] = ops.logical_and(rows, model.data.playable())
            state["action_logits"] = ops.zeros((batch_size, options), "float32")
        if self.discrete:
            state["drawn_action"] = state["action"]
        if "later_actions" in model.output_keys:
            state["action_chunk"] = ops.repeat(
                state["action"][:, None], model.config.action_chunk, 1
            )
        return state

    def act(self, state: State, observation: Any, reward: Tensor, is_first: Tensor) -> State:
        """Takes an observation and the raw reward of the previous action, and chooses an action."""
        window = self._advance(state, observation, reward, is_first)
        data, encoders, now = self.model.data, self.model.encoders(), {}
        if data.masked:
            now["action_mask"] = actions.legal(data, observation, state["action_mask"])
        if encoders and (is_new := encoders[0].is_new_state(observation)) is not None:
            now["is_new_state"] = is_new
        decided = self.decide(state | now, window) | _flatten(window)
        lasting = {key: state[key] for key in now if key in state}
        return {key: x for key, x in decided.items() if key not in now} | lasting

    def choose(self, state: State, outputs: Mapping[str, Tensor]) -> State:
        """Draws from one step's outputs, under the inference settings and the action mask."""
        state = self._choose(state, outputs)
        if "later_actions" not in outputs:
            return state
        chunk = ops.concatenate([state["action"][:, None], outputs["later_actions"]], axis=1)
        return state | {"action_chunk": chunk}

    def _choose(self, state: State, outputs: Mapping[str, Tensor]) -> State:
        spec = self.model.data.action
        wanted = ["action_logits", "action_values"] if spec.choices else ["action"]
        if (key := next((key for key in wanted if key in outputs), None)) is None:
            raise InputError(
                f"A policy needs the output {' or '.join(wanted)}, but the model gives "
                f"{', '.join(outputs)}. Add it, or give the model an `Actor` of its own."
            )
        output = ops.cast(outputs[key], "float32")
        if self.discrete:
            is_new = state.get("is_new_state") if key == "action_logits" else None
            return self._choose_discrete(state, output, is_new)
        if spec.structured:
            return self._choose_parts(state, output, actions.predicted_numbers(spec, outputs))
        if "action_deviation" not in outputs or not self.inference.action_temperature:
            return state | {"action": output}
        uniform, seed = random.next_uniform(state["seed"], output.shape[1])
        noise = self.inference.action_temperature * random.as_normal(uniform)
        return state | {"action": self.perturbed(outputs, noise), "seed": seed}

    def perturbed(self, outputs: Mapping[str, Tensor], noise: Tensor) -> Tensor:
        """The continuous action that lies `noise` standard deviations from the likeliest."""
        bounds = np.array([self.model.action_spec.low, self.model.action_spec.high], np.float32)
        return ops.clip(outputs["action"] + noise * outputs["action_deviation"], *bounds)

    def _choose_discrete(self, state: State, logits: Tensor, is_new: Tensor = None) -> State:
        inference, legal = self.inference, state["action_mask"]
        state = state | {"action_logits": logits}
        if inference.illegal_actions == "mask" or self.model.data.masked:
            logits = ops.where(legal, logits, sampling.EXCLUDED)
        uniform, state["seed"] = random.next_uniform(state["seed"])
        logits = sampling.percentile_cut(logits, inference.action_percentile)
        drawn = sampling.draw(logits, uniform, inference.action_temperature)
        if is_new is not None and not inference.action_temperature:
            # In a state that the data lacks, the likeliest action may change nothing, for ever.
            drawn = ops.where(is_new, sampling.draw(logits, uniform), drawn)
        allowed = ops.any(
            ops.logical_and(legal, drawn[:, None] == np.arange(legal.shape[1], dtype=np.int32)),
            axis=1,
        )
        return state | {"action": ops.where(allowed, drawn, 0), "drawn_action": drawn}

    def _choose_parts(self, state: State, logits: Tensor, numbers: Tensor) -> State:
        spec, inference = self.model.data.action, self.inference
        uniform, seed = random.next_uniform(state["seed"], len(spec.choices))
        drawn = [
            sampling.draw(
                sampling.percentile_cut(options, inference.action_percentile),
                uniform[:, at],
                inference.action_temperature,
            )
            for at, options in enumerate(
                actions.per_choice(spec, actions.masked(logits, state["action_mask"]))
            )
        ]
        action = actions.in_columns(spec, ops.stack(drawn, axis=1), numbers)
        return state | {"action": action, "action_logits": logits, "seed": seed}

    def _advance(self, state: State, observation: Any, reward: Tensor, is_first: Tensor) -> Window:
        """Completes the previous step, and opens one whose action and reward are still zero."""
        model, window = self.model, window_of(state)
        if model.data.tasks and all(task.delayed_rewards for task in model.data.tasks):
            reward = ops.zeros_like(reward)
        elif model.window_spec.clip_rewards:
            reward = ops.clip(reward, -1.0, 1.0)
        action = state["action"]
        if self.discrete and self.inference.illegal_actions == "noop":
            # The model remembers what it drew, not the action 0 that was taken for it.
            action = ops.where(action == 0, state["drawn_action"], action)
        window["action"] = replace_last(window["action"], action)
        window["reward"] = replace_last(window["reward"], reward)

        continues = ops.logical_and(ops.logical_not(is_first), window["valid"][:, -1])
        remaining = (window["return_to_go"][:, -1] - reward) / model.window_spec.return_discount
        step = {
            "observation": observation,
            "action": ops.zeros_like(action),
            "reward": ops.zeros_like(reward),
            "discount": ops.ones_like(reward),
            "return_to_go": ops.where(continues, remaining, ops.nan_to_num(state["target_return"])),
            "timestep": ops.where(continues, window["timestep"][:, -1] + 1, 0),
            "task": state["task"],
            "valid": ops.ones_like(continues),
        }
        if not model.config.reads_returns:  # Undoing a discount for ever would overflow.
            step["return_to_go"] = ops.zeros_like(reward)
        return push(blank_padding(window, continues), step)


def newest(outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The last step of those outputs that say what to do."""
    return {key: x[:, -1] for key, x in outputs.items() if len(x.shape) > 1}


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
