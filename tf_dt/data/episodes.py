"""`Episodes`: an index of whole episodes, which are read from their source only when needed."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from tf_dt.data.source import Episode, Shard
from tf_dt.data.statistics import Entry, Index
from tf_dt.errors import InputError, unknown
from tf_dt.specs import ActionSpec, DataSpec, ReturnRange, Task, WindowSpec

if TYPE_CHECKING:
    import tensorflow as tf

    from tf_dt.data.augment import CropRotate

DEFAULT_MEMORY_BUDGET = 4 * 2**30
TARGET_PERCENTILE = 99

_TABLE = np.dtype([*Entry.__annotations__.items(), ("weight", float)])


@dataclass(frozen=True, eq=False)
class Episodes:
    """Whole episodes with their spec and statistics. Make one with `load_episodes`.

    Selections return a new `Episodes` and read no data. They keep the normalisation statistics
    of the whole source, as the Decision Transformer's %BC baseline does.

    Attributes:
        shards: Where the episodes are.
        index: What was measured on all of them, selected or not.
        table: An `Entry` for each selected episode, and the `weight` of its steps in sampling.
    """

    shards: tuple[Shard, ...]
    index: Index
    table: np.ndarray

    @classmethod
    def of(cls, shards: Sequence[Shard], index: Index) -> "Episodes":
        table = np.array([(*entry, 1.0) for entry in index.entries], _TABLE)
        return cls(tuple(shards), index, table)

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"<{len(self):,} episodes, {self.steps:,} steps of {', '.join(self.task_names)}>"

    def __iter__(self) -> Iterator[Episode]:
        """Reads the episodes, in the order of `table`."""
        for part in self.by_shard():
            shard = self.shards[part.table["shard"][0]]
            stored = enumerate(item for item in shard.read() if isinstance(item, Episode))
            for entry in part.table:
                episode = next((item for at, item in stored if at == entry["position"]), None)
                if episode is None or not _matches(episode, entry):
                    raise InputError(
                        f"{shard.name} changed since it was indexed. A source must give the same "
                        "episodes in the same order each time: load it again, without shuffling."
                    )
                yield _as_task(episode, self.index.tasks[entry["task"]])

    @property
    def steps(self) -> int:
        return int(self.table["steps"].sum())

    @property
    def longest(self) -> int:
        return int(self.table["steps"].max())

    @property
    def reward_range(self) -> tuple[float, float]:
        """From the lowest reward of a step to the highest, widened to hold 0."""
        if any(task.delayed_rewards for task in self.spec.tasks):
            return min(0.0, self.returns().min()), max(0.0, self.returns().max())
        return self.index.reward_range

    @property
    def has_time_outs(self) -> bool:
        return not self.table["terminal"].all()

    def mean_and_deviation(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """Of each feature of `action`, `observation` or `observation/<key>`, unless an image."""
        moments = self.index.moments[key]
        return np.array(moments.mean), np.sqrt(moments.variance)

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
        tasks = tuple(self.index.tasks[number] for number in np.unique(self.table["task"]))
        assert self.index.observation is not None
        return DataSpec(self.index.observation, _action_space(self.index, tasks), tasks)

    @property
    def task_names(self) -> list[str]:
        return list(dict.fromkeys(task.name for task in self.spec.tasks))

    @property
    def fingerprint(self) -> str:
        """Identifies the data by what it holds, wherever its files are."""
        summary = repr(
            (self.spec, sorted((k, m.low, m.high) for k, m in self.index.moments.items()))
        )
        return hashlib.sha256(self.table.tobytes() + summary.encode()).hexdigest()[:16]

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
        """An endless data set of `Window` batches, for `model.fit`.

        Args:
            spec: Usually `model.window_spec`.
            batch_size: Windows in a batch, over all replicas.
            augment: Applied to images, with one draw for each window.
            seed: The same seed gives the same batches.
            start: The number of batches already trained on, when resuming.
            memory_budget: Bytes of decoded steps to hold. Larger data streams from its shards.
            worker: This process's number and the count of all. Each streams only its own shards.
        """
        from tf_dt.data.windows import window_dataset  # It imports this module, and TensorFlow.

        return window_dataset(self, spec, batch_size, augment, seed, start, memory_budget, *worker)

    def where(self, keep: np.ndarray) -> "Episodes":
        """The episodes at which the boolean array `keep` is true."""
        if not np.any(keep):
            raise InputError(f"The selection keeps none of {self!r}.")
        return dataclasses.replace(self, table=self.table[keep])

    def by_task(self) -> dict[str, "Episodes"]:
        return {name: self.where(self._is_task(name)) for name in self.task_names}

    def by_shard(self) -> list["Episodes"]:
        edges = np.flatnonzero(np.diff(self.table["shard"])) + 1
        return [dataclasses.replace(self, table=part) for part in np.split(self.table, edges)]

    def only(self, *tasks: str) -> "Episodes":
        """The episodes of the named tasks."""
        for name in tasks:
            if name not in self.task_names:
                raise unknown("task", name, self.task_names)
        return self.where(self._is_task(*tasks))

    def top_fraction(
        self, fraction: float, of: Literal["episodes", "steps"] = "episodes"
    ) -> "Episodes":
        """Each task's best episodes by return, at least one: the expert set, and %BC's data."""
        return self.where(self._leading(fraction, -self.returns(), of))

    def uniform_fraction(self, fraction: float, seed: int = 0) -> "Episodes":
        """Random whole episodes that hold `fraction` of each task's steps, at least one."""
        order = np.random.default_rng(seed).random(len(self))
        return self.where(self._leading(fraction, order, "steps"))

    def split(self, validation_fraction: float, seed: int = 0) -> tuple["Episodes", "Episodes"]:
        """Training and validation episodes. Every task is in both."""
        order = np.random.default_rng(seed).random(len(self))
        held_out = self._leading(validation_fraction, order, "episodes")
        for name in self.task_names:
            if held_out[self._is_task(name)].all():
                raise InputError(f"The validation split leaves no episode of {name} to train on.")
        return self.where(~held_out), self.where(held_out)

    def balance_tasks(self) -> "Episodes":
        """Samples every task equally often, however many steps it has."""
        return self._reweighted([(self._is_task(name), 1.0) for name in self.task_names])

    def delay_rewards(self) -> "Episodes":
        """Moves each episode's rewards to its last step, as `DelayedReward` does in play."""
        tasks = [dataclasses.replace(task, delayed_rewards=True) for task in self.index.tasks]
        table = self.table.copy()
        table["clipped_return"] = table["episode_return"].clip(-1, 1)
        return Episodes(self.shards, dataclasses.replace(self.index, tasks=tasks), table)

    def _is_task(self, *names: str) -> np.ndarray:
        return np.array([task.name in names for task in self.index.tasks])[self.table["task"]]

    def _leading(self, fraction: float, rank: np.ndarray, unit: str) -> np.ndarray:
        """Marks each task's lowest-ranked episodes while they fit in `fraction` of its `unit`."""
        if not 0 < fraction <= 1:
            raise InputError(f"A fraction must be above 0 and at most 1, got {fraction}.")
        sizes = {"steps": self.table["steps"], "episodes": np.ones(len(self))}
        if unit not in sizes:
            raise unknown("unit", unit, sizes)
        keep = np.zeros(len(self), bool)
        for name in self.task_names:
            members = np.flatnonzero(self._is_task(name))
            members = members[np.argsort(rank[members], kind="stable")]
            total = np.cumsum(sizes[unit][members])
            keep[members[: max(1, np.sum(total / total[-1] <= fraction))]] = True
        return keep

    def _reweighted(self, groups: Sequence[tuple[np.ndarray, float]]) -> "Episodes":
        table = self.table.copy()
        for members, share in groups:
            table["weight"][members] *= share / (table["weight"] * table["steps"])[members].sum()
        table["weight"] /= table["weight"].max()
        return dataclasses.replace(self, table=table)


def mix(parts: Sequence[Episodes], weights: Sequence[float] | None = None) -> Episodes:
    """Joins data sets. Each is sampled in proportion to its weight, by default to its steps."""
    if weights is not None and (len(weights) != len(parts) or min(weights) <= 0):
        raise InputError(f"Expected {len(parts)} positive weights, one a data set, got {weights}.")
    index, shards, tables = Index(), list[Shard](), []
    for part in parts:
        index.extend(part.index, len(shards), part.shards[0].name)
        table = part.table.copy()
        table["shard"] += len(shards)
        table["task"] = np.array([*map(index.tasks.index, part.index.tasks)])[table["task"]]
        tables.append(table)
        shards += part.shards
    mixed = Episodes(tuple(shards), index, np.concatenate(tables))
    owner = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    if weights is None:
        return mixed._reweighted([(owner == i, part.steps) for i, part in enumerate(parts)])
    return mixed._reweighted([(owner == i, weight) for i, weight in enumerate(weights)])


def _matches(episode: Episode, entry: np.void) -> bool:
    total = episode.reward.sum(dtype=np.float64)
    same_return = not np.isfinite(total) or np.isclose(total, entry["episode_return"])
    return len(episode) == entry["steps"] and bool(same_return)


def _as_task(episode: Episode, task: Task) -> Episode:
    if task.delayed_rewards and not episode.task.delayed_rewards:
        reward = np.zeros_like(episode.reward)
        reward[-1] = episode.reward.sum(dtype=np.float64)
        return dataclasses.replace(episode, reward=reward, task=task)
    return episode


def _action_space(index: Index, tasks: Sequence[Task]) -> ActionSpec:
    """The space that the tasks declare, widened to hold the actions of those that do not."""
    declared = {task.action: task.name for task in tasks if task.action}
    if len(declared) > 1:
        spaces = "; ".join(f"{name} has {space!r}" for space, name in declared.items())
        raise InputError(f"These tasks do not share an action space: {spaces}.")
    space, seen = next(iter(declared), None), index.moments["action"]
    assert index.action is not None
    if index.action.dtype == "int32":
        size = int(seen.high[0]) + 1
        silent = [task.name for task in tasks if not task.action]
        if space and silent and (space.names or size > space.size):
            raise InputError(
                f"{silent[0]} does not declare the actions that {declared[space]} has."
            )
        return space or ActionSpec(size, discrete=True)
    if space and space.low and np.isfinite([space.low, space.high]).all():
        return space
    return ActionSpec(len(seen.low), discrete=False, low=tuple(seen.low), high=tuple(seen.high))
