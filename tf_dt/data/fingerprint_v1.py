"""The fingerprint that runs stored up to release 0.3.0, so that they resume on unchanged data."""

import hashlib

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.data.loading import label_of

_TASK_FIELDS = (
    *("name", "environment", "action", "legal_actions"),
    *("clipped_rewards", "delayed_rewards", "jpeg"),
)
_COLUMNS = [
    *((name, "i8") for name in ("shard", "position", "task", "steps")),
    *(("episode_return", "f8"), ("clipped_return", "f8"), ("terminal", "?")),
    ("first_weight", "f8"),
]


def fingerprint_v1(episodes: Episodes) -> str:
    """Covers lengths, returns, weights and ranges, and the names of tasks. It reads no data."""
    table = np.zeros(len(episodes), _COLUMNS)
    for name, _ in _COLUMNS:
        table[name] = episodes.table[name]
    described = _tasks_by_file(episodes, episodes.index.entries)
    tasks = list(dict.fromkeys(described.values()))
    pairs = zip(table["shard"].tolist(), table["task"].tolist(), strict=True)
    numbers = {pair: tasks.index(text) for pair, text in described.items()}
    table["task"] = [numbers[pair] for pair in pairs]
    kept = [tasks[number] for number in np.unique(table["task"])]
    spec = (
        f"DataSpec(observation={episodes.index.observation!r}, action={episodes.spec.action!r}, "
        f"tasks=({', '.join(kept)}{',' * (len(kept) == 1)}))"
    )
    ranges = sorted(
        (key, *(bound.astype(np.float32).tolist() for bound in (moments.low, moments.high)))
        for key, moments in episodes.index.moments.items()
    )
    return hashlib.sha256(table.tobytes() + f"({spec}, {ranges!r})".encode()).hexdigest()[:16]


def _tasks_by_file(episodes: Episodes, entries: np.ndarray) -> dict[tuple[int, int], str]:
    """How each shard's tasks were written, when every file's name made a task."""
    described = {}
    pairs = zip(entries["shard"].tolist(), entries["task"].tolist(), strict=True)
    for shard, number in dict.fromkeys(pairs):
        task = episodes.index.tasks[number]
        values = {name: getattr(task, name) for name in _TASK_FIELDS}
        if task.name in episodes.pooled and not episodes.shards[shard].records:
            values["name"] = label_of(episodes.shards[shard])
        text = ", ".join(f"{name}={value!r}" for name, value in values.items())
        described[shard, number] = f"Task({text})"
    return described
