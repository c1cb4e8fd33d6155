"""DQN, double DQN, C51 and discrete CQL."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.errors import InputError
from tf_dt.layers.tokenizers import linear_embedding
from tf_dt.models.config import QConfig
from tf_dt.models.encoders import Encoder, ObservationTokens
from tf_dt.models.value import ValueModel
from tf_dt.ops import losses
from tf_dt.ops.sampling import EXCLUDED
from tf_dt.specs import DataSpec, ReturnRange, Tensor, Window, blank_window


class QNetwork(keras.layers.Layer):
    """One step's observation to `[batch, actions, atoms]`: logits or, with one atom, values."""

    def __init__(self, data: DataSpec, config: QConfig, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.output_size = data.action.size, config.atoms
        self.encoder = Encoder(data.observation, config, config.hidden, dtype=self.dtype_policy)
        self.head = linear_embedding(self.encoder.size, data.action.size * config.atoms, "float32")

    def call(self, observation: Any) -> Tensor:
        features = ops.relu(self.encoder(observation)[:, 0])
        return ops.reshape(self.head(features), (-1, *self.output_size))


@keras.saving.register_keras_serializable("tf_dt")
class QModel(ValueModel):
    """`model(window)` has `action_values`, `[batch, 1, actions]`, and their `atoms`."""

    Config = QConfig
    config: QConfig

    def __init__(
        self, data: DataSpec, config: QConfig, returns: Mapping[str, ReturnRange], **kwargs: Any
    ) -> None:
        if not data.action.discrete:
            raise InputError(
                f"This model needs discrete actions, but the data has {data.action}. "
                "The `cql` preset takes both kinds."
            )
        super().__init__(data, config, returns, **kwargs)
        self.online = QNetwork(data, config, dtype=self.dtype_policy)
        self.target = QNetwork(data, config, dtype=self.dtype_policy)
        self.support = np.linspace(*config.support, config.atoms, dtype=np.float32)
        weights = {"td_loss": 1.0, "value": 0.0, "action_accuracy": 0.0}
        if config.cql_alpha:
            weights["conservative_loss"] = config.cql_alpha
        if config.atoms > 1:
            weights["td_targets_clamped"] = 0.0
        self.finish_building(weights)
        self.target(blank_window(data, 1, self.history_steps + 1)["observation"])
        self.freeze_target()

    def encoders(self) -> list[ObservationTokens]:
        return [self.online.encoder.tokens, self.target.encoder.tokens]

    def call(self, window: Window) -> dict[str, Tensor]:
        atoms = self.online(self.present(window))
        return {"action_values": self.values(atoms)[:, None], "atoms": atoms[:, None]}

    def values(self, atoms: Tensor) -> Tensor:
        """Each action's expected return."""
        if self.config.atoms == 1:
            return atoms[..., 0]
        return ops.sum(ops.softmax(atoms) * self.support, axis=-1)

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        a_tm1, (r_t, discount_t, observation_t, _) = self.outcome(window)
        q_tm1, atoms_tm1 = outputs["action_values"][:, 0], _of(outputs["atoms"][:, 0], a_tm1)
        all_t = ops.stop_gradient(self.target(observation_t))
        chooser = ops.stop_gradient(self.online(observation_t)) if self.config.double else all_t
        # No loss ever corrects the value of an action that none of the tasks has.
        a_t = ops.argmax(self._playable(self.values(chooser)), axis=-1)
        atoms_t = _of(all_t, a_t)
        target = r_t + discount_t * self.values(atoms_t)
        if self.config.atoms == 1:
            td_loss = losses.huber(target - atoms_tm1[:, 0])
        else:
            td_loss = losses.categorical_td(atoms_tm1, r_t, discount_t, atoms_t, self.support)
        outside = ops.abs(ops.clip(target, *self.config.support) - target) > 1e-3
        return {
            "td_loss": td_loss,
            "td_targets_clamped": ops.cast(outside, "float32"),
            "conservative_loss": losses.cross_entropy(self._playable(q_tm1), a_tm1),
            "value": self.values(atoms_tm1),
            "action_accuracy": losses.accuracy(self._playable(q_tm1), a_tm1),
        }

    def _playable(self, values: Tensor) -> Tensor:
        return ops.where(self.data.playable(), values, EXCLUDED)


def _of(atoms: Tensor, action: Tensor) -> Tensor:
    """Each row's atoms for its `action`."""
    return ops.sum(atoms * ops.one_hot(action, atoms.shape[1])[..., None], axis=1)
