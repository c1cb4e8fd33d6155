"""`Episodes`: an index of whole episodes, which are read from their source only when needed."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from tf_dt.data import selection
from tf_dt.data.description import data_spec, fingerprint
from tf_dt.data.indexing.index import ENTRY, Index, join, renumbered
from tf_dt.data.outliers import usual_action_range
from tf_dt.data.reading import read_entries
from tf_dt.data.source import Episode, Shard
from tf_dt.envs.atari import games
from tf_dt.errors import InputError, unknown
from tf_dt.specs import DataSpec, ObservationSpec, ReturnRange, Task, WindowSpec

if TYPE_CHECKING:
    import tensorflow as tf

    from tf_dt.data.pipeline.augment import CropRotate

DEFAULT_MEMORY_BUDGET = 4 * 2**30
TARGET_PERCENTILE = 99

_TABLE = np.dtype([*ENTRY.descr, ("weight", "f8"), ("group", "i8"), ("first_weight", "f8")])


@dataclass(frozen=True, eq=False)
class Episodes:
    """Whole episodes with their spec and statistics. Make one with `load_episodes`.

    Selections return a new `Episodes` and read no data. They keep the normalisation statistics
    of the whole source, as the Decision Transformer's %BC baseline does.

    Attributes:
        shards: Where the episodes are.
        index: What was measured on all of them, selected or not.
        table: An `ENTRY` for each selected episode, and the `weight` of its steps in sampling.
            Each `group` keeps its share of the samples through selections, and `first_weight` is
            the weight as it would be without that.
        pooled: The tasks that join differently named files, none of which names a task.
    """

    shards: tuple[Shard, ...]
    index: Index
    table: np.ndarray
    pooled: tuple[str, ...] = ()

    @classmethod
    def of(cls, shards: Sequence[Shard], index: Index) -> "Episodes":
        table = np.zeros(len(index.entries), _TABLE)
        table[list(ENTRY.names or ())] = index.entries
        table["weight"] = table["first_weight"] = 1
        return cls(tuple(shards), index, table)

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes, {self.steps:,} steps of {', '.join(self.task_names)}>"

    def __iter__(self) -> Iterator[Episode]:
        """Reads the episodes, in the order of `table`."""
        for part in self.by_shard():
            yield from read_entries(
                self.shards[part.table["shard"][0]], part.table, self.index.tasks
            )

    @property
    def steps(self) -> int:
        return int(self.table["steps"].sum())

    @property
    def longest(self) -> int:
        return int(self.table["steps"].max())

    @property
    def reward_range(self) -> tuple[float, float]:
        """From the lowest reward of a step to the highest, widened to hold 0."""
        if any(task.delayed_rewards for task in self.tasks):
            return min(0.0, self.returns().min()), max(0.0, self.returns().max())
        return self.index.reward_range

    @property
    def has_rewards(self) -> bool:
        """False for demonstrations: a source stores no rewards, or every reward is 0."""
        return any(self.index.reward_range) and not any(task.unrewarded for task in self.tasks)

    @property
    def has_time_outs(self) -> bool:
        return not self.table["terminal"].all()

    def mean_and_deviation(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """Of each feature of `action`, `observation` or `observation/<key>`, unless an image.

        Both are float64 in the data's own units. Only a constant feature has a deviation of 0.
        """
        moments = self.index.moments[key]
        return moments.mean.copy(), moments.deviation

    @cached_property
    def usual_action_range(self) -> tuple[tuple[float, ...], ...]:
        """Bounds by percentiles, if continuous actions have outliers and no declared bounds."""
        return usual_action_range(self)

    @property
    def stored_observation(self) -> ObservationSpec:
        assert self.index.observation is not None
        return self.index.observation

    def returns(self, clip_rewards: bool = False) -> np.ndarray:
        """Each episode's sum of rewards, as stored or clipped to [-1, 1]."""
        return self.table["clipped_return" if clip_rewards else "episode_return"]

    def return_ranges(self, clip_rewards: bool = False) -> dict[str, ReturnRange]:
        """Each task's lowest and highest return, and a high one to ask a model for."""
        percentiles = [0, 100, TARGET_PERCENTILE]
        return {
            name: ReturnRange(
                *np.percentile(task.returns(clip_rewards), percentiles, method="higher").tolist()
            )
            for name, task in self.by_task().items()
        }

    @cached_property
    def spec(self) -> DataSpec:
        tables = {name: part.table for name, part in self.by_task().items()}
        return data_spec(self.index, self.tasks, tables)

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(self.index.tasks[number] for number in np.unique(self.table["task"]))

    @property
    def task_names(self) -> list[str]:
        return list(dict.fromkeys(task.name for task in self.tasks))

    @property
    def domain(self) -> str | None:
        """The kind of task that presets have settings for, if it is one."""
        return "atari" if self.spec.action == games.ACTIONS else None

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the data by what it holds, whatever its files' names and order."""
        return fingerprint(self.index, self.table)

    def windows(
        self,
        spec: WindowSpec,
        batch_size: int,
        augment: "CropRotate | None" = None,
        *,
        seed: int = 0,
        start: int = 0,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        worker: tuple[int, int] = (0, 1),
    ) -> "tf.data.Dataset":
        """An endless data set of `Window` batches, for `model.fit`. Each new iterator draws anew.

        Args:
            spec: Usually `model.window_spec`.
            batch_size: Windows in a batch, over all replicas.
            augment: Applied to images, with one draw for each window.
            seed: The same seed gives the same batches, pass by pass.
            start: The number of batches already trained on, when resuming.
            memory_budget: Bytes of decoded steps to hold. Larger data streams from its shards.
            worker: This process's number and the count of all. It makes only its own rows.
        """
        from tf_dt.data.pipeline.windows import window_dataset  # It imports TensorFlow.

        return window_dataset(self, spec, batch_size, augment, seed, start, memory_budget, *worker)

    def where(self, keep: np.ndarray) -> "Episodes":
        """The episodes at which the boolean array `keep` is true. Weighted shares still hold."""
        if not np.any(keep):
            raise InputError(f"The selection keeps none of {self!r}.")
        table = selection.keeping_shares(self.table, self.table[np.asarray(keep)])
        return dataclasses.replace(self, table=table)

    def rows(self, which: np.ndarray | slice) -> "Episodes":
        """Those rows of the table, with their weights as they are."""
        return dataclasses.replace(self, table=self.table[which])

    def by_task(self) -> dict[str, "Episodes"]:
        parts = map(self.rows, selection.members_by(self._task_labels))
        return dict(zip(self.task_names, parts, strict=True))

    def by_shard(self) -> list["Episodes"]:
        edges = [0, *np.flatnonzero(np.diff(self.table["shard"])) + 1, len(self)]
        return [self.rows(slice(*pair)) for pair in itertools.pairwise(edges)]

    def only(self, *tasks: str) -> "Episodes":
        """The episodes of the named tasks."""
        names = self.task_names
        for name in tasks:
            if name not in names:
                raise unknown("task", name, names, self._pooling_advice())
        return self.where(np.isin(self._task_labels, [names.index(name) for name in tasks]))

    def top_fraction(
        self, fraction: float, of: Literal["episodes", "steps"] = "episodes"
    ) -> "Episodes":
        """The best episodes by return of each task and weighted source, at least one of each.

        This is the expert set, and %BC's data.
        """
        sizes = {"steps": self.table["steps"], "episodes": np.ones(len(self))}
        if of not in sizes:
            raise unknown("unit", of, sizes)
        labels = selection.cross(self._task_labels, self.table["group"])
        return self.where(selection.leading(fraction, -self.returns(), sizes[of], labels))

    def uniform_fraction(self, fraction: float, seed: int = 0) -> "Episodes":
        """Random whole episodes that hold `fraction` of each task's steps, at least one."""
        rank = np.random.default_rng(seed).random(len(self))
        keep = selection.leading(fraction, rank, self.table["steps"], self._task_labels)
        return self.where(selection.with_one_of_each(keep, rank, self.table["group"]))

    def split(self, validation_fraction: float, seed: int = 0) -> tuple["Episodes", "Episodes"]:
        """Training and validation episodes. Copies of an episode are all on one side."""
        rank, tasks = np.random.default_rng(seed).random(len(self)), self._task_labels
        held_out = selection.held_out(
            validation_fraction, rank, self.table["identity"], tasks, self.table["group"]
        )
        left = np.bincount(tasks, ~held_out) * held_out.any()
        if not left.all():
            raise InputError(
                f"The validation split leaves no episode of {self.task_names[left.argmin()]} to "
                "train on. It needs at least two episodes that differ."
            )
        return self.where(~held_out), self.where(held_out)

    def balance_tasks(self) -> "Episodes":
        """Samples every task equally often, however many steps it has."""
        shares = np.ones(len(self.task_names))
        if len(shares) == 1 and (advice := self._pooling_advice()):
            raise InputError(f"There is only one task to balance. {advice}")
        table = selection.with_shares(self.table, self._task_labels, shares)
        return dataclasses.replace(self, table=table)

    def delay_rewards(self) -> "Episodes":
        """Moves each episode's rewards to its last step, as `DelayedReward` does in rollouts."""
        tasks = [dataclasses.replace(task, delayed_rewards=True) for task in self.index.tasks]
        table = self.table.copy()
        table["clipped_return"] = table["episode_return"].clip(-1, 1)
        index = dataclasses.replace(self.index, tasks=tasks)
        return dataclasses.replace(self, index=index, table=table)

    @cached_property
    def _task_labels(self) -> np.ndarray:
        """For each episode, the place of its task in `task_names`."""
        places = {name: place for place, name in enumerate(self.task_names)}
        return np.array([places.get(task.name, -1) for task in self.index.tasks])[
            self.table["task"]
        ]

    def _pooling_advice(self) -> str:
        pooled = [name for name in self.task_names if name in self.pooled]
        if not pooled:
            return ""
        return (
            f"The files of '{pooled[0]}' name no task, so they are one. To keep them apart, list "
            "each in `data.sources`, or load each and `mix` them."
        )


def mix(parts: Sequence[Episodes], weights: Sequence[float] | None = None) -> Episodes:
    """Joins data sets. Each is sampled in proportion to its weight, by default to its steps.

    Later selections and splits keep the shares that `weights` give.
    """
    shares = np.array([part.steps for part in parts] if weights is None else weights, float)
    if not parts or len(shares) != len(parts) or not np.all((shares > 0) & (shares < np.inf)):
        raise InputError(f"Expected {len(parts)} positive weights, one a data set, got {weights}.")
    firsts = np.cumsum([0, *(len(part.shards) for part in parts)]).tolist()
    index = join((part.index, firsts[i], part.shards[0].name) for i, part in enumerate(parts))
    numbers, tables, listed = {task: i for i, task in enumerate(index.tasks)}, [], 0
    for part, first in zip(parts, firsts, strict=False):
        tables.append(renumbered(part.table, first, [numbers[x] for x in part.index.tasks], listed))
        listed += len(part.index.actions)
    table = np.concatenate(tables)
    if weights is not None or table["group"].any():
        owner = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        table = selection.with_shares(table, owner, shares)
    shards = tuple(shard for part in parts for shard in part.shards)
    return Episodes(shards, index, table, tuple(name for part in parts for name in part.pooled))
