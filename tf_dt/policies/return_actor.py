"""The actor of models that can draw their own target return (Lee et al. 2022, B.3)."""

import numpy as np
from keras import ops

from tf_dt.ops import random, sampling
from tf_dt.policies.actor import Actor
from tf_dt.specs import State, Tensor, Window


class ReturnActor(Actor):
    """Where the target is NaN, draws an expert's return from `return_logits`, and then acts."""

    def decide(self, state: State, window: Window) -> State:
        history, seed = self.model.history_steps, state["seed"]
        for here in self.drawn_steps(window["valid"][:, history:]):
            logits = ops.sum(ops.where(here[..., None], self.model(window)["return_logits"], 0), 1)
            returns = window["return_to_go"]
            drawn, seed = self.with_drawn_return(returns[:, history:], here, logits, state, seed)
            window["return_to_go"] = ops.concatenate([returns[:, :history], drawn], axis=1)
        return super().decide(state | {"seed": seed}, window)

    def drawn_steps(self, valid: Tensor) -> list[Tensor]:
        """For each return to draw, in order, a `[batch, steps]` mask that marks its step."""
        if not self.model.config.infers_returns:
            return []
        steps = np.arange(self.steps)
        drawn = steps if self.inference.regenerate_returns else steps[-1:]
        return [ops.logical_and(valid, steps == step) for step in drawn]

    def with_drawn_return(
        self, returns: Tensor, here: Tensor, logits: Tensor, state: State, seed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`returns` with a draw at `here`, in the rows that have no target; and the next seed."""
        inference, config = self.inference, self.model.config
        uniform, seed = random.next_uniform(seed)
        logits = sampling.expert_bias(logits, inference.kappa)
        logits = sampling.percentile_cut(logits, inference.return_percentile)
        bucket = sampling.draw(
            logits, uniform, inference.return_temperature, inference.return_samples
        )
        drawn = ops.cast(bucket + config.return_range[0], "float32") * config.return_step
        here = ops.logical_and(here, ops.isnan(state["target_return"])[:, None])
        return ops.where(here, drawn[:, None], returns), seed
