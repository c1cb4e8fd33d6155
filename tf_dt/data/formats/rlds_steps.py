"""What the last step of an RLDS episode means, which depends on who wrote the data set."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pydantic

from tf_dt.data.formats import atari_logs, fields, locomotion
from tf_dt.data.formats.rlds_parser import Columns, nested
from tf_dt.data.source import Episode, Finding
from tf_dt.specs import Task, map_observation

FORMAT_KEY, FORMAT_VERSION = "tf_dt_format", 2
"""The entry in `metadata.json` that marks the RLDS that we write, and its highest value."""

TASK, HAS_FINAL_OBSERVATION = "tf_dt_task", "has_final_observation"
"""The episode fields that we write, and that RLDS has no place for."""

EPISODE_FIELDS = ("invalid", TASK, HAS_FINAL_OBSERVATION)

ENOUGH_EPISODES = 1000
"""So many episodes with rewards, and none on the last step, show that last steps are closing."""

Convention = Callable[[Columns, int], Iterator[Episode | Finding]]
"""Reads one episode's columns, given the number of its record."""

_CLOSING_STEP = Finding("closing steps, which have no action", 1, dropped=True)
_REAL_LAST_STEP = Finding(
    "`is_last` steps kept as real steps, because this data set has rewards there", 1, dropped=False
)
_LOST_REWARD = Finding("closing steps with a reward, which is not counted", 1, dropped=False)


def read(convention: Convention, columns: Columns, record: int) -> Iterator[Episode | Finding]:
    rows = len(columns["reward"])
    if _ends_with(columns, "invalid"):
        yield Finding("steps of episodes marked invalid", rows, dropped=True)
    elif rows:
        yield from (_ours if TASK in columns else convention)(columns, record)


@dataclass
class Standard:
    """RLDS gives the `is_last` step no action or reward, but many robot sets reward just there.

    A failed episode of such a set has no reward there either, so the whole data set decides.

    Attributes:
        every_episode: Starts a pass over the data set, for the rewards and flags alone.
    """

    task: Task
    every_episode: Callable[[], Iterable[Columns]]

    @functools.cached_property
    def last_steps_are_real(self) -> bool:
        rewarded = 0
        for columns in self.every_episode():
            if _ends_with(columns, "is_last") and not _ends_with(columns, "invalid"):
                if _rewards_last_step(columns):
                    return True
                rewarded += bool(columns["reward"][:-1].any())
                if rewarded == ENOUGH_EPISODES:
                    break
        return False

    def __call__(self, columns: Columns, record: int) -> Iterator[Episode | Finding]:
        flagged = _ends_with(columns, "is_last")
        closing = flagged and not self.last_steps_are_real
        yield fields.note_jpeg(_episode(columns, record, self.task, closing))
        if closing:
            yield _CLOSING_STEP
            if _rewards_last_step(columns):
                yield _LOST_REWARD
        elif flagged:
            yield _REAL_LAST_STEP
        elif not _ends_with(columns, "is_terminal"):
            yield fields.UNFLAGGED_END


def atari(task: Task, columns: Columns, record: int) -> Iterator[Episode | Finding]:
    """RL Unplugged's last step is real, in its raw shards and in TFDS."""
    stored = _episode(columns, record, task, closing=False)
    parts = stored.observation, stored.action, stored.reward, stored.terminal, task
    yield dataclasses.replace(atari_logs.make_episode(*parts), extras=stored.extras, record=record)


def d4rl(name: str, columns: Columns, record: int) -> Iterator[Episode | Finding]:
    """TFDS appends a step of zeros to most episodes, with an observation that is not theirs."""
    task = locomotion.task_for(name, nested("observation", columns), columns["action"])
    closing = not (columns["action"][-1].any() or columns["reward"][-1])
    yield _episode(columns, record, task, closing, final_observation=False)
    if closing:
        yield _CLOSING_STEP


def _ours(columns: Columns, record: int) -> Iterator[Episode | Finding]:
    task, final_observation = _parse_task(columns[TASK][0]), columns[HAS_FINAL_OBSERVATION][0]
    yield _episode(columns, record, task, closing=True, final_observation=final_observation)
    yield _CLOSING_STEP


def _episode(
    columns: Columns, record: int, task: Task, closing: bool, final_observation: bool = True
) -> Episode:
    steps = slice(-1 if closing else None)

    def observed(rows: np.ndarray) -> object:
        rows = rows if final_observation else rows[steps]
        return fields.encoded_frames(rows.tolist()) if rows.dtype == object else rows

    return Episode(
        map_observation(observed, nested("observation", columns)),
        columns["action"][steps],
        columns["reward"][steps],
        _ends_with(columns, "is_terminal"),
        task,
        {name: rows[steps] for name, rows in nested("extras", columns).items()},
        record,
    )


def _ends_with(columns: Columns, flag: str) -> bool:
    return len(columns.get(flag, ())) > 0 and bool(columns[flag][-1])


def _rewards_last_step(columns: Columns) -> bool:
    return bool(abs(columns["reward"][-1]) > 0)  # False for NaN, which some write there.


@functools.lru_cache(maxsize=256)
def _parse_task(text: bytes) -> Task:
    return pydantic.TypeAdapter(Task).validate_python(json.loads(text))
