"""An index as a file: a NumPy archive with a JSON header, and no pickle."""

import dataclasses
import io
from collections import Counter
from typing import Any

import numpy as np
import pydantic

from tf_dt.data.formats.npz import open_archive
from tf_dt.data.indexing.index import ENTRY, Index
from tf_dt.data.indexing.statistics import Moments
from tf_dt.runtime import storage
from tf_dt.specs import ArraySpec, ObservationSpec, Task

VERSION = 5
"""Raise this whenever a reader or `Index` changes. An index of another version is made again."""


class _Header(pydantic.BaseModel, ser_json_inf_nan="constants"):  # Bounds may be infinite.
    version: int
    describes: str
    observation: ObservationSpec | None
    action: ArraySpec | None
    extras: dict[str, ArraySpec]
    tasks: list[Task]
    moments: dict[str, int]
    words: dict[str, Counter[str]]
    longest_text: dict[str, int]
    highest_cell: dict[str, int]
    reward_range: tuple[float, float]
    dropped: Counter[str]
    suspicious: Counter[str]
    faults: dict[str, str]
    unused: list[str]


def write_index(path: str, index: Index, describes: str) -> None:
    """`describes` identifies the files that were indexed."""
    counts = {key: moments.count for key, moments in index.moments.items()}
    plain: dict[str, Any] = {"moments": counts, "unused": sorted(index.unused)}
    header = _Header(version=VERSION, describes=describes, **vars(index) | plain)
    arrays: dict[str, Any] = {
        f"moments_{number}": np.stack(dataclasses.astuple(moments)[1:])
        for number, moments in enumerate(index.moments.values())
    }
    arrays["header"] = np.frombuffer(header.model_dump_json().encode(), np.uint8)
    with storage.new_file(path) as scratch, scratch.open("wb") as file:
        np.savez(file, entries=index.entries, actions=index.actions, **arrays)


def read_index(path: str, describes: str, shards: int) -> Index | None:
    """None if it is missing, damaged, of another version or of other files: it only saves time."""
    try:
        with open_archive(io.BytesIO(storage.read_bytes(path))) as arrays:
            header = dict(_Header.model_validate_json(arrays["header"].tobytes()))
            if (header.pop("version"), header.pop("describes")) != (VERSION, describes):
                return None
            header["moments"] = {
                key: Moments(count, *arrays[f"moments_{number}"])
                for number, (key, count) in enumerate(header["moments"].items())
            }
            header["unused"] = set(header["unused"])
            index = Index(**header, entries=arrays["entries"], actions=arrays["actions"])
        return index if _is_consistent(index, shards) else None
    except Exception:  # A damaged archive can raise nearly anything.
        return None


def _is_consistent(index: Index, shards: int) -> bool:
    entries = index.entries
    ranges = [
        (entries["shard"], shards),
        (entries["task"], len(index.tasks)),
        (entries["steps"] - 1, np.inf),
        (entries["actions_from"] + entries["actions_count"], len(index.actions) + 1),
    ]
    return entries.dtype == ENTRY and all(np.all((x >= 0) & (x < stop)) for x, stop in ranges)
