"""Indexes one shard: measures and checks its episodes, a block at a time."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tf_dt.data import limits
from tf_dt.data.blocks import blocks_of
from tf_dt.data.formats.failures import blame
from tf_dt.data.indexing import digests, space_checks
from tf_dt.data.indexing.index import ENTRY, Index, join
from tf_dt.data.indexing.statistics import Moments
from tf_dt.data.source import Block, Episode, Finding, Shard, Unused
from tf_dt.ops.words import words_of
from tf_dt.specs import SMALLEST_FRAME_SIDE, ArraySpec, map_observation, observation_items

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def index_shard(shard: Shard) -> Index:
    notes = Index()

    def stored() -> Iterator[Episode | Block]:
        for item in (shard.scan or shard.read)():
            if isinstance(item, Unused):
                notes.unused.update(item.keys)
            elif isinstance(item, Finding):
                (notes.dropped if item.dropped else notes.suspicious)[item.reason] += item.count
            else:
                yield item

    def parts() -> Iterator[tuple[Index, int, str]]:
        position = 0
        for kind, items in itertools.groupby(stored(), type):
            for block in items if kind is Block else blocks_of(items):  # type: ignore[arg-type]
                assert isinstance(block, Block)
                with blame(shard.name):
                    limits.EPISODE_STEPS.check(int(block.lengths.max()))
                    part = _Measurement(block, position, shard.name).index
                yield part, 0, f"{shard.name}: episode {position}"
                position += len(block.lengths)
        yield notes, 0, shard.name

    return join(parts())


class _Measurement:
    """The index of one block, whose first episode is at `position` in the shard `name`."""

    def __init__(self, block: Block, position: int, name: str) -> None:
        self._block, self._position, self._name = block, position, name
        self._starts = np.cumsum(block.lengths) - block.lengths
        steps, discrete = block.steps, block.steps.action.dtype.kind != "f"
        self.index = index = Index(
            map_observation(lambda x: ArraySpec.of(x.shape[1:], x.dtype), steps.observation),
            ArraySpec(steps.action.shape[1:], "int32" if discrete else "float32"),
            {key: ArraySpec(x.shape[1:], str(x.dtype)) for key, x in steps.extras.items()},
            [steps.task],
            np.zeros(len(block.lengths), ENTRY),
        )
        for key, rows in ({"action": steps.action} | observation_items(steps.observation)).items():
            if rows.dtype.kind == "U":
                self._count_words(rows, key)
            elif rows.dtype != np.uint8:
                index.moments[key] = Moments.of(self._finite(rows, key))
            elif min(rows.shape[1:3]) < SMALLEST_FRAME_SIDE and len(rows.shape) == 4:
                index.highest_cell[key] = int(np.asarray(rows).max())
        for key, rows in steps.extras.items():
            self._finite(rows, key)
        reward = self._finite(steps.reward, "reward")[:, 0]
        index.reward_range = float(reward.min()), float(reward.max())
        columns = {
            "position": position + np.arange(len(block.lengths)),
            "steps": block.lengths,
            "episode_return": self._sums(reward),
            "clipped_return": self._sums(reward.clip(-1, 1)),
            "terminal": block.terminal,
            "record": block.record,
            "final_observation": self._usable_finals(),
            "identity": digests.identities(block),
            "checksum": digests.checksums(block),
        }
        for column, values in columns.items():
            index.entries[column] = values
        (self._list_actions if discrete else self._check_bounds)()
        for kind, row, text in space_checks.faults(steps):
            self._fault(kind, row, text)
        illegal = "steps whose action is one that action_mask forbids"
        index.suspicious += Counter({illegal: space_checks.illegal_steps(steps)})

    def _count_words(self, texts: np.ndarray, key: str) -> None:
        counts, longest = Counter[str](), 0
        for text, steps in Counter(texts.tolist()).items():
            words = words_of(text)
            counts.update(dict.fromkeys(words, steps))
            longest = max(longest, len(words))
        self.index.words[key], self.index.longest_text[key] = counts, longest

    def _fault(self, kind: str, row: int, text: str) -> None:
        episode = int(np.searchsorted(self._starts, row, side="right")) - 1
        place = f"episode {self._position + episode}, step {row - self._starts[episode]}"
        self.index.faults[kind] = f"{self._name}: {place}: {text}."

    def _finite(self, array: np.ndarray, key: str) -> np.ndarray:
        """Float64 `[rows, features]`, with zeros for what float32 cannot hold, which is a fault."""
        values = array.reshape(len(array), -1).astype(np.float64, copy=False)
        finite = np.abs(values) <= _FLOAT32_MAX
        if finite.all():
            return values
        self._fault(key, int(finite.all(axis=1).argmin()), f"{key} is NaN or infinite")
        return np.where(finite, values, 0)

    def _usable_finals(self) -> np.ndarray:
        """Some logs store NaN where no observation follows."""
        has_final = self._block.has_final
        usable = has_final.copy()
        if has_final.any():
            for rows in observation_items(self._block.final).values():
                if rows.dtype.kind == "f":
                    usable[has_final] &= (np.abs(rows.reshape(len(rows), -1)) <= _FLOAT32_MAX).all(
                        1
                    )
        reason = "final observations that are NaN or infinite, left out"
        self.index.suspicious += Counter({reason: int((has_final & ~usable).sum())})
        return usable

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Each episode's sum, equal in every bit to that of the episode alone."""
        lengths, sums = self._block.lengths, np.zeros(len(self._starts))
        for length in np.unique(lengths):
            alike = lengths == length
            sums[alike] = values[self._starts[alike, None] + np.arange(length)].sum(axis=1)
        return sums

    def _list_actions(self) -> None:
        action, space = self._block.steps.action, self._block.steps.task.action
        size = min((space and space.size) or limits.DISCRETE_ACTIONS, limits.DISCRETE_ACTIONS)
        valid = (action >= 0) & (action < size)
        for row in np.flatnonzero(~valid)[:1]:
            advice = (
                ". If choices start below 0, declare so: `--space 'action=Discrete(3, start=-1)'`"
            )
            text = f"action {action[row]} is outside 0 to {size - 1}"
            self._fault("action range", row, text + advice * bool(action[row] < 0))
        episode = np.repeat(np.arange(len(self._starts)), self._block.lengths)
        owners, actions = np.divmod(np.unique((episode * size + action)[valid]), size)
        counts = np.bincount(owners, minlength=len(self._starts))
        self.index.actions = actions.astype(np.uint16)
        self.index.entries["actions_count"] = counts
        self.index.entries["actions_from"] = np.cumsum(counts) - counts

    def _check_bounds(self) -> None:
        action, space = self._block.steps.action, self._block.steps.task.action
        if space and space.low:
            outside = ((action < space.low) | (action > space.high)).any(axis=1)
            self.index.suspicious += Counter(
                {"steps with an action out of bounds": int(outside.sum())}
            )
