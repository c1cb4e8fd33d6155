"""The Trajectory Transformer (Janner et al. 2021): a language model of whole trajectories."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from tf_dt.algorithms.trajectory_transformer.actor import BeamSearchActor
from tf_dt.algorithms.trajectory_transformer.config import TrajectoryConfig
from tf_dt.algorithms.trajectory_transformer.tokens import BinVectors, Quantiles
from tf_dt.errors import InputError
from tf_dt.layers import AttentionMask, TokenLayout, Transformer
from tf_dt.layers.heads import look_up
from tf_dt.layers.observations import join_vectors
from tf_dt.layers.tokenizers import EMBEDDING_INITIALIZER
from tf_dt.models.base import WindowModel
from tf_dt.models.data import Data, returns_to_go, sample_episodes
from tf_dt.models.terms import Term
from tf_dt.ops import actions, losses
from tf_dt.ops.views import first_valid
from tf_dt.specs import Tensor, Window, WindowSpec, observation_items

MOST_COLUMNS = 512


class TrajectoryModel(WindowModel, family="trajectory"):
    """Predicts each number of a step from all before it: state, action, return, reward, terminal.

    `model(window)` has `token_logits`, `[batch, steps, columns, bins]`, and for discrete actions
    `action_logits`. The return is discounted. It is predicted but never read, since it tells of
    the future.

    Attributes:
        columns: Where each part of a step lies among its tokens.
    """

    Config = TrajectoryConfig
    Actor = BeamSearchActor
    config: TrajectoryConfig

    def __init__(self, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        config, action = self.config, self.data.action
        features = sum(
            math.prod(x.shape) for x in observation_items(self.data.observation).values()
        )
        sizes = {"state": features, "action": math.prod(action.shape)}
        sizes |= dict.fromkeys(["return", "reward", "terminal"], 1)
        ends = np.cumsum(list(sizes.values())).tolist()
        self.columns = {
            k: range(end - n, end) for (k, n), end in zip(sizes.items(), ends, strict=True)
        }
        self.step_size = count = ends[-1]
        if texts := [
            k for k, x in observation_items(self.data.observation).items() if x.words is not None
        ]:
            raise InputError(
                f"The Trajectory Transformer reads no text, such as {texts[0]}. Leave it out of "
                "`observation_keys`, or choose `dt`."
            )
        if self.reads_images or count > MOST_COLUMNS:
            raise InputError(
                "The Trajectory Transformer has a token for each number of a step, so it reads no "
                f"images and at most {MOST_COLUMNS} numbers. This data has {count:,} a step."
            )
        bins = max(config.bins, action.size * action.discrete)
        self.quantiles = Quantiles(count, bins)
        self.embeddings, self.readouts = (BinVectors(count, bins, config.width) for _ in range(2))
        shape = (config.context * count, config.width)
        self.positions = self.add_weight(shape, EMBEDDING_INITIALIZER, name="positions")
        self.attention_mask = AttentionMask(TokenLayout(dict.fromkeys(map(str, range(count)), 1)))
        self.transformer = Transformer(
            config.layers,
            self.dtype_policy,
            width=config.width,
            heads=config.heads,
            dropout=config.dropout,
        )

    @property
    def window_spec(self) -> WindowSpec:
        return dataclasses.replace(super().window_spec, return_discount=self.config.discount)

    def fields_read(self) -> list[str]:
        return ["observation", "action", "return_to_go", "reward", "discount"]

    def call(self, window: Window, training: bool = False) -> dict[str, Tensor]:
        tokens, valid = self.tokens(window)
        steps = tokens.shape[1]
        if steps > self.config.context:
            raise InputError(f"Expected at most {self.config.context} steps, got {steps}.")
        places = np.arange(steps * self.step_size, dtype=np.int32)
        sequence = self.embed(
            self.embedding_table(), ops.reshape(tokens, (-1, len(places))), places
        )
        hidden = self.transformer(sequence, self.visible(valid), training=training).output
        # Each token is predicted from the one before it.
        hidden = ops.concatenate([ops.zeros_like(hidden[:, :1]), hidden[:, :-1]], axis=1)
        hidden = ops.reshape(ops.cast(hidden, "float32"), (-1, self.step_size, self.config.width))
        logits = ops.einsum("ncw,cbw->ncb", hidden, self.readouts.vectors())
        logits = ops.reshape(logits + self.quantiles.exclusions, (-1, steps, *logits.shape[1:]))
        if not self.data.action.discrete:
            return {"token_logits": logits}
        action_logits = logits[:, :, self.columns["action"].start, : self.data.action.size]
        return {"token_logits": logits, "action_logits": action_logits}

    def terms(self, window: Window, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        tokens, valid = self.tokens(window)
        surprise = losses.cross_entropy(outputs["token_logits"], tokens)
        if self.data.masked:
            steps, at = self.checked(window), self.columns["action"].start
            logits = actions.among_legal(self.data, steps, outputs["action_logits"])
            of_action = losses.cross_entropy(logits, steps["action"])[..., None]
            surprise = ops.where(np.arange(self.step_size) == at, of_action, surprise)
        # Nothing comes before a window's first token.
        opening = ops.logical_and(first_valid(valid)[..., None], np.arange(self.step_size) == 0)
        mask = ops.logical_and(valid[..., None], ops.logical_not(opening))
        weights = {part: float(len(columns)) for part, columns in self.columns.items()}
        weights["action"] *= self.config.action_loss_weight
        return {
            f"{part}_loss": Term(
                surprise[..., columns.start : columns.stop],
                mask[..., columns.start : columns.stop],
                weights[part] / sum(weights.values()),
            )
            for part, columns in self.columns.items()
        }

    def tokens(self, window: Window) -> tuple[Tensor, Tensor]:
        """The `[batch, steps, columns]` bins of a window, and which of its steps are valid."""
        window = self.checked(window)
        parts = [*observation_items(window["observation"]).values(), window["action"]]
        parts += [window["return_to_go"], window["reward"], 1 - window["discount"]]
        return self.quantiles(join_vectors(parts)), window["valid"]

    def embedding_table(self) -> Tensor:
        """`[columns × bins, width]`, with zeros for the return."""
        read = np.arange(self.step_size) != self.columns["return"].start
        vectors = self.embeddings.vectors() * read[:, None, None].astype(np.float32)
        return ops.reshape(vectors, (-1, self.config.width))

    def embed(self, table: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        """`[batch, n]` bins at the `[n]` `places` of the sequence, to `[batch, n, width]`."""
        rows = tokens + places % self.step_size * self.quantiles.centres.shape[1]
        positions = ops.cast(look_up(self.positions, places), "float32")
        return ops.cast(look_up(table, rows) + positions, self.compute_dtype)

    def visible(self, valid: Tensor) -> Tensor:
        return self.attention_mask(dict.fromkeys(self.attention_mask.layout.slots, valid))

    def adapt(self, episodes: Data) -> None:
        config, action, rows = self.config, self.data.action, []
        for episode in sample_episodes(episodes):
            reward = episode.reward.clip(-1, 1) if self.clips_rewards else episode.reward
            returns = returns_to_go(reward, discount=config.discount)
            parts = [self.states_of(episode)[: len(episode)], episode.action, returns, reward]
            rows.append(np.column_stack(parts))
        samples = [*np.concatenate(rows).T, np.arange(2)]
        most_bins = [config.bins] * len(samples)
        if action.discrete:  # Its token is the action itself.
            column = self.columns["action"].start
            samples[column], most_bins[column] = np.arange(action.size), action.size
        self.quantiles.adapt(samples, most_bins)

    def states_of(self, episode: Any) -> np.ndarray:
        """`[rows, features]`, as windows hold them."""
        parts = observation_items(episode.observation).items()
        offsets = self.data.offsets
        return np.hstack([np.reshape(x, (len(x), -1)) - offsets.get(name, 0) for name, x in parts])

    def least_bytes_for_a_window(self) -> int:
        return self.transformer.least_bytes(self.config.context * self.step_size)

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        unused.pop("inference.action_temperature", None)
        keys = ["standardise", "vector_tokenizer", "action_range"]
        keys += ["inference.action_percentile", "inference.illegal_actions"]
        return unused | dict.fromkeys(keys, "the model reads bins, and acts by beam search")
