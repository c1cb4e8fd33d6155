"""A transformer policy that a learned critic guides beyond its logs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras import ops

from tf_dt.algorithms.guided_dt.config import GuidedConfig
from tf_dt.algorithms.guided_dt.improvement import NOISE, Guide, Proposal, preferences, steadiness
from tf_dt.algorithms.guided_dt.networks import Critic, Gate, Memory, Perceptron, Split, TypicalSize
from tf_dt.algorithms.guided_dt.rewards import Rewards
from tf_dt.algorithms.guided_dt.targets import EPISODE_RETURN, HELD_OUT, lambda_returns
from tf_dt.layers import Encoder
from tf_dt.models import temporal_difference as td
from tf_dt.models.base import WindowModel
from tf_dt.models.data import Data
from tf_dt.models.optimizer import ParameterGroup
from tf_dt.models.terms import Term
from tf_dt.ops import actions, random
from tf_dt.ops.gradients import with_gradient
from tf_dt.ops.views import last_steps
from tf_dt.specs import Tensor, Window, WindowSpec

CRITIC_WEIGHT = 10.0
LEAST_ERROR = 0.04
"""A critic that fits the logs exactly is still this unsure, in deviations of their returns."""
SCALARS_RATE = 10.0
"""Gates and typical sizes learn this much faster than the networks."""


class GuidedModel(WindowModel, family="guided_dt"):
    """`model(window)` has each step's `action_logits` or `action`, and the critic's `value`."""

    Config = GuidedConfig
    takes_structured_actions = True
    config: GuidedConfig

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        config, spec, dtype = self.config, self.action_spec, self.dtype_policy
        self.online, self.target = (Critic(self.data, config, dtype=dtype) for _ in range(2))
        if not self.reads_images:  # Frames cost too much to encode twice.
            self.encoder = Encoder(self.data.observation, config, dtype=dtype)
        size, outputs = self.online.encoder.size, Proposal.size(spec)
        self.memory = Memory(size + sum(spec.choices), config, dtype=dtype)
        self.actor = Perceptron(size, config.hidden, outputs, False, dtype=dtype)
        self.actor_on_past = Perceptron(config.width, (), outputs, False, dtype=dtype)
        self.actor_gate, self.critic_gate = Gate(), Gate()
        self.td_error = TypicalSize()
        self.rewards = Rewards(
            self.data, config.discount, self.clips_rewards, config.redistribute_rewards
        )
        if spec.numbers:
            self.guide = Guide(len(self.data.task_names), config)

    def finish_building(self) -> None:
        super().finish_building()
        td.freeze_target(self.target, self.online)

    @property
    def window_spec(self) -> WindowSpec:
        fields = (HELD_OUT, EPISODE_RETURN) if self.action_spec.numbers else (HELD_OUT,)
        spec = super().window_spec
        return dataclasses.replace(spec, future=1, fields=fields, whole_episodes=True)

    def fields_read(self) -> list[str]:
        return ["observation", "action", "task"]

    def call(self, window: Window) -> dict[str, Tensor]:
        window, spec = self.checked(window), self.action_spec
        steps = last_steps(window, self.history_steps)
        features = self.online.encoder(window["observation"])
        tokens = present = features if self.reads_images else self.encoder(window["observation"])
        if spec.choices:  # Earlier numbers stay hidden, or smooth logs would teach it to repeat.
            chosen = actions.one_hots(spec, actions.split(spec, steps["action"])[0])
            chosen *= ops.cast(steps["valid"], "float32")[..., None]
            previous = ops.pad(chosen[:, :-1], [(0, 0), (1, 0), (0, 0)])
            tokens = ops.concatenate([present, ops.cast(previous, present.dtype)], -1)
        past = self.memory(tokens, steps["valid"])
        proposed = Split(self.actor(present), self.actor_on_past(past))
        proposal = Proposal.of(spec, self.actor_gate(*proposed))
        twins = self.online(features, past, proposal.numbers)
        values: Tensor = sum(self.critic_gate(*twin) for twin in twins) / 2

        outputs = {"features": features, "memory": past}
        outputs |= {"proposed": proposed.present, "proposed_from_memory": proposed.past}
        if spec.numbers:
            centre, radius = actions.number_scale(spec)
            name = "action_numbers" if spec.structured else "action"
            outputs[name] = proposal.numbers * radius + centre
        if spec.choices:
            advantages = values[..., 1:] / (self.td_error.size + LEAST_ERROR)
            logits = actions.masked(proposal.logits, self._legal(steps))
            guided = preferences(spec, advantages, logits, self.config.pessimism)
            outputs["action_logits"] = self._unless_new(steps, guided, proposal.logits)
        value = _value(values, self._policy(steps, outputs))
        return outputs | {"value": self.rewards.in_own_units(value)}

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        keys, spec = random.window_keys(window)[:, self.history_steps :], self.action_spec
        read = [*td.FIELDS_READ, "task", "timestep", *(x.name for x in self.window_spec.fields)]
        window = self.checked(window, read)
        steps = last_steps(window, self.history_steps)
        # A step can be learned from if what followed it is known.
        known = ops.logical_and(steps["valid"], ops.pad(steps["valid"][:, 1:], [(0, 0), (0, 1)]))
        indices, logged = actions.split(spec, steps["action"])
        chosen = actions.one_hots(spec, indices) if spec.choices else None
        policy = self._policy(steps, outputs)
        seen = self.target.encoder(window["observation"]), ops.stop_gradient(outputs["memory"])
        roles = steps[HELD_OUT.name][..., None], ops.round(random.uniform(keys[:, :1], 1))
        proposed = Split(outputs["proposed"], outputs["proposed_from_memory"])
        proposal = Proposal.of(spec, self.actor_gate.for_learning(proposed, *roles))

        # The actor. A target follows the logs for as long as the policy agrees with them.
        found, agreement = {}, ops.cast(known, "float32")
        if spec.choices:
            logits = actions.masked(proposal.logits, self._legal(steps), also=chosen)
            found["behaviour_loss"] = Term(actions.cross_entropy(spec, logits, indices), known)
            for shares in actions.per_choice(spec, policy * chosen):
                agreement *= ops.sum(shares, -1)
        if spec.numbers:
            agreement *= (steady := steadiness(proposal))
            # Where the logs run out, the mean of their actions stands in for the rest of the trace.
            rest = ops.where(known, 0.0, self.config.trace_decay * steady)[..., None]
            numbers = proposal.numbers + rest * (proposal.mean - proposal.numbers)
            numbers += NOISE * random.as_normal(random.uniform(keys + 1, spec.numbers))

            def judged(numbers: Tensor) -> tuple[Tensor, Tensor]:
                values = self._judged(seen, policy, numbers)
                return sum(values) / 2, ops.minimum(*values)

            gradient, v_t = with_gradient(judged, ops.clip(numbers, -1, 1))
            found |= self.guide.terms(
                proposal, steps | {"numbers": logged, "known": known}, gradient
            )
        else:
            v_t = sum(self._judged(seen, policy, None)) / 2

        # The critic.
        r_t, discount_t = self.rewards(steps), self.config.discount * steps["discount"]
        returns, one_step = (
            ops.stop_gradient(lambda_returns(r_t, discount_t, v_t, trace_t))
            for trace_t in (self.config.trace_decay * agreement, None)
        )
        twins = self.online(
            outputs["features"], outputs["memory"], logged if spec.numbers else None
        )
        q = [_value(self.critic_gate.for_learning(twin, *roles), chosen) for twin in twins]
        error = _value(self.critic_gate(*twins[0]), chosen) - one_step
        return found | {
            "critic_loss": Term(sum(ops.square(x - returns) for x in q), known, CRITIC_WEIGHT),
            "td_error": Term(self.td_error.measure(error), known),
            "value": Term(self.rewards.in_own_units(v_t), known, 0),
            "actor_memory": Term(self.actor_gate.share + ops.zeros_like(r_t), known, 0),
            "critic_memory": Term(self.critic_gate.share + ops.zeros_like(r_t), known, 0),
        }

    def _judged(
        self, seen: tuple[Tensor, Tensor], options: Tensor, numbers: Tensor
    ) -> list[Tensor]:
        """Each target critic's value of an action."""
        twins = self.target(*seen, numbers)
        return [_value(self.critic_gate(*twin), options) for twin in twins]

    def _unless_new(self, steps: Window, guided: Tensor, logged: Tensor) -> Tensor:
        """In a numbered state that the logs lack, the critic knows nothing and has no say."""
        if (is_new := self.online.encoder.tokens.is_new_state(steps["observation"])) is None:
            return guided
        return ops.where(ops.reshape(is_new, (-1, guided.shape[1], 1)), logged, guided)

    def _policy(self, steps: Window, outputs: Mapping[str, Tensor]) -> Tensor:
        """The probability of each option, or None if the actions have no choices."""
        if not self.action_spec.choices:
            return None
        logits = actions.masked(outputs["action_logits"], self._legal(steps))
        return ops.stop_gradient(actions.probabilities(self.action_spec, logits))

    def _legal(self, steps: Window) -> Tensor:
        playable = ops.take(self.data.playable_by_task(), steps["task"], axis=0)
        return actions.legal(self.data, steps["observation"], playable)

    def adapt(self, episodes: Data) -> None:
        super().adapt(episodes)
        self.rewards.adapt(episodes)
        if self.action_spec.numbers:
            self.guide.adapt(episodes, self.data.task_names, self.clips_rewards)

    def parameter_groups(self) -> list[ParameterGroup]:
        # The slope is left out. It starts far too high, so guidance waits for the critic.
        quick: list[Any] = [self.actor_gate, self.critic_gate, self.td_error]
        quick += [self.guide.deviation] if self.action_spec.numbers else []
        return [ParameterGroup([x for layer in quick for x in layer.weights], SCALARS_RATE)]

    def after_update(self, updates: Tensor) -> None:
        td.move_target(self.target, self.online, self.config.target_rate)

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if not self.action_spec.choices:
            unused["pessimism"] = "the actions are continuous"
        if not self.action_spec.numbers:
            unused |= dict.fromkeys(
                ["guidance", "longest_step", "prefer_good_episodes"], "the actions are discrete"
            )
        return unused

    def describe_fit(self, episodes: Data) -> list[str]:
        spread = "Rewards come only at the end, so they are spread over the steps that earn them."
        return [spread] * self.config.redistribute_rewards


def _value(values: Tensor, options: Tensor) -> Tensor:
    """A critic's outputs as the value of one-hot options, or of their probabilities."""
    if options is None:
        return values[..., 0]
    return values[..., 0] + ops.sum(values[..., 1:] * options, -1)
