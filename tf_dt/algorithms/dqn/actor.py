"""A Q-network in a rollout."""

from keras import ops

from tf_dt.ops import random, sampling
from tf_dt.policies.actor import Actor
from tf_dt.specs import State, Tensor, Window


class EpsilonGreedyActor(Actor):
    """Takes the best action or, with the chance `epsilon` in its state, any legal one."""

    def initial_state(self, batch_size: Tensor, seed: Tensor) -> State:
        epsilon = ops.zeros((batch_size,), "float32") + self.model.config.epsilon
        return super().initial_state(batch_size, seed) | {"epsilon": epsilon}

    def decide(self, state: State, window: Window) -> State:
        state = super().decide(state, window)
        chance, seed = random.next_uniform(state["seed"])
        uniform, seed = random.next_uniform(seed)
        any_legal = sampling.draw(ops.where(state["action_mask"], 0.0, sampling.EXCLUDED), uniform)
        action = ops.where(chance < state["epsilon"], any_legal, state["action"])
        return state | {"action": action, "drawn_action": action, "seed": seed}
