"""From the rows of RLDS to episodes. What the last step means depends on who wrote the data set."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic

from tf_dt.data.formats import assembly, atari_logs, locomotion
from tf_dt.data.formats.rlds_parser import HAS_FINAL_OBSERVATION, TASK, Batch, nested
from tf_dt.data.source import Block, Episode, Finding, Item
from tf_dt.specs import Task, map_observation

FORMAT_KEY, FORMAT_VERSION = "tf_dt_format", 3
"""The entry in `metadata.json` that marks the RLDS that we write, and its highest value."""

ENOUGH_EPISODES = 1000
"""So many episodes with rewards, and none on the last step, show that last steps are closing."""

Convention = Callable[[Batch], Iterator[Item]]
"""Reads valid episodes of one task, each of which has a row."""


def read(convention: Convention, batch: Batch) -> Iterator[Item]:
    for run in _runs(batch):
        if run.last("invalid")[0]:
            yield Finding("steps of episodes marked invalid", int(run.rows.sum()), dropped=True)
        elif run.rows[0]:
            yield from (_ours if TASK in run.episode else convention)(run)


@dataclass
class Standard:
    """RLDS gives the `is_last` step no action or reward, but many robot sets reward just there.

    A failed episode of such a set has no reward there either, so the whole data set decides.

    Attributes:
        every_batch: Starts a pass over the data set, of which the rewards and flags are needed.
    """

    task: Task
    every_batch: Callable[[], Iterable[Batch]]

    @functools.cached_property
    def last_steps_are_real(self) -> bool:
        seen = 0
        for batch in self.every_batch():
            flagged = batch.last("is_last") & ~batch.last("invalid")
            rewards_before = np.append(0, np.cumsum(_is_reward(batch.steps["reward"])))
            rewarded = flagged & (np.diff(rewards_before[batch.edges]) > 0)
            deciding = _is_reward(batch.last("reward")[rewarded])[: ENOUGH_EPISODES - seen]
            seen += len(deciding)
            if deciding.any() or seen == ENOUGH_EPISODES:
                return bool(deciding.any())
        return False

    def __call__(self, batch: Batch) -> Iterator[Item]:
        flagged = batch.last("is_last")
        closing = flagged & (flagged.any() and not self.last_steps_are_real)
        for item in _episodes(batch, self.task, closing, final=closing):
            yield assembly.note_jpeg(item) if isinstance(item, Episode) else item
        kept = "`is_last` steps kept as real steps, because this data set has rewards there"
        for reason, found in {
            kept: flagged & ~closing,
            "closing steps whose reward is left out": closing & _is_reward(batch.last("reward")),
            assembly.UNFLAGGED_END.reason: ~flagged & ~batch.last("is_terminal"),
        }.items():
            yield Finding(reason, int(found.sum()), dropped=False)


def atari(task: Task, batch: Batch) -> Iterator[Item]:
    """RL Unplugged's last step is real, in its raw shards and in TFDS."""
    for at in range(len(batch)):
        stored = _episode(batch.part(at, at + 1), task, slice(None), slice(None))
        mapped = atari_logs.make_episode(
            stored.observation, stored.action, stored.reward, stored.terminal, task
        )
        yield dataclasses.replace(mapped, extras=stored.extras, record=stored.record)


def d4rl(name: str, batch: Batch) -> Iterator[Item]:
    """TFDS appends a step of zeros to most episodes, with an observation that is not theirs."""
    task = locomotion.task_for(name, nested("observation", batch.steps), batch.steps["action"])
    acts = batch.last("action").reshape(len(batch), -1).any(axis=1)
    closing = ~acts & (batch.last("reward") == 0)
    unknown = np.zeros_like(closing)
    # AntMaze flags every step at the goal, and TFDS shuffles them in as episodes of their own.
    repeats = ("antmaze" in name) & (batch.rows == 2) & batch.last("is_terminal")
    for start, stop in _between(repeats[1:] != repeats[:-1]):
        if not repeats[start]:
            part = batch.part(start, stop)
            yield from _episodes(part, task, closing[start:stop], final=unknown[start:stop])
    yield Finding("steps that repeat a terminal flag", int(batch.rows[repeats].sum()), dropped=True)


def _ours(batch: Batch) -> Iterator[Item]:
    task, closing = _parse_task(batch.last(TASK)[0]), np.ones(len(batch), bool)
    return _episodes(batch, task, closing, final=batch.last(HAS_FINAL_OBSERVATION))


def _runs(batch: Batch) -> Iterator[Batch]:
    """Neighbours that can share a `Block`. Episodes with frames or with one row stand alone."""
    has_frames = any(column.dtype == object for column in batch.steps.values())
    alone = (batch.rows <= 1) | has_frames
    differs = alone[1:] | alone[:-1]
    for values in (batch.last("invalid"), batch.last(TASK)):
        differs |= values[1:] != values[:-1]
    return itertools.starmap(batch.part, _between(differs))


def _between(differs: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and stop of each run, given whether each item `differs` from the next."""
    return itertools.pairwise([0, *(np.flatnonzero(differs) + 1).tolist(), len(differs) + 1])


def _episodes(batch: Batch, task: Task, closing: np.ndarray, final: np.ndarray) -> Iterator[Item]:
    """For each episode, whether its last row is `closing`, and that row's observation `final`."""
    if len(batch) == 1:
        steps = slice(-1 if closing[0] else None)
        yield _episode(batch, task, steps, slice(None) if final[0] else steps)
    else:
        last = batch.edges[1:] - 1
        real = np.delete(np.arange(batch.edges[-1]), last[closing])
        yield Block(
            _episode(batch, task, real, real),
            batch.rows - closing,
            batch.last("is_terminal"),
            batch.first + np.arange(len(batch)),
            final,
            _observation(batch, last[final]),
        )
    yield Finding("closing steps, which have no action", int(closing.sum()), dropped=True)


def _episode(batch: Batch, task: Task, steps: Any, observed: Any) -> Episode:
    return Episode(
        _observation(batch, observed),
        batch.steps["action"][steps],
        batch.steps["reward"][steps],
        bool(batch.last("is_terminal")[-1]),
        task,
        {name: column[steps] for name, column in nested("extras", batch.steps).items()},
        batch.first,
    )


def _observation(batch: Batch, rows: Any) -> Any:
    def take(part: np.ndarray) -> Any:
        return assembly.encoded_frames(part[rows].tolist()) if part.dtype == object else part[rows]

    return map_observation(take, nested("observation", batch.steps))


def _is_reward(rewards: np.ndarray) -> np.ndarray:
    return np.abs(rewards) > 0  # False for NaN, which some writers put on the closing step.


@functools.lru_cache(maxsize=256)
def _parse_task(text: bytes) -> Task:
    return pydantic.TypeAdapter(Task).validate_python(json.loads(text))
