"""CPC, BERT and ACL (Lee et al. 2022, C): contrastive pretraining of an observation's features."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_dt.algorithms.contrastive.config import RepresentationConfig
from tf_dt.algorithms.udrl.model import FeedForwardModel
from tf_dt.layers import AttentionMask, LayerNorm, TokenLayout, Transformer, heads
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER, linear_embedding
from tf_dt.models import adapting, supervised
from tf_dt.models.base import WindowModel
from tf_dt.models.terms import Term
from tf_dt.ops import losses, random, replicas
from tf_dt.ops.views import last_steps, select
from tf_dt.policies.return_actor import ReturnActor
from tf_dt.specs import Tensor, Window

SLOTS = ("observation", "action", "reward")
_PAIR = "query", "features"
POSITION_INITIALIZER = {"class_name": "RandomNormal", "config": {"stddev": 0.5}}
"""Of the size of the normalised tokens, or their order would be lost in them."""


class ProbeActor(ReturnActor):
    """The probe reads one step, however many the pretraining objective does."""

    steps = 1


class RepresentationModel(FeedForwardModel, family="representation"):
    """Learns to pick a step's `features` out of all those in the global batch, from a `query`.

    CPC makes the query from the step before. BERT and ACL make it from the rest of a window in
    which the step is masked. The inherited BC head is a probe: it shows what the features are
    worth, and lets the model act, but with `freeze_encoder` it does not shape them.
    """

    Config = RepresentationConfig
    Actor = ProbeActor
    config: RepresentationConfig
    compares_rows = True

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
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
            self.action_spec, predicted=config.objective == "acl", width=width, dtype=dtype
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
            # From small weights, no other step would reach a query, and nothing would be learned.
            initializer={"class_name": "LecunNormal", "config": {}},
        )

    def call(self, window: Window) -> dict[str, Tensor]:
        fields = self.checked(window)
        steps = last_steps(fields, self.history_steps)
        features = self.encoder(fields["observation"])
        outputs = self.outputs_for(features, steps) | {"features": ops.cast(features, "float32")}
        if self.config.objective == "cpc":
            return outputs | {"query": self.bilinear(ops.roll(outputs["features"], 1, axis=1))}
        observation, action = self._fill_in(features, steps, self.masked(window))
        if self.config.objective == "acl":
            outputs |= {f"hidden_{k}": x for k, x in self.action_field.predict(action).items()}
        return outputs | {"query": self.bilinear(observation)}

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        steps = supervised.steps_of(self, window)
        candidates = steps["valid"]
        if self.config.objective == "cpc":  # A window's first step is not the next of any.
            follows = ops.concatenate([ops.zeros_like(candidates[:, :1]), candidates[:, :-1]], 1)
            candidates = asked = ops.logical_and(candidates, follows)
        else:
            asked = self.masked(window)["observation"]
        usable = replicas.gather(ops.reshape(ops.cast(candidates, "float32"), (-1,)))
        queries, keys = (ops.reshape(outputs[k], (-1, self.encoder.size)) for k in _PAIR)
        logits = losses.contrast(queries, replicas.gather(keys), usable > 0)
        rows = ops.shape(queries)[0]
        match = ops.arange(rows, dtype="int32") + replicas.index() * rows
        # A step that was drawn twice ties with itself, and rounding must not pick between the two.
        own = ops.take_along_axis(logits, match[:, None], axis=1)[:, 0]
        measures = {
            "loss": losses.cross_entropy(logits, match),
            "accuracy": ops.cast(own >= ops.max(logits, axis=1) - 1e-4, "float32"),
            "chance": ops.ones((rows,)) / ops.maximum(ops.sum(usable), 1.0),
        }
        terms = {
            f"contrast_{name}": Term(ops.reshape(x, (-1, asked.shape[1])), asked, name == "loss")
            for name, x in measures.items()
        }
        if self.config.objective == "acl":
            filled = {k.removeprefix("hidden_"): x for k, x in outputs.items() if "hidden_" in k}
            asked = self.masked(window)["action"]
            for name, values in self.action_field.measure(filled, steps["action"]).items():
                terms[f"hidden_action_{name}"] = Term(values, asked, name == "loss")
        return terms | super().terms(window, outputs)

    def masked(self, window: Window) -> dict[str, Tensor]:
        """Which of the steps' tokens are masked, by slot. Training draws them anew at each step."""
        steps = supervised.steps_of(self, window)
        # Outside training the keys repeat in each batch, so the step itself is mixed in.
        keys = random.window_keys(window)[:, self.history_steps :] + steps["timestep"]
        chosen = random.uniform(keys, len(SLOTS)) < self.config.mask_ratio
        return {
            slot: ops.logical_and(chosen[..., n], steps["valid"]) for n, slot in enumerate(SLOTS)
        }

    def fields_read(self) -> list[str]:
        own = [] if self.config.objective == "cpc" else ["reward", "timestep"]
        return list(dict.fromkeys(super().fields_read() + own))

    def transfer_to(self, model: WindowModel) -> None:
        """A feed-forward model without the objective takes the encoder alone."""
        if isinstance(model, RepresentationModel) or not isinstance(model, FeedForwardModel):
            super().transfer_to(model)
        else:
            adapting.copy_weights(self.encoder, model.encoder)
            adapting.move_means(model, self.data.offsets)

    def unused_settings(self) -> dict[str, str]:
        keys = "layers", "heads", "head_size", "mlp_width", "mask_ratio"
        of_bert = dict.fromkeys(keys, "CPC has no transformer and masks nothing")
        return super().unused_settings() | (of_bert if self.config.objective == "cpc" else {})

    def _fill_in(
        self, features: Tensor, steps: Window, masked: Mapping[str, Tensor]
    ) -> list[Tensor]:
        """The transformer's outputs at the observations and at the actions."""
        tokens = {
            "observation": features,
            "action": self.action_field(steps["action"]),
            "reward": self.reward_embedding(steps["reward"][..., None]),
        }
        shown = {
            slot: select(mask, ops.zeros_like(features), self.token_norm(tokens[slot]))[:, :, None]
            for slot, mask in masked.items()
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
