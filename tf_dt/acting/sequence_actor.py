"""A sequence model in play: pure functions of explicit state, in `keras.ops`."""

import math
from typing import Any

import numpy as np
from keras import ops

from tf_dt import sampling
from tf_dt.acting.rollout import State
from tf_dt.models.sequence import SequenceModel
from tf_dt.specs import Tensor, Window, blank_window, observation_items
from tf_dt.views import blank_padding, first_valid, last_steps, push, replace_last, rotate, select


class SequenceActor:
    """Keeps a rolling `Window`, and reads each token of it once for each action.

    The state is flat, and each entry has a row for each environment:

        target_return   what to ask for at an episode's start; NaN lets the model choose
        action_mask     the discrete actions that may be played
        seed            advances with each draw
        action          what `act` chose; overwrite it if another action is played
        drawn_action    the same, except where an illegal action is played as NOOP
        action_logits   before any mask or cut
        window/...      the latest steps, as the sampler would give them
    """

    def __init__(self, model: SequenceModel) -> None:
        self.model, self.inference = model, model.config.inference
        self.discrete = model.data.action.discrete

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        model, config, action = self.model, self.model.config, self.model.data.action
        targets = [returns.target for returns in model.returns.values()]
        target = math.nan if config.infers_returns else max(targets, default=0.0)
        window = blank_window(model.data, batch_size, model.window_spec.length, ops.zeros)
        tokens = (batch_size, config.context, model.observation_tokens.size, config.width)
        state = _flatten(window) | {
            "observation_tokens": ops.zeros(tokens, model.compute_dtype),
            "action": window["action"][:, -1],
            "target_return": ops.zeros((batch_size,), "float32") + target,
            "seed": ops.arange(batch_size, dtype="int32") + seed,
        }
        if self.discrete:
            legal = [task.legal_actions or range(action.size) for task in model.data.tasks]
            anywhere = np.isin(
                np.arange(action.size), np.concatenate(legal or [range(action.size)])
            )
            state["action_mask"] = ops.logical_and(ops.ones((batch_size, 1), "bool"), anywhere)
            state["action_logits"] = ops.zeros((batch_size, action.size), "float32")
            state["drawn_action"] = state["action"]
        return state

    def act(self, state: State, observation: Any, reward: Tensor, is_first: Tensor) -> State:
        """Takes an observation and the raw reward of the previous action, and chooses an action."""
        model, history = self.model, self.model.window_spec.history
        window = self._advance(state, observation, reward, is_first)
        steps = last_steps({key: x for key, x in window.items() if key != "observation"}, history)

        # A step's tokens never change as the window slides, so each frame is encoded once.
        newest = model.observation_tokens(last_steps(window["observation"], -history - 1))
        tokens = blank_padding(push(state["observation_tokens"], newest[:, 0]), steps["valid"])
        if not self.inference.mask_history:
            zeros = model.observation_tokens(
                blank_window(model.data, 1, history + 1)["observation"]
            )
            tokens = select(steps["valid"], tokens, zeros)
            steps["valid"] = ops.ones_like(steps["valid"])

        output, returns, seed = self._predict(steps, tokens, state["target_return"], state["seed"])
        window["return_to_go"] = ops.concatenate([window["return_to_go"][:, :history], returns], 1)
        state = state | _flatten(window) | {"observation_tokens": tokens, "seed": seed}
        return self._choose(state, output) if self.discrete else state | {"action": output}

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
            "valid": ops.ones_like(continues),
        }
        return push(blank_padding(window, continues), step)

    def _predict(
        self, steps: Window, tokens: Tensor, target: Tensor, seed: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The newest step's action output, the window's returns, and the next seed.

        The sequence is read in stages, each ending where a return is drawn. Later stages reuse
        the keys and values of earlier ones, so in all this is one forward pass.
        """
        model, config = self.model, self.model.config
        context = config.context
        drawn_steps = range(context if config.infers_returns else 0)
        padding = None
        if config.infers_returns and config.single_return_token:
            # The return belongs to the first valid step. Moved to the front, it is drawn early.
            padding = ops.cast(
                ops.argmax(ops.cast(first_valid(steps["valid"]), "int32"), 1), "int32"
            )
            steps, tokens = rotate((steps, tokens), padding)
            drawn_steps = drawn_steps[:1]
        elif not self.inference.regenerate_returns:
            drawn_steps = drawn_steps[-1:]
        start, cache = 0, None

        def read(positions: np.ndarray) -> Tensor:
            nonlocal start, cache
            sequence, visible = model.embed(steps, tokens)
            stop = int(positions[-1]) + 1
            output, cache, _ = model.transformer(
                sequence[:, start:stop],
                visible[:, start:stop, :stop],
                read=tuple((positions - start).tolist()),
                cache=cache,
            )
            start = stop
            return output

        for step in drawn_steps:
            hidden = read(model.layout.predictors("return", context)[[step]])
            uniform, seed = sampling.next_uniform(seed)
            drawn = self._draw_return(model.fields["return"].predict(hidden[:, 0]), uniform)
            here = ops.logical_and(ops.isnan(target)[:, None], np.arange(context) == step)
            here = ops.logical_and(here, steps["valid"])
            steps["return_to_go"] = ops.where(here, drawn[:, None], steps["return_to_go"])

        predictors = model.layout.predictors("action", context)
        if padding is None:
            hidden, returns = read(predictors[-1:]), steps["return_to_go"]
        else:
            hidden, returns = rotate((read(predictors), steps["return_to_go"]), context - padding)
        return model.fields["action"].predict(hidden[:, -1]), returns, seed

    def _draw_return(self, logits: Tensor, uniform: Tensor) -> Tensor:
        inference, return_range = self.inference, self.model.config.return_range
        assert return_range is not None
        logits = sampling.expert_bias(logits, inference.kappa)
        logits = sampling.percentile_cut(logits, inference.return_percentile)
        bucket = sampling.draw(
            logits, uniform, inference.return_temperature, inference.return_samples
        )
        return ops.cast(bucket + return_range[0], "float32")

    def _choose(self, state: State, logits: Tensor) -> State:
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
