"""From single episodes to blocks of them, and back."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tf_dt.data.source import Block, Episode
from tf_dt.specs import map_observation, observation_items

BLOCK_BYTES = 2 << 20
"""A block holds at most this much, or one episode."""

_MOST_IN_A_BATCH = 4096

T = TypeVar("T")


def episodes_of(block: Block) -> Iterator[Episode]:
    steps, start, finals = block.steps, 0, itertools.count()
    columns = np.cumsum(block.lengths), block.terminal, block.record, block.has_final
    for stop, terminal, record, has_final in zip(*(x.tolist() for x in columns), strict=True):
        rows, start = slice(start, stop), stop
        observation = _take(steps.observation, rows)
        if has_final:
            row = next(finals)
            observation = map_observation(
                _join, observation, _take(block.final, slice(row, row + 1))
            )
        action, reward, extras = steps.action[rows], steps.reward[rows], _take(steps.extras, rows)
        yield Episode(observation, action, reward, terminal, steps.task, extras, record)


def blocks_of(episodes: Iterable[Episode]) -> Iterator[Block]:
    """Joins neighbours that have the same task and shapes."""
    return map(_block, in_batches(episodes, _describe))


def in_batches(items: Iterable[T], describe: Callable[[T], tuple[Any, int]]) -> Iterator[list[T]]:
    """Neighbours of one form, up to `BLOCK_BYTES`. `describe` gives an item's form and bytes."""
    batch, shared, total = list[T](), None, 0
    for item in items:
        form, size = describe(item)
        total += size
        if batch and (form != shared or total > BLOCK_BYTES or len(batch) == _MOST_IN_A_BATCH):
            yield batch
            batch, total = [], size
        batch.append(item)
        shared = form
    if batch:
        yield batch


def _describe(episode: Episode) -> tuple[Any, int]:
    parts = observation_items(episode.observation)
    arrays = [*parts.values(), episode.action, *episode.extras.values()]
    form = [*parts, *episode.extras, *((x.shape[1:], x.dtype) for x in arrays), episode.task]
    # Encoded frames have no size, and stay alone.
    return form, sum([getattr(x, "nbytes", BLOCK_BYTES) for x in arrays])


def _block(episodes: Sequence[Episode]) -> Block:
    lengths = [len(episode) for episode in episodes]
    seen, finals = [], []
    for episode, steps in zip(episodes, lengths, strict=True):
        whole = min(map(len, observation_items(episode.observation).values())) > steps
        seen.append(_take(episode.observation, slice(steps)))
        finals.append(_take(episode.observation, slice(steps, None)) if whole else None)
    known = [final for final in finals if final is not None]
    joined = Episode(
        map_observation(_join, *seen),
        _join(*(episode.action for episode in episodes)),
        _join(*(episode.reward for episode in episodes)),
        False,
        episodes[0].task,
        map_observation(_join, *(episode.extras for episode in episodes)),
    )
    return Block(
        joined,
        np.array(lengths),
        np.array([episode.terminal for episode in episodes], bool),
        np.array([episode.record for episode in episodes]),
        np.array([final is not None for final in finals]),
        map_observation(_join, *known) if known else None,
    )


def _take(nest: Any, rows: slice) -> Any:
    return {key: part[rows] for key, part in nest.items()} if isinstance(nest, dict) else nest[rows]


def _join(*parts: Any) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
