"""The one pass over a source that indexes its episodes and measures them, and its cache."""

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydantic

from tf_dt.data.source import Episode, Finding, Shard, Unused
from tf_dt.errors import InputError
from tf_dt.runtime.progress import progress
from tf_dt.specs import (
    ArraySpec,
    ObservationSpec,
    Task,
    describe_observation,
    map_observation,
    observation_items,
)

CACHE_VERSION = 3
"""Raise this whenever a reader or `Index` changes, so that old surveys are taken again."""

MAX_DISCRETE_ACTIONS = 65_536


@dataclass(frozen=True)
class Moments:
    """Count, mean, variance and range of each feature of some rows."""

    count: int
    mean: list[float]
    variance: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        rows = rows.reshape(len(rows), -1).astype(np.float64)
        columns = rows.mean(0), rows.var(0), rows.min(0), rows.max(0)
        return cls(len(rows), *(column.tolist() for column in columns))

    def __add__(self, other: "Moments") -> "Moments":
        share = other.count / (self.count + other.count)
        shift = np.subtract(other.mean, self.mean)
        within = np.multiply(self.variance, 1 - share) + np.multiply(other.variance, share)
        return Moments(
            count=self.count + other.count,
            mean=(self.mean + share * shift).tolist(),
            variance=(within + share * (1 - share) * shift**2).tolist(),
            low=np.minimum(self.low, other.low).tolist(),
            high=np.maximum(self.high, other.high).tolist(),
        )


class Entry(NamedTuple):
    """Where an episode is, and what selection needs to know about it."""

    shard: int
    position: int
    task: int
    steps: int
    episode_return: float
    clipped_return: float
    terminal: bool
    record: int
    final_observation: bool


@pydantic.with_config(ser_json_inf_nan="constants")  # An action's bounds may be infinite.
@dataclass
class Index:
    """What one pass learns about a source.

    Attributes:
        observation: The spec that all its episodes share.
        action: The shape of one action; `int32` if discrete.
        moments: Of `action` and of each observation that is not an image, by name.
        dropped: Rows left out, by reason.
        suspicious: Oddities that do not stop training, by kind.
        faults: What does stop training: the first place of each kind.
    """

    observation: ObservationSpec | None = None
    action: ArraySpec | None = None
    tasks: list[Task] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    moments: dict[str, Moments] = field(default_factory=dict)
    reward_range: tuple[float, float] = (0.0, 0.0)
    dropped: Counter[str] = field(default_factory=Counter)
    suspicious: Counter[str] = field(default_factory=Counter)
    faults: dict[str, str] = field(default_factory=dict)

    def extend(self, other: "Index", first_shard: int, name: str) -> None:
        """Appends the index of another source, whose shards are numbered from `first_shard`."""
        assert other.observation is not None and other.action is not None
        self._agree(other.observation, other.action, name)
        tasks = [self._task_number(task) for task in other.tasks]
        self.entries += [
            entry._replace(shard=first_shard + entry.shard, task=tasks[entry.task])
            for entry in other.entries
        ]
        for key, moments in other.moments.items():
            self._add_moments(key, moments)
        self._add_rewards(other.reward_range)
        self.dropped += other.dropped
        self.suspicious += other.suspicious
        self.faults = other.faults | self.faults

    def add(self, episode: Episode, shard: int, position: int, shard_name: str) -> None:
        place = f"{shard_name}: episode {position}"
        discrete = episode.action.dtype.kind != "f"
        self._agree(
            map_observation(lambda x: ArraySpec.of(x.shape[1:], x.dtype), episode.observation),
            ArraySpec(episode.action.shape[1:], "int32" if discrete else "float32"),
            place,
        )
        numbers = {"action": episode.action, "reward": episode.reward} | {
            key: rows[: len(episode)]
            for key, rows in observation_items(episode.observation).items()
            if not ArraySpec.of(rows.shape[1:], rows.dtype).is_image
        }
        for key, rows in numbers.items():
            numbers[key] = self._finite(np.asarray(rows), key, place)
        reward = numbers.pop("reward").astype(np.float64)
        for key, rows in numbers.items():
            self._add_moments(key, Moments.of(rows))
        self._add_rewards((reward.min(), reward.max()))
        self._check_actions(episode, discrete, place)
        returns = float(reward.sum()), float(reward.clip(-1, 1).sum())
        task = self._task_number(episode.task)
        final = min(map(len, observation_items(episode.observation).values())) > len(episode)
        ending = bool(episode.terminal), episode.record, final
        self.entries.append(Entry(shard, position, task, len(episode), *returns, *ending))

    def _agree(self, observation: ObservationSpec, action: ArraySpec, place: str) -> None:
        if self.observation is None:
            self.observation, self.action = observation, action
        if observation != self.observation:
            raise InputError(
                f"{place} has observations {describe_observation(observation)}, but the data "
                f"before it has {describe_observation(self.observation)}."
            )
        if action != self.action:
            raise InputError(
                f"{place} has actions {action}, but the data before it has {self.action}."
            )

    def _finite(self, rows: np.ndarray, key: str, place: str) -> np.ndarray:
        """`rows`, with zeros for what float32 cannot hold, which is recorded as a fault."""
        finite = np.abs(rows) <= np.finfo(np.float32).max
        if finite.all():
            return rows
        step = np.argwhere(~finite)[0, 0]
        self.faults.setdefault(key, f"{place}, step {step}: {key} is NaN or infinite.")
        return np.where(finite, rows, 0)

    def _check_actions(self, episode: Episode, discrete: bool, place: str) -> None:
        space, action = episode.task.action, episode.action
        if discrete:
            size = space.size if space else MAX_DISCRETE_ACTIONS
            for step in np.flatnonzero((action < 0) | (action >= size))[:1]:
                self.faults.setdefault(
                    "action range",
                    f"{place}, step {step}: action {action[step]} is outside 0 to {size - 1}.",
                )
        elif space and space.low:
            outside = ((action < space.low) | (action > space.high)).any(axis=1)
            self.suspicious += Counter({"steps with an action out of bounds": int(outside.sum())})

    def _task_number(self, task: Task) -> int:
        if task not in self.tasks:
            self.tasks.append(task)
        return self.tasks.index(task)

    def _add_rewards(self, extremes: tuple[float, float]) -> None:
        both = (*self.reward_range, *extremes)
        self.reward_range = float(min(both)), float(max(both))

    def _add_moments(self, key: str, moments: Moments) -> None:
        self.moments[key] = self.moments[key] + moments if key in self.moments else moments


_JSON = pydantic.TypeAdapter(Index)


def index_source(shards: Sequence[Shard], options: str) -> Index:
    """Surveys `shards`, or recalls the index of the same files read with the same `options`."""
    if not all(shard.files for shard in shards):
        return _scan(shards)
    cached = cache_folder() / f"{_fingerprint(shards, options)}.json"
    with contextlib.suppress(OSError, pydantic.ValidationError):
        return _JSON.validate_json(cached.read_bytes())
    index = _scan(shards)
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_bytes(_JSON.dump_json(index))
    return index


def cache_folder() -> Path:
    return Path(os.environ.get("TF_DT_CACHE") or "~/.cache/tf_dt").expanduser()


def _scan(shards: Sequence[Shard]) -> Index:
    index = Index()
    for number, shard in enumerate(progress("Indexing", "shard", shards, leave=False)):
        position = 0
        for item in shard.read():
            if isinstance(item, Unused):
                continue
            if isinstance(item, Finding):
                (index.dropped if item.dropped else index.suspicious)[item.reason] += item.count
                continue
            if len(item):
                index.add(item, number, position, shard.name)
            position += 1
    return index


def _fingerprint(shards: Sequence[Shard], options: str) -> str:
    digest = hashlib.sha256(repr((CACHE_VERSION, options, [s.name for s in shards])).encode())
    for file in dict.fromkeys(file for shard in shards for file in shard.files):
        path = Path(file).resolve()
        status = path.stat()
        digest.update(repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:32]
