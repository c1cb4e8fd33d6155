"""The episodes of online actors, kept as RLDS."""

import re
from collections.abc import Iterator

import numpy as np

from tf_dt.data.formats.rlds_writer import write_rlds
from tf_dt.data.loading import load_episodes
from tf_dt.data.source import Episode
from tf_dt.runtime import storage

MOST_UNSAVED_STEPS = 100_000


class ExperienceLog:
    """A folder of RLDS data sets, oldest first. `load_episodes` reads it as one.

    Args:
        keep: Remove the parts that lie wholly before this many last steps. By default, none.
    """

    MARKER = "dataset_info.json"

    def __init__(self, folder: str, keep: int | None = None) -> None:
        self._folder, self._keep, self._unsaved = folder, keep, list[Episode]()
        found = [re.fullmatch(r"(\d+)_(\d+)_steps", name) for name in storage.children(folder)]
        self._next = 1 + max((int(match[1]) for match in found if match), default=0)
        self._parts = [
            (f"{folder}/{match[0]}", int(match[2]))
            for match in found
            if match and storage.exists(f"{folder}/{match[0]}/{self.MARKER}")
        ]

    def add(self, episodes: list[Episode]) -> None:
        """Holds them until `save`, or until there are too many to hold."""
        self._unsaved += episodes
        if episodes and sum(map(len, self._unsaved)) > MOST_UNSAVED_STEPS:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            self.append(self._unsaved)
            self._unsaved = []
        if self._keep:
            self.trim(self._keep)

    def append(self, episodes: list[Episode]) -> None:
        steps = sum(map(len, episodes))
        path = f"{self._folder}/{self._next:06}_{steps}_steps"
        with storage.staged_folder(path, self.MARKER) as folder:
            write_rlds(episodes, folder)
        self._parts.append((path, steps))
        self._next += 1

    def newest(self, steps: int) -> Iterator[Episode]:
        for path, _ in self._parts[self._first_within(steps) :]:
            with storage.local(path) as folder:
                yield from load_episodes(folder)

    def trim(self, steps: int) -> None:
        for _ in range(self._first_within(steps)):
            storage.remove(self._parts.pop(0)[0])

    def _first_within(self, steps: int) -> int:
        """The number of parts that lie wholly before the last `steps`."""
        ends = np.cumsum([size for _, size in self._parts])
        return int(np.sum(ends <= ends[-1:] - steps))
