"""What the last step of an RLDS episode means, which depends on who wrote it.

Each convention takes an episode whose `steps` is a dict of `[rows, ...]` arrays.
"""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pydantic

from tf_dt.data.formats import atari_logs, fields, locomotion
from tf_dt.data.source import Episode, Finding
from tf_dt.specs import Task

FORMAT_KEY, FORMAT_VERSION = "tf_dt_format", 1
"""The entry in `metadata.json` that marks the RLDS that we write, and its value."""

TASK, HAS_FINAL_OBSERVATION = "tf_dt_task", "has_final_observation"
"""The episode fields that we write, and that RLDS has no place for."""

EPISODE_FIELDS = ("invalid", TASK, HAS_FINAL_OBSERVATION)
STEP_FIELDS = ("observation", "action", "reward", "is_last", "is_terminal")

Convention = Callable[[Mapping[str, Any]], Iterator[Episode | Finding]]

_CLOSING_STEP = Finding("closing steps, which have no action", 1, dropped=True)


def convention_for(name: str, config: str = "") -> Convention:
    """How to read the episodes of the TFDS data set `name/config`."""
    full_name = f"{name}/{config}" if config else name
    if name.startswith("rlu_atari"):
        convention = functools.partial(_atari, task=atari_logs.find_task(config))
    elif name.startswith("d4rl_"):
        convention = functools.partial(_d4rl, name=full_name)
    else:
        convention = functools.partial(_standard, task=Task(full_name))
    return functools.partial(_read, convention)


def _read(convention: Convention, episode: Mapping[str, Any]) -> Iterator[Episode | Finding]:
    steps = episode["steps"]
    rows = len(fields.require(steps, "observation", "action", "reward")[-1])
    if episode.get("invalid"):
        yield Finding("steps of episodes marked invalid", rows, dropped=True)
    elif rows:
        yield from _ours(episode) if TASK in episode else convention(steps)


def _ours(episode: Mapping[str, Any]) -> Iterator[Episode | Finding]:
    task = _parse_task(episode[TASK])
    yield _without_closing_step(episode["steps"], task, episode[HAS_FINAL_OBSERVATION])
    yield _CLOSING_STEP


def _standard(steps: Mapping[str, Any], task: Task) -> Iterator[Episode | Finding]:
    """RLDS gives the `is_last` step no action or reward, but many robot sets reward just there."""
    if not _ends_with(steps, "is_last"):
        yield fields.note_jpeg(_with_every_step(steps, task))
        if not _ends_with(steps, "is_terminal"):
            yield fields.UNFLAGGED_END
    elif np.nan_to_num(fields.per_step("rewards", steps["reward"])[-1]):
        yield fields.note_jpeg(_with_every_step(steps, task))
        yield Finding("`is_last` steps that have a reward, kept as real steps", 1, dropped=False)
    else:
        yield fields.note_jpeg(_without_closing_step(steps, task, final_observation=True))
        yield _CLOSING_STEP


def _atari(steps: Mapping[str, Any], task: Task) -> Iterator[Episode | Finding]:
    """TFDS flags the last real step as `is_last`, and appends none."""
    reward = steps.get("clipped_reward", steps["reward"])
    terminal = _ends_with(steps, "is_terminal")
    yield atari_logs.make_episode(steps["observation"], steps["action"], reward, terminal, task)


def _d4rl(steps: Mapping[str, Any], name: str) -> Iterator[Episode | Finding]:
    """TFDS appends a step of zeros to most episodes, with an observation that is not theirs."""
    task = locomotion.task_for(name, steps["observation"], steps["action"])
    if np.any(steps["action"][-1]) or np.any(steps["reward"][-1]):
        yield _with_every_step(steps, task)
    else:
        yield _without_closing_step(steps, task, final_observation=False)
        yield _CLOSING_STEP


def _ends_with(steps: Mapping[str, Any], flag: str) -> bool:
    return flag in steps and bool(steps[flag][-1])


def _with_every_step(steps: Mapping[str, Any], task: Task) -> Episode:
    terminal = _ends_with(steps, "is_terminal")
    return fields.make_episode(
        steps["observation"], steps["action"], steps["reward"], terminal, task
    )


def _without_closing_step(steps: Mapping[str, Any], task: Task, final_observation: bool) -> Episode:
    shortened = ["action", "reward"] if final_observation else ["observation", "action", "reward"]
    real = {key: fields.take_rows(steps[key], slice(-1)) for key in shortened}
    return _with_every_step({**steps, **real}, task)


@functools.lru_cache(maxsize=256)
def _parse_task(text: bytes) -> Task:
    return pydantic.TypeAdapter(Task).validate_python(json.loads(text))
