"""Planning by beam search, one token at a time over cached keys and values."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from tf_dt.errors import InputError
from tf_dt.ops import random, sampling
from tf_dt.policies.actor import Actor
from tf_dt.specs import State, Tensor, Window


class Plans(NamedTuple):
    """Each field leads with `batch × candidates` rows.

    Attributes:
        hidden: The transformer's output at the last token, which predicts the next.
        earned: The discounted rewards that the plan expects so far.
        weight: What its next reward is worth: the discount, times the chance of getting there.
    """

    tokens: Tensor
    hidden: Tensor
    cache: Any
    earned: Tensor
    weight: Tensor


class BeamSearchActor(Actor):
    """Draws actions, imagines the median of what follows, and keeps the plans that promise most."""

    inference: Any

    def __init__(self, model: Any, inference: Any) -> None:
        super().__init__(model, inference)
        if type(model).call.__module__.rpartition(".")[0] != __package__ or "call" in vars(model):
            raise InputError(
                "Beam search runs the Trajectory Transformer's own forward pass a token at a time, "
                "and would ignore your `call`. Give your model an `Actor` of its own."
            )
        self.candidates = inference.beam_width * inference.expansions

    @property
    def steps(self) -> int:
        return self.model.config.context - self.inference.horizon + 1

    def decide(self, state: State, window: Window) -> State:
        model, size = self.model, self.model.step_size
        actions = model.columns["action"]
        first = (self.steps - 1) * size + actions.start  # Where the first planned token goes.
        search = _Search(self, state, window)
        plans = search.begin(first)

        def one_step(step: Tensor, plans: Plans) -> Plans:
            stop = first + len(actions) + step * size
            return search.best(
                ops.fori_loop(ops.maximum(first, stop - size), stop, search.extend, plans)
            )

        changes = {"seed": random.next_uniform(state["seed"])[1]}
        if self.discrete:
            logits = search.logits(plans.hidden[:: self.candidates], actions.start)
            changes["action_logits"] = logits[:, : model.data.action.size]
        plans = ops.fori_loop(0, self.inference.horizon, one_step, plans)
        chosen = plans.tokens[:: self.candidates, first : first + len(actions)]
        if self.discrete:
            return state | changes | dict.fromkeys(["action", "drawn_action"], chosen[:, 0])
        centres = model.quantiles.centres[actions.start : actions.stop]
        action = ops.sum(ops.one_hot(chosen, centres.shape[1]) * centres, axis=-1)
        return state | changes | {"action": action}


class _Search:
    """What all plans of one decision share."""

    def __init__(self, actor: BeamSearchActor, state: State, window: Window) -> None:
        model = actor.model
        self.model, self.inference, self.candidates = model, actor.inference, actor.candidates
        self.table, self.readouts = model.embedding_table(), model.readouts.vectors()
        self.seed = random.scramble(state["seed"])
        tokens, valid = model.tokens(window)
        future = [(0, 0), (0, self.inference.horizon - 1)]
        self.length = model.config.context * model.step_size
        self.tokens = ops.reshape(ops.pad(tokens, [*future, (0, 0)]), (-1, self.length))
        self.visible = model.visible(ops.pad(ops.cast(valid, "int32"), future, "constant", 1) > 0)
        self.illegal = 0.0
        if actor.discrete:
            spare = [(0, 0), (0, self.readouts.shape[1] - model.data.action.size)]
            illegal = ops.where(state["action_mask"], 0.0, sampling.EXCLUDED)
            self.illegal = self._for_each_candidate(ops.pad(illegal, spare))

    def begin(self, known: int) -> Plans:
        """Reads the `known` tokens of the past and the present state, once for all candidates."""
        model, places = self.model, np.arange(known, dtype=np.int32)
        sequence = model.embed(self.table, self.tokens[:, :known], places)
        read = model.transformer(sequence, self.visible[:, :known, :known], read=(known - 1,))
        room = [(0, 0), (0, 0), (0, self.length - known), (0, 0)]
        zeros = ops.zeros_like(self.seed, "float32")
        cache = tree.map_structure(lambda x: ops.pad(x, room), read.cache)
        plans = Plans(self.tokens, read.output[:, 0], cache, zeros, zeros + 1)
        return tree.map_structure(self._for_each_candidate, plans)

    def extend(self, place: Tensor, plans: Plans) -> Plans:
        """Adds the token at `place`."""
        model, columns = self.model, self.model.columns
        column = place % model.step_size
        logits = self.logits(plans.hidden, column)
        expected = self._expected(logits, column)
        acting = ops.logical_and(column >= columns["action"].start, column < columns["action"].stop)
        sharpened = (logits + self.illegal) / max(self.inference.action_temperature, 1e-4)
        uniform = ops.reshape(random.uniform(self.seed + place, self.candidates), (-1,))
        token = sampling.draw(ops.where(acting, sharpened, logits), ops.where(acting, uniform, 0.5))
        # A plan always goes on, and what follows counts only by the chance that it would.
        ending = column == columns["terminal"].start
        token = ops.where(ending, 0, token)[:, None]
        survival = ops.where(ending, model.config.discount * (1 - expected), 1.0)
        reward = ops.where(column == columns["reward"].start, expected, 0.0)

        visible = self._for_each_candidate(ops.take(self.visible, place[None], axis=1))
        embedded = model.embed(self.table, token, place[None])
        read = model.transformer(embedded, visible, cache=plans.cache, cache_index=place)
        return Plans(
            tokens=ops.slice_update(plans.tokens, [0, place], token),
            hidden=read.output[:, 0],
            cache=read.cache,
            earned=plans.earned + plans.weight * reward,
            weight=plans.weight * survival,
        )

    def best(self, plans: Plans) -> Plans:
        """Of plans that end in an action, the best of each row first, each `expansions` times."""
        column = self.model.columns["return"].start
        to_go = self._expected(self.logits(plans.hidden, column), column)
        scores = ops.reshape(plans.earned + plans.weight * to_go, (-1, self.candidates))
        # Equal draws are common, and would otherwise crowd every other plan out of the beam.
        places = np.arange(self.length, dtype=np.int32) << 12
        hashes = ops.reshape(ops.sum(random.scramble(plans.tokens + places), 1), ops.shape(scores))
        earlier = np.tri(self.candidates, k=-1, dtype=bool)
        repeated = ops.any(ops.logical_and(hashes[:, :, None] == hashes[:, None], earlier), axis=-1)
        scores = ops.where(repeated, -np.inf, scores)
        ranked = ops.cast(ops.top_k(scores, self.inference.beam_width)[1], "int32")
        offsets = ops.arange(ops.shape(scores)[0], dtype="int32")[:, None] * self.candidates
        rows = ops.reshape(ops.tile(ranked + offsets, (1, self.inference.expansions)), (-1,))
        return tree.map_structure(lambda field: ops.take(field, rows, axis=0), plans)

    def logits(self, hidden: Tensor, column: Tensor) -> Tensor:
        readout = ops.take(self.readouts, column, axis=0)
        exclusions = ops.take(self.model.quantiles.exclusions, column, axis=0)
        return ops.matmul(ops.cast(hidden, "float32"), ops.transpose(readout)) + exclusions

    def _expected(self, logits: Tensor, column: Tensor) -> Tensor:
        centres = ops.take(self.model.quantiles.centres, column, axis=0)
        return ops.sum(ops.softmax(logits) * centres, axis=-1)

    def _for_each_candidate(self, rows: Tensor) -> Tensor:
        tiled = ops.tile(rows[:, None], (1, self.candidates, *[1] * (len(rows.shape) - 1)))
        return ops.reshape(tiled, (-1, *rows.shape[1:]))
