"""64-bit digests of the episodes in a block. Stored fingerprints depend on every detail here."""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from tf_dt.data.source import Block, EncodedFrames
from tf_dt.specs import observation_items

_ODD = np.uint64(0x9E3779B97F4A7C15)
_ROUNDED_BELOW = 2.0**16  # Above it, float32 may lose all that tells two episodes apart.


def identities(block: Block) -> np.ndarray:
    """Equal for copies of an episode, in float32 or float64 and with frames encoded or not.

    It covers actions, rewards and all other numbers, but only three frames, which it must decode.
    """
    steps, stops = block.steps, np.cumsum(block.lengths)
    numbers, images = _divide([steps.action, steps.reward, *_parts(steps.observation)])
    with np.errstate(over="ignore"):
        rounded = np.where(np.abs(numbers) < _ROUNDED_BELOW, numbers.astype(np.float32), numbers)
    columns = [_of_spans(rounded + 0.0, stops)]  # Adding 0 makes -0 and 0 one.
    for frames in images:
        rows = zip(stops - block.lengths, stops - 1 - block.lengths // 2, stops - 1, strict=True)
        columns.append(
            _as_numbers(digest(*(np.asarray(frames[t : t + 1]) for t in some)) for some in rows)
        )
    return combine(*columns)


def checksums(block: Block) -> np.ndarray:
    """Changes with any value of an episode, its frames as they are stored."""
    steps = block.steps
    extras = [steps.extras[name] for name in sorted(steps.extras)]
    arrays = [steps.action, steps.reward, *_parts(steps.observation), *extras]
    final = np.zeros(len(block.lengths), np.uint64)
    if count := int(block.has_final.sum()):
        final[block.has_final] = _of_arrays(_parts(block.final), np.arange(count) + 1)
    return combine(_of_arrays(arrays, np.cumsum(block.lengths)), final, block.terminal)


def combine(*columns: np.ndarray) -> np.ndarray:
    total = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        total = (total + column.astype(np.uint64)) * _ODD
    return total


def digest(*pieces: Any) -> bytes:
    whole = hashlib.sha256()
    for piece in pieces:
        whole.update(piece)
    return whole.digest()[:8]


def _parts(observation: Any) -> list[Any]:
    return list(observation_items(observation).values())


def _divide(arrays: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """All numbers as one float64 matrix, and the images."""
    numbers = [x.reshape(len(x), -1) for x in map(_countable, arrays) if x.dtype != np.uint8]
    matrix = np.hstack([np.zeros((len(arrays[0]), 0)), *numbers])
    return np.ascontiguousarray(matrix, "<f8"), [x for x in arrays if x.dtype == np.uint8]


def _countable(rows: Any) -> Any:
    """Each text as its checksum."""
    if rows.dtype.kind != "U":
        return rows
    texts = rows.tolist()
    numbers = {text: zlib.crc32(text.encode(errors="replace")) for text in set(texts)}
    return np.array([numbers[text] for text in texts], np.float64)


def _of_arrays(arrays: list[Any], stops: np.ndarray) -> np.ndarray:
    numbers, images = _divide(arrays)
    return combine(*(_of_spans(rows, stops) for rows in (numbers, *images)))


def _of_spans(rows: Any, stops: np.ndarray) -> np.ndarray:
    spans = map(slice, [0, *stops[:-1].tolist()], stops.tolist())
    if isinstance(rows, EncodedFrames):
        return _as_numbers(digest(*rows.encoded[span]) for span in spans)
    rows = np.ascontiguousarray(rows)
    return _as_numbers([hashlib.sha256(rows[span]).digest()[:8] for span in spans])


def _as_numbers(digests: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digests), "<u8")
