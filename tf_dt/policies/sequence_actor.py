"""A sequence model in play."""

import numpy as np
from keras import ops

from tf_dt.models.sequence import SequenceModel
from tf_dt.ops import sampling
from tf_dt.ops.views import blank_padding, first_valid, last_steps, push, rotate, select
from tf_dt.policies.actor import WindowActor
from tf_dt.specs import State, Tensor, Window, blank_window


class SequenceActor(WindowActor):
    """Reads each token of the window once for each action."""

    model: SequenceModel

    def __init__(self, model: SequenceModel) -> None:
        super().__init__(model, model.config.context)

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        model, config = self.model, self.model.config
        shape = (batch_size, config.context, model.observation_tokens.size, config.width)
        tokens = ops.zeros(shape, "float32")
        return super().initial_state(batch_size, seed) | {"observation_tokens": tokens}

    def decide(self, state: State, window: Window) -> tuple[State, Tensor]:
        model, history = self.model, self.model.history_steps
        steps = last_steps({key: x for key, x in window.items() if key != "observation"}, history)

        # A step's tokens never change as the window slides, so each frame is encoded once.
        newest = model.observation_tokens(last_steps(window["observation"], -history - 1))
        earlier = ops.cast(state["observation_tokens"], newest.dtype)
        tokens = blank_padding(push(earlier, newest[:, 0]), steps["valid"])
        if not self.inference.mask_history:
            zeros = model.observation_tokens(
                blank_window(model.data, 1, history + 1)["observation"]
            )
            tokens = select(steps["valid"], tokens, zeros)
            steps["valid"] = ops.ones_like(steps["valid"])

        output, returns, seed = self._predict(steps, tokens, state["target_return"], state["seed"])
        window["return_to_go"] = ops.concatenate([window["return_to_go"][:, :history], returns], 1)
        return {"observation_tokens": ops.cast(tokens, "float32"), "seed": seed}, output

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
            drawn = self.draw_return(model.fields["return"].predict(hidden[:, 0]), uniform)
            here = ops.logical_and(ops.isnan(target)[:, None], np.arange(context) == step)
            here = ops.logical_and(here, steps["valid"])
            steps["return_to_go"] = ops.where(here, drawn[:, None], steps["return_to_go"])

        predictors = model.layout.predictors("action", context)
        if padding is None:
            hidden, returns = read(predictors[-1:]), steps["return_to_go"]
        else:
            hidden, returns = rotate((read(predictors), steps["return_to_go"]), context - padding)
        return model.fields["action"].predict(hidden[:, -1]), returns, seed
