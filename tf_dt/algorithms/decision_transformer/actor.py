"""A Decision Transformer in a rollout."""

import math

import numpy as np
from keras import ops

from tf_dt.models import supervised
from tf_dt.ops.views import blank_padding, first_valid, last_steps, push, rotate, select
from tf_dt.policies.actor import Actor
from tf_dt.policies.return_actor import ReturnActor
from tf_dt.specs import State, Tensor, Window, blank_window, observation_items


class SequenceActor(ReturnActor):
    """Reads each token of the window once for each action, if that is known to equal `call`.

    For a model whose forward pass a user has changed, it calls the model as any actor does.
    """

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        state, model = super().initial_state(batch_size, seed), self.model
        if model.runs_in_stages():
            shape = (batch_size, self.steps, model.observation_tokens.size, model.config.width)
            state["observation_tokens"] = ops.zeros(shape, "float32")
        return state

    def drawn_steps(self, valid: Tensor) -> list[Tensor]:
        config = self.model.config
        single = config.infers_returns and config.single_return_token
        return [first_valid(valid)] if single else super().drawn_steps(valid)

    def decide(self, state: State, window: Window) -> State:
        state, inference = self._decide(state, window), self.inference
        if not (self.discrete and inference.repeat_temperature) or inference.action_temperature:
            return state
        # A greedy policy that is back where it was would go round the same loop for ever.
        drawing = inference.model_copy(update={"action_temperature": inference.repeat_temperature})
        drawn = Actor(self.model, drawing).choose(state, {"action_logits": state["action_logits"]})
        again, keys = _repeats_an_observation(window), ("action", "drawn_action")
        state = drawn | {key: ops.where(again, drawn[key], state[key]) for key in keys}
        if "action_chunk" in state:
            later = state["action_chunk"][:, 1:]
            state["action_chunk"] = ops.concatenate([state["action"][:, None], later], axis=1)
        return state

    def _decide(self, state: State, window: Window) -> State:
        if "observation_tokens" in state:
            return self._decide_in_stages(state, window)
        shown = dict(window)
        if not self.inference.mask_history:
            shown["valid"] = ops.ones_like(window["valid"])
        state = super().decide(state, shown)
        window["return_to_go"] = shown["return_to_go"]
        return state

    def _decide_in_stages(self, state: State, window: Window) -> State:
        model, history = self.model, self.model.history_steps
        steps = last_steps({key: x for key, x in window.items() if key != "observation"}, history)

        steps["action"] = model.without_outliers(steps["action"])

        # A step's tokens never change as the window slides, so each frame is encoded once.
        newest = model.observation_tokens(last_steps(window["observation"], -history - 1))
        earlier = ops.cast(state["observation_tokens"], newest.dtype)
        tokens = blank_padding(push(earlier, newest[:, 0]), steps["valid"])
        if not self.inference.mask_history:
            blank = blank_window(model.data, 1, history + 1)["observation"]
            tokens = select(steps["valid"], tokens, model.observation_tokens(blank))
            steps["valid"] = ops.ones_like(steps["valid"])

        hidden, returns, seed = self._read(steps, tokens, state)
        window["return_to_go"] = ops.concatenate([window["return_to_go"][:, :history], returns], 1)
        state = state | {"observation_tokens": ops.cast(tokens, "float32"), "seed": seed}
        return self.choose(state, supervised.predict(model, "action", hidden))

    def _read(self, steps: Window, tokens: Tensor, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """The hidden state that predicts the newest action, the returns, and the next seed.

        The sequence is read in stages, each ending where a return is drawn. Later stages reuse
        the keys and values of earlier ones, so in all this is one forward pass.
        """
        model, config, seed = self.model, self.model.config, state["seed"]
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
            logits = model.fields["return"].predict(hidden[:, 0])["return_logits"]
            here = ops.logical_and(steps["valid"], np.arange(context) == step)
            steps["return_to_go"], seed = self.with_drawn_return(
                steps["return_to_go"], here, logits, state, seed
            )

        predictors = model.layout.predictors("action", context)
        if padding is None:
            hidden, returns = read(predictors[-1:]), steps["return_to_go"]
        else:
            hidden, returns = rotate((read(predictors), steps["return_to_go"]), context - padding)
        return hidden[:, -1], returns, seed


def _repeats_an_observation(window: Window) -> Tensor:
    """For each row, whether its newest observation equals an earlier one in the window."""
    same = window["valid"]
    for part in observation_items(window["observation"]).values():
        flat = ops.reshape(
            ops.cast(part, "float32"), (-1, part.shape[1], math.prod(part.shape[2:]))
        )
        same = ops.logical_and(same, ops.all(flat == flat[:, -1:], axis=2))
    return ops.sum(ops.cast(same, "int32"), axis=1) > 1
