"""CPC, BERT and ACL (Lee et al. 2022, C): contrastive pretraining of an observation's features."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from tf_dt.layers import heads
from tf_dt.layers.attention_mask import AttentionMask
from tf_dt.layers.layout import TokenLayout
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER, linear_embedding
from tf_dt.layers.transformer import LayerNorm, Transformer
from tf_dt.models.config import RepresentationConfig
from tf_dt.models.feed_forward import FeedForwardModel
from tf_dt.ops import losses, replicas
from tf_dt.ops.sampling import as_uniform, scramble
from tf_dt.ops.views import last_steps, select
from tf_dt.specs import Tensor, Window, WindowSpec

SLOTS = ("observation", "action", "reward")
POSITION_INITIALIZER = {"class_name": "RandomNormal", "config": {"stddev": 0.5}}
"""Of the size of the normalised tokens, or their order would be lost in them."""


@keras.saving.register_keras_serializable("tf_dt")
class RepresentationModel(FeedForwardModel):
    """Learns to pick a step's `features` out of all those in the global batch, from a `query`.

    CPC makes the query from the step before. BERT and ACL make it from the rest of a window in
    which the step is hidden. The inherited BC head is a probe: it shows what the features are
    worth, and lets the model play, but with `freeze_encoder` it does not shape them.
    """

    Config = RepresentationConfig
    config: RepresentationConfig
    compares_rows = True

    def add_objective(self) -> None:
        config, width, dtype = self.config, self.encoder.size, self.dtype_policy
        # Near the identity, a transformer's query starts out like the steps that it attends to.
        start = (
            EMBEDDING_INITIALIZER if config.objective == "cpc" else keras.initializers.Identity(0.3)
        )
        self.bilinear = keras.layers.Dense(
            width, use_bias=False, kernel_initializer=start, dtype="float32"
        )
        if config.objective == "cpc":
            return
        self.layout = TokenLayout(dict.fromkeys(SLOTS, 1), bidirectional=True)
        self.attention_mask = AttentionMask(self.layout)
        self.action_field = heads.for_action(
            self.data.action, config.objective == "acl", True, width=width, dtype=dtype
        )
        self.reward_embedding = linear_embedding(1, width, dtype)
        self.token_norm = LayerNorm(dtype=dtype)
        shape = (config.context * len(SLOTS), width)
        self.positions = self.add_weight(shape, POSITION_INITIALIZER, name="positions")
        self.transformer = Transformer(
            config.layers,
            dtype,
            width=width,
            heads=config.heads,
            head_size=config.head_size,
            mlp_width=config.mlp_width,
            activation="relu",
            dropout=0.0,
            attention_dropout=0.0,
            # From small weights, no other step would reach a query, and nothing would be learned.
            initializer={"class_name": "LecunNormal", "config": {}},
        )

    @property
    def window_spec(self) -> WindowSpec:
        return WindowSpec(self.config.context, self.history_steps, self.clips_rewards)

    def fields_read(self) -> list[str]:
        own = [] if self.config.objective == "cpc" else ["reward", "return_to_go", "timestep"]
        return list(dict.fromkeys(super().fields_read() + own))

    def loss_weights(self) -> dict[str, float]:
        weights = {"contrast_loss": 1.0, "contrast_accuracy": 0.0, "contrast_chance": 0.0}
        if self.config.objective == "acl":
            names = self.action_field.measure_names
            weights |= {f"hidden_action_{name}": float(name == "loss") for name in names}
        return weights | super().loss_weights()

    def call(self, window: Window) -> dict[str, Tensor]:
        window = self.checked(window)
        steps = last_steps(window, self.history_steps)
        features = self.encoder(window["observation"])
        outputs = self.outputs_for(features, steps) | {"features": ops.cast(features, "float32")}
        if self.config.objective == "cpc":
            return outputs | {"query": self.bilinear(ops.roll(outputs["features"], 1, axis=1))}
        observation, action = self._fill_in(features, steps)
        if self.config.objective == "acl":
            outputs["hidden_action"] = self.action_field.predict(action)
        return outputs | {"query": self.bilinear(observation)}

    def masks(self, window: Window) -> dict[str, Tensor]:
        steps = self.steps_of(window)
        valid = steps["valid"]
        if self.config.objective == "cpc":
            follows = ops.concatenate([ops.zeros_like(valid[:, :1]), valid[:, :-1]], axis=1)
            asked = {"contrast": ops.logical_and(valid, follows)}
        else:
            hidden = self.hidden(steps)
            asked = {"contrast": hidden["observation"], "hidden_action": hidden["action"]}
        own = {name: asked.get(name.rpartition("_")[0]) for name in self.loss_weights()}
        return own | super().masks(window)

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        steps = self.steps_of(window)
        valid, keys = steps["valid"], outputs["features"]
        if self.config.objective == "cpc":  # A window's first step is not the next of any.
            valid = self.masks(window)["contrast_loss"]
        usable = replicas.gather(ops.reshape(ops.cast(valid, "float32"), (-1,)))
        queries, keys = (ops.reshape(x, (-1, x.shape[-1])) for x in (outputs["query"], keys))
        logits = losses.contrast(queries, replicas.gather(keys), usable > 0)
        rows = ops.shape(queries)[0]
        match = ops.arange(rows, dtype="int32") + replicas.index() * rows
        measures = {
            "contrast_loss": losses.cross_entropy(logits, match),
            "contrast_accuracy": losses.accuracy(logits, match),
            "contrast_chance": ops.ones((rows,)) / ops.maximum(ops.sum(usable), 1.0),
        }
        terms = {
            name: ops.where(valid, ops.reshape(values, (-1, valid.shape[1])), 0.0)
            for name, values in measures.items()
        }
        if self.config.objective == "acl":
            measures = self.action_field.measure(outputs["hidden_action"], steps["action"])
            terms |= {f"hidden_action_{name}": values for name, values in measures.items()}
        return terms | super().terms(window, outputs)

    def hidden(self, steps: Window) -> dict[str, Tensor]:
        """Which tokens of each slot are hidden: a hash of the step and its place in the window.

        So the choice needs no random state, and is the same on any number of devices.
        """
        step = scramble(steps["timestep"]) + ops.cast(steps["return_to_go"] * 64, "int32")
        places = np.arange(step.shape[1] * len(SLOTS), dtype=np.int32).reshape(-1, len(SLOTS))
        chosen = as_uniform(scramble(scramble(step)[..., None] + places)) < self.config.hidden_share
        return {
            slot: ops.logical_and(chosen[..., n], steps["valid"]) for n, slot in enumerate(SLOTS)
        }

    def _fill_in(self, features: Tensor, steps: Window) -> list[Tensor]:
        """The transformer's outputs at the observations and at the actions."""
        tokens = {
            "observation": features,
            "action": self.action_field(steps["action"]),
            "reward": self.reward_embedding(steps["reward"][..., None]),
        }
        shown = {
            slot: select(hidden, ops.zeros_like(features), self.token_norm(tokens[slot]))[
                :, :, None
            ]
            for slot, hidden in self.hidden(steps).items()
        }
        count = steps["valid"].shape[1]
        positions = ops.cast(self.positions[: count * len(SLOTS)], self.compute_dtype)
        read = np.concatenate([self.layout.starts(slot, count) for slot in SLOTS[:2]])
        transformed = self.transformer(
            self.layout.interleave(shown) + positions,
            self.attention_mask(dict.fromkeys(SLOTS, steps["valid"])),
            read=tuple(read.tolist()),
        )
        return ops.split(transformed.output, 2, axis=1)
