"""Reads the episodes that an index lists, and notices if their source has changed."""

from collections.abc import Iterator, Sequence

import numpy as np

from tf_dt.data.source import Episode, Shard
from tf_dt.errors import InputError
from tf_dt.specs import Task


def read_entries(shard: Shard, entries: np.ndarray, tasks: Sequence[Task]) -> Iterator[Episode]:
    """`entries` are in the shard's order, and `tasks` are those of their index."""
    stored = enumerate(item for item in shard.read() if isinstance(item, Episode))
    columns = (entries[key].tolist() for key in ("position", "task", "steps", "episode_return"))
    for position, task, steps, total in zip(*columns, strict=True):
        episode = next((item for at, item in stored if at == position), None)
        if episode is None or not _matches(episode, steps, total):
            raise InputError(
                f"{shard.name} changed since it was indexed. A source must give the same "
                "episodes in the same order each time: load it again, without shuffling."
            )
        yield _as_task(episode, tasks[task])


def _matches(episode: Episode, steps: int, episode_return: float) -> bool:
    total = float(episode.reward.sum(dtype=np.float64))
    if len(episode) != steps:
        return False
    if total == episode_return or not np.isfinite(total):
        return True
    return abs(total - episode_return) <= 1e-6 * float(np.abs(episode.reward).sum(dtype=np.float64))


def _as_task(episode: Episode, task: Task) -> Episode:
    reward = episode.reward
    if task.delayed_rewards and not episode.task.delayed_rewards:
        reward = np.zeros_like(episode.reward)
        reward[-1] = episode.reward.sum(dtype=np.float64)
    parts = episode.observation, episode.action, reward, episode.terminal
    return Episode(*parts, task, episode.extras, episode.record)
