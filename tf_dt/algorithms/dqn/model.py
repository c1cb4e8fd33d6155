"""DQN, double DQN, C51 and discrete CQL."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.algorithms.dqn.actor import EpsilonGreedyActor
from tf_dt.algorithms.dqn.config import QConfig
from tf_dt.errors import InputError
from tf_dt.layers import Encoder
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models import temporal_difference as td
from tf_dt.models.base import WindowModel
from tf_dt.models.terms import Term
from tf_dt.ops import actions, losses
from tf_dt.ops.sampling import EXCLUDED
from tf_dt.specs import DataSpec, Tensor, Window


class QNetwork(keras.layers.Layer):
    """One step's observation to its `atoms` and, with an `action_threshold`, `behaviour_logits`.

    The atoms are `[batch, actions, atoms]` logits or, with one atom, values.
    """

    def __init__(self, data: DataSpec, config: QConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.output_size = data.action.size, config.atoms
        self.encoder = Encoder(data.observation, config, config.hidden, dtype=self.dtype_policy)
        self.head = linear_embedding(self.encoder.size, data.action.size * config.atoms, "float32")
        self.behaviour = None
        if config.action_threshold:
            self.behaviour = linear_embedding(self.encoder.size, data.action.size, "float32")

    def call(self, observation: Any) -> dict[str, Tensor]:
        features = ops.relu(self.encoder(observation)[:, 0])
        atoms = {"atoms": ops.reshape(self.head(features), (-1, *self.output_size))}
        return atoms | ({"behaviour_logits": self.behaviour(features)} if self.behaviour else {})


class QModel(td.Bootstrapping, WindowModel, family="q"):
    """`model(window)` has `action_values`, `[batch, 1, actions]`, and their `atoms`.

    Attributes:
        online: The network that learns values, in units of `reward_scale`.
        target: A slow copy of it, which follows inside the training step.
    """

    Config = QConfig
    Actor = EpsilonGreedyActor
    config: QConfig

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        data, config = self.data, self.config
        if not data.action.discrete:
            raise InputError(
                f"This model needs discrete actions, but the data has {data.action}. "
                "The `cql` preset takes both kinds."
            )
        self.online = QNetwork(data, config, dtype=self.dtype_policy)
        self.target = QNetwork(data, config, dtype=self.dtype_policy)
        lowest, highest = np.divide(config.support, config.reward_scale)
        self.support = np.linspace(lowest, highest, config.atoms, dtype=np.float32)

    def call(self, window: Window) -> dict[str, Tensor]:
        outputs = {key: x[:, None] for key, x in self.online(td.present(self, window)).items()}
        outputs["action_values"] = self.values(outputs["atoms"]) * self.config.reward_scale
        if self.config.action_threshold:
            outputs["action_logits"] = self._preferences(outputs)
        return outputs

    def values(self, atoms: Tensor) -> Tensor:
        """Each action's expected return, in units of `reward_scale`."""
        if self.config.atoms == 1:
            return atoms[..., 0]
        return ops.sum(ops.softmax(atoms) * self.support, axis=-1)

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        config = self.config
        valid, a_tm1, (r_t, discount_t, observation_t, known) = td.outcome(self, window)
        atoms_tm1 = _of(outputs["atoms"][:, 0], a_tm1)
        slow_t = self.target(observation_t)
        chooser = self._preferences(self.online(observation_t) if config.double else slow_t)
        # No loss ever corrects the value of an action that is illegal, or was never logged.
        legal_t = self._legal(observation_t, self._playable(window))
        a_t = ops.argmax(actions.masked(chooser, legal_t), -1)
        atoms_t = _of(ops.stop_gradient(slow_t["atoms"]), a_t)
        target = r_t + discount_t * self.values(atoms_t)
        if config.atoms == 1:
            terms = {"td_loss": Term(losses.huber(target - atoms_tm1[:, 0]), known)}
        else:
            outside = ops.abs(ops.clip(target, self.support[0], self.support[-1]) - target) > 1e-3
            td_loss = losses.categorical_td(atoms_tm1, r_t, discount_t, atoms_t, self.support)
            terms = {"td_loss": Term(td_loss, known), "td_targets_clamped": Term(outside, known, 0)}

        taken = ops.one_hot(a_tm1, self.data.action.size)
        legal_tm1 = self._legal(td.present(self, window), self.data.playable())
        q_tm1 = outputs["action_values"][:, 0] / config.reward_scale
        q_tm1 = actions.masked(q_tm1, legal_tm1, also=taken)
        if config.cql_alpha:
            gap = losses.cross_entropy(q_tm1, a_tm1)
            terms["conservative_loss"] = Term(gap, valid, config.cql_alpha)
        if config.action_threshold:
            surprise = losses.cross_entropy(outputs["behaviour_logits"][:, 0], a_tm1)
            terms["behaviour_loss"] = Term(surprise, valid)
        return terms | {
            "value": Term(self.values(atoms_tm1) * config.reward_scale, valid, 0),
            "action_accuracy": Term(losses.accuracy(q_tm1, a_tm1), valid, 0),
        }

    def unused_settings(self) -> dict[str, str]:
        scalar = {"support": "with one atom, values are numbers"} if self.config.atoms == 1 else {}
        return super().unused_settings() | scalar

    def _preferences(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """Each action's value, unless the logs rarely take it here (Fujimoto et al. 2019)."""
        values = self.values(outputs["atoms"]) * self.config.reward_scale
        if not self.config.action_threshold:
            return values
        logits = outputs["behaviour_logits"]
        share = ops.exp(logits - ops.max(logits, axis=-1, keepdims=True))
        # Rare actions stay ahead of illegal ones, the likeliest first, since a mask may leave them.
        return ops.where(share >= self.config.action_threshold, values, EXCLUDED * (2 - share) / 4)

    def _legal(self, observation: Any, playable: Tensor) -> Tensor:
        newest = keras.tree.map_structure(lambda part: part[:, -1], observation)
        return actions.legal(self.data, newest, playable)

    def _playable(self, window: Window) -> Tensor:
        """`[batch, actions]`: those of each row's own task."""
        by_task = self.data.playable_by_task()
        if "task" not in window or len(by_task) <= 2:
            return by_task[-1]
        return ops.take(by_task, ops.cast(window["task"][:, self.history_steps], "int32"), axis=0)


def _of(atoms: Tensor, action: Tensor) -> Tensor:
    """Each row's atoms for its `action`."""
    return ops.sum(atoms * ops.one_hot(action, atoms.shape[1])[..., None], axis=1)
