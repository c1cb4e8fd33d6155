"""The baselines in play, each from one step, and the choice of an actor for a model."""

from keras import ops

from tf_dt.models.base import WindowModel
from tf_dt.models.q import QModel
from tf_dt.ops import sampling
from tf_dt.ops.views import last_steps, replace_last
from tf_dt.policies.actor import WindowActor
from tf_dt.policies.sequence_actor import SequenceActor
from tf_dt.specs import State, Tensor, Window


class FeedForwardActor(WindowActor):
    """Draws an expert's return for this step, if it is to choose one, and then an action."""

    def decide(self, state: State, window: Window) -> tuple[State, Tensor]:
        model, seed = self.model, state["seed"]
        features, step = model.encoder(window["observation"]), last_steps(window, -1)
        if model.config.infers_returns:
            logits = model.fields["return"].predict(model.hidden_for("return", features, step))
            uniform, seed = sampling.next_uniform(seed)
            drawn = self.draw_return(logits[:, 0], uniform)
            chosen = ops.where(ops.isnan(state["target_return"]), drawn, step["return_to_go"][:, 0])
            window["return_to_go"] = replace_last(window["return_to_go"], chosen)
            step["return_to_go"] = chosen[:, None]
        output = model.fields["action"].predict(model.hidden_for("action", features, step))
        return {"seed": seed}, output[:, 0]


class QActor(WindowActor):
    """Takes the best action or, with the chance `epsilon` in its state, any legal one."""

    model: QModel

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        epsilon = ops.zeros((batch_size,), "float32") + self.model.config.epsilon
        return super().initial_state(batch_size, seed) | {"epsilon": epsilon}

    def decide(self, state: State, window: Window) -> tuple[State, Tensor]:
        return {}, self.model(window)["action_values"][:, 0]

    def choose(self, state: State, logits: Tensor) -> State:
        state = super().choose(state, logits)
        chance, seed = sampling.next_uniform(state["seed"])
        uniform, seed = sampling.next_uniform(seed)
        any_legal = sampling.draw(ops.where(state["action_mask"], 0.0, sampling.EXCLUDED), uniform)
        action = ops.where(chance < state["epsilon"], any_legal, state["action"])
        return state | {"action": action, "drawn_action": action, "seed": seed}


class MeanActor(WindowActor):
    """Plays the middle of an actor-critic's distribution."""

    def decide(self, state: State, window: Window) -> tuple[State, Tensor]:
        return {}, self.model(window)["action"][:, 0]


def actor_for(model: WindowModel) -> WindowActor:
    kinds: dict[str, type[WindowActor]] = {
        "sequence": SequenceActor,
        "feed_forward": FeedForwardActor,
        "representation": FeedForwardActor,
        "q": QActor,
        "actor_critic": MeanActor,
    }
    return kinds[model.config.family](model)
