"""The rows that windows are cut from: what each step stores, in TensorFlow operations.

An episode has a row for each step. For a spec with a future, it also has a closing row if there is
anything to say of what followed its last action: the observation, or that it terminated.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import tensorflow as tf
from optree import tree_leaves

from tf_dt.data.source import Episode, Shard
from tf_dt.errors import InputError
from tf_dt.ops.alignment import action_tables, read_like
from tf_dt.ops.preparation import prepared
from tf_dt.runtime.graphs import graph_function
from tf_dt.specs import (
    DataSpec,
    Tensor,
    Window,
    WindowSpec,
    blank_fields,
    observation_items,
    window_fields,
)

DERIVED = ("timestep", "task", "valid")
"""The fields that follow from a row's place, and so are not stored."""

without_autograph = tf.autograph.experimental.do_not_convert
"""Marks a function for tf.data as free of Python branches, which saves converting its source."""


class IndexedEpisodes(Protocol):
    """What the pipeline needs of `Episodes`."""

    @property
    def shards(self) -> Sequence[Shard]: ...
    @property
    def index(self) -> Any: ...
    @property
    def table(self) -> np.ndarray: ...
    @property
    def spec(self) -> DataSpec: ...
    def rows(self, which: np.ndarray) -> Self: ...
    def __iter__(self) -> Iterator[Episode]: ...


@dataclass(frozen=True)
class RowFormat:
    """The rows of windows of `spec`, over episodes of `data`."""

    data: DataSpec
    spec: WindowSpec

    @cached_property
    def read(self) -> DataSpec:
        """The episodes as the model reads them."""
        return read_like(self.data, self.spec.data) if self.spec.data else self.data

    @cached_property
    def fields(self) -> dict[str, Any]:
        return window_fields(self.read, self.spec)

    @cached_property
    def stored(self) -> dict[str, Any]:
        return {name: field for name, field in self.fields.items() if name not in DERIVED}

    @cached_property
    def step_bytes(self) -> int:
        return sum(field.nbytes for field in tree_leaves(blank_fields(self.fields, 1, 1)))

    def task_numbers(self, names: Sequence[str]) -> np.ndarray:
        known = {name: at for at, name in enumerate((self.spec.data or self.data).task_names)}
        return np.array([known.get(name, len(known)) for name in names], np.int64)

    def row_counts(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        """Of each episode, the rows in all and those that have an observation."""
        steps, closing = table["steps"].astype(np.int64), bool(self.spec.future)
        observed = table["final_observation"] & closing
        return steps + (observed | (table["terminal"] & closing)), steps + observed

    def window_counts(self, table: Any) -> np.ndarray:
        """Windows hang over both ends, so every step comes equally often at every position."""
        steps = table["steps"].astype(np.int64)
        return np.where(self.comes_whole(steps), 1, steps) + self.spec.steps - 1

    def comes_whole(self, steps: Tensor) -> Tensor:
        """Of each episode, whether all its windows are the same one, which begins with it."""
        return steps <= self.spec.steps * self.spec.whole_episodes

    def observed(self, key: str, rows: Tensor) -> tf.Tensor:
        """The stored rows of a part of the observation, as a model sees them."""
        own, read = (observation_items(x.observation)[key] for x in (self.data, self.read))
        if own.categories and (labels := own.categories.labels):
            if own == read:
                return tf.cast(rows, tf.float32)
            rows = tf.gather(np.array(labels), tf.cast(rows, tf.int32))
        return prepared(key, read, rows, (self.spec.data or self.data).offsets.get(key, ()))

    def _action(self, action: Tensor) -> Tensor:
        if not (tables := action_tables(self.data, self.read.action)):
            return action
        columns = tf.unstack(tf.reshape(action, (-1, len(self.data.action.column_counts))), axis=1)
        for at, table in tables.items():
            recoded = tf.gather(table, tf.cast(columns[at], tf.int32))
            columns[at] = tf.cast(recoded, columns[at].dtype)
        return tf.reshape(tf.stack(columns, axis=1), (-1, *self.data.action.shape))

    def step_fields(
        self, raw: Mapping[str, Any], steps: Tensor, terminal: Tensor, task: Tensor, number: Tensor
    ) -> Window:
        """What is stored beside the observation, for the steps of episodes laid end to end.

        Args:
            raw: Their `action`, `reward` and `extras`.
            steps, terminal, task, number: One value for each episode.
        """
        stops = tf.cumsum(steps)
        episode = tf.repeat(tf.range(tf.size(steps)), steps)
        place = tf.range(stops[-1])
        remaining = tf.gather(stops, episode) - place
        reward = tf.cast(raw["reward"], tf.float32)
        if self.spec.clip_rewards:
            reward = tf.clip_by_value(reward, -1, 1)
        fields = {name: raw["extras"][name] for name in self.data.extras} | {
            "action": self._action(raw["action"]),
            "reward": reward,
            "discount": (remaining > 1) | ~tf.gather(terminal, episode),
            "return_to_go": _returns_to_go(reward, remaining, self.spec.return_discount),
        }
        fields = {name: tf.cast(x, self.fields[name].dtype) for name, x in fields.items()}
        if not self.spec.fields:
            return fields
        derived = {
            "timestep": tf.cast(tf.gather(steps, episode) - remaining, tf.int32),
            "task": tf.cast(tf.gather(task, episode), tf.int32),
            "valid": remaining > 0,
            "episode": tf.cast(tf.gather(number, episode), tf.int32),
        }
        return fields | self._computed(fields | derived, stops - steps, stops)

    @cached_property
    def _computed(self) -> Any:
        def of_episodes(fields: Window, starts: tf.Tensor, stops: tf.Tensor) -> Window:
            def of_episode(bounds: tuple[tf.Tensor, tf.Tensor]) -> Window:
                episode = {name: x[bounds[0] : bounds[1]] for name, x in fields.items()}
                for field in self.spec.fields:
                    value = tf.cast(field.compute(episode), field.dtype)
                    if not value.shape.is_compatible_with((None, *field.shape)):
                        raise InputError(
                            f"The field '{field.name}' is declared with rows of {field.shape}, "
                            f"but its function returns {value.shape}."
                        )
                    shape = (bounds[1] - bounds[0], *field.shape)
                    episode[field.name] = tf.reshape(value, shape)
                return {field.name: episode[field.name] for field in self.spec.fields}

            signature = {
                field.name: tf.RaggedTensorSpec((None, *field.shape), field.dtype, ragged_rank=0)
                for field in self.spec.fields
            }
            ragged = tf.map_fn(of_episode, (starts, stops), fn_output_signature=signature)
            return {name: value.values for name, value in ragged.items()}

        return graph_function(of_episodes, reduce_retracing=True)


def _returns_to_go(reward: tf.Tensor, remaining: tf.Tensor, discount: float) -> tf.Tensor:
    """`remaining` counts each step and the later ones of its episode."""
    total = tf.cast(reward, tf.float64)
    if discount == 1:
        later = tf.pad(tf.cumsum(total, reverse=True), [(0, 1)])
        return later[:-1] - tf.gather(later, tf.range(tf.size(total, tf.int64)) + remaining)

    def doubled(total: tf.Tensor, reach: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From the sums of the next `reach` rewards to those of twice as many."""
        further = discount ** tf.cast(reach, tf.float64) * tf.roll(total, -reach, 0)
        return tf.where(remaining > reach, total + further, total), 2 * reach

    longest = tf.reduce_max(remaining)
    return tf.while_loop(lambda _, reach: reach < longest, doubled, (total, tf.ones((), tf.int64)))[
        0
    ]
