"""What one pass learns about a source: a row for each episode, and statistics of them all."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tf_dt.data import limits
from tf_dt.data.indexing.statistics import Moments
from tf_dt.errors import InputError
from tf_dt.specs import ArraySpec, ObservationSpec, Task, describe_observation

ENTRY = np.dtype(
    [
        ("shard", "<i8"),
        ("position", "<i8"),  # Among the episodes of its shard.
        ("task", "<i8"),
        ("steps", "<i8"),
        ("episode_return", "<f8"),
        ("clipped_return", "<f8"),
        ("terminal", "?"),
        ("record", "<i8"),
        ("final_observation", "?"),
        ("identity", "<u8"),  # Equal for copies of an episode, however they are stored.
        ("checksum", "<u8"),  # Changes with any stored value.
        ("actions_from", "<i8"),  # Where its distinct actions are in `Index.actions`.
        ("actions_count", "<i4"),
    ]
)


@dataclass
class Index:
    """Episodes and their measurements.

    Attributes:
        observation, action, extras: The specs that all episodes share. An action is `int32` if
            discrete. The first two are None while there is no episode.
        entries: An `ENTRY` for each episode.
        actions: The distinct discrete actions of each episode, end to end.
        moments: Of `action` and of each observation that is not an image or a text, by name.
        words, longest_text: Of each text, how many steps have each word, and the most words in one.
        highest_cell: Of each uint8 image that is small enough to be a grid of symbols.
        dropped: Rows left out, by reason.
        suspicious: Oddities that do not stop training, by kind.
        faults: What does stop training: the first place of each kind.
        unused: The keys in the files that were not read.
    """

    observation: ObservationSpec | None = None
    action: ArraySpec | None = None
    extras: dict[str, ArraySpec] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    entries: np.ndarray = field(default_factory=lambda: np.zeros(0, ENTRY))
    actions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint16))
    moments: dict[str, Moments] = field(default_factory=dict)
    words: dict[str, Counter[str]] = field(default_factory=dict)
    longest_text: dict[str, int] = field(default_factory=dict)
    highest_cell: dict[str, int] = field(default_factory=dict)
    reward_range: tuple[float, float] = (0.0, 0.0)
    dropped: Counter[str] = field(default_factory=Counter)
    suspicious: Counter[str] = field(default_factory=Counter)
    faults: dict[str, str] = field(default_factory=dict)
    unused: set[str] = field(default_factory=set)

    def actions_in(self, entries: np.ndarray) -> np.ndarray:
        """The distinct discrete actions of these episodes."""
        counts = entries["actions_count"]
        shifts = entries["actions_from"] - (np.cumsum(counts) - counts)
        places = np.repeat(shifts, counts) + np.arange(counts.sum())
        return np.flatnonzero(np.bincount(self.actions[places]))


def join(parts: Iterable[tuple[Index, int, str]]) -> Index:
    """One index of many, each given with the number of its first shard and a name for messages."""
    whole, tasks = Index(), dict[Task, int]()
    entries, actions, episodes, listed = [whole.entries], [whole.actions], 0, 0
    for part, first_shard, name in parts:
        whole.dropped += part.dropped
        whole.suspicious += part.suspicious
        whole.unused |= part.unused
        whole.faults |= {key: x for key, x in part.faults.items() if key not in whole.faults}
        if not len(part.entries):
            continue
        _agree(whole, part, name)
        numbers = [tasks.setdefault(task, len(tasks)) for task in part.tasks]
        entries.append(renumbered(part.entries, first_shard, numbers, listed))
        actions.append(part.actions)
        episodes, listed = episodes + len(part.entries), listed + len(part.actions)
        try:
            limits.EPISODES.check(episodes)
        except InputError as error:
            raise InputError(f"The data up to {name} {error}") from None
        for key, moments in part.moments.items():
            whole.moments[key] = whole.moments[key] + moments if key in whole.moments else moments
        for key, counts in part.words.items():
            whole.words.setdefault(key, Counter()).update(counts)
        for most, new in (
            (whole.longest_text, part.longest_text),
            (whole.highest_cell, part.highest_cell),
        ):
            most |= {key: max(x, most.get(key, 0)) for key, x in new.items()}
        rewards = (*whole.reward_range, *part.reward_range)
        whole.reward_range = min(rewards), max(rewards)
    whole.tasks, whole.entries = list(tasks), np.concatenate(entries)
    whole.actions = np.concatenate(actions)
    return whole


def renumbered(entries: np.ndarray, shards: int, tasks: list[int], actions: int) -> np.ndarray:
    """Entries as they are in a joined index, after that many `shards` and listed `actions`."""
    entries = entries.copy()
    entries["shard"] += shards
    entries["task"] = np.array(tasks)[entries["task"]]
    entries["actions_from"] += actions
    return entries


def _agree(whole: Index, part: Index, place: str) -> None:
    if whole.observation is None:
        whole.observation, whole.action, whole.extras = part.observation, part.action, part.extras
    specs: dict[str, tuple[Any, Any]] = {
        "observations": (part.observation, whole.observation),
        "actions": (part.action, whole.action),
        "the further fields": (part.extras, whole.extras),
    }
    for kind, (new, old) in specs.items():
        if new != old:
            raise InputError(
                f"{place} has {kind} {describe_observation(new)}, but the data before it has "
                f"{describe_observation(old)}."
            )
