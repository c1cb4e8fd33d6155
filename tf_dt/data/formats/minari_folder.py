"""Minari data sets, stored as HDF5, Arrow or Parquet.

An episode has one more observation than steps, and its last `terminations` flag is its terminal.
Minari's own loader is not used: it decodes every frame, and may build the environment that the
metadata names, which imports code.
"""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from tf_dt.data import limits
from tf_dt.data.formats import assembly, atari_logs, hdf5, hdf5_links, minari_metadata
from tf_dt.data.source import Item, Shard, Unused
from tf_dt.errors import unknown
from tf_dt.ops.canonical import flatten

MAIN_FILE = "main_data.hdf5"

_COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")


def find_local(dataset_id: str) -> Path | None:
    """The folder of a data set that Minari has downloaded or recorded."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    return root / dataset_id if is_data_folder(root / dataset_id / "data") else None


def is_data_folder(folder: Path) -> bool:
    """Whether this is the `data` folder inside a data set."""
    has_metadata = folder.absolute().name == "data" and (folder / "metadata.json").is_file()
    return (folder / MAIN_FILE).is_file() or (has_metadata and (folder / "0").is_dir())


def open_folder(folder: Path, extras: Sequence[str] = ()) -> list[Shard]:
    """`extras` are further keys to read, such as `infos/cost`. Infos align with observations."""
    is_hdf5 = (folder / MAIN_FILE).is_file()
    linked = hdf5_links.checked_files(folder / MAIN_FILE) if is_hdf5 else ()
    metadata = _metadata(folder)
    episodes, steps = map(int, assembly.require(metadata, "total_episodes", "total_steps"))
    limits.EPISODES.check(episodes)
    recording = minari_metadata.recording_of(metadata)
    read = functools.partial(_read, folder, metadata, recording, tuple(extras))
    files = tuple(sorted({*linked, *(path for path in folder.rglob("*") if path.is_file())}))
    stride = hdf5.episodes_per_shard(episodes, steps)
    origin = folder / MAIN_FILE if is_hdf5 else folder
    return hdf5.divide(origin, "episodes", episodes, stride, read, files)


def _metadata(folder: Path) -> dict[str, Any]:
    if (folder / "metadata.json").is_file():
        return json.loads((folder / "metadata.json").read_bytes())
    with h5py.File(folder / MAIN_FILE) as file:  # Where Minari kept it before 0.5.
        return dict(file.attrs)


class _Stored(NamedTuple):
    """One episode's `_COLUMNS`, the extras that it has, and the names of all its further arrays."""

    columns: list[Any]
    extras: dict[str, np.ndarray]
    further: list[str]


def _read(
    folder: Path,
    metadata: Mapping[str, Any],
    recording: minari_metadata.Recording,
    extras: tuple[str, ...],
    indices: range,
) -> Iterator[Item]:
    if metadata.get("data_format", "hdf5") == "hdf5":
        stored = _read_hdf5(folder / MAIN_FILE, extras, indices)
    else:
        stored = (_read_arrow(folder / str(index), metadata, extras) for index in indices)
    unused = set[str]()
    for (observation, action, reward, terminations, truncations), found, further in stored:
        terminal = terminations[-1:].any()
        if (space := recording.task.action) and space.parts:
            action = space.encode(action)
        parts = observation, action, reward, terminal, recording.task
        if recording.has_minimal_actions:
            episode = atari_logs.make_episode(*parts)
        else:
            episode = assembly.note_jpeg(assembly.make_episode(*parts))
        yield dataclasses.replace(episode, extras=found)
        if not (terminal or truncations[-1:].any()):
            yield assembly.UNFLAGGED_END
        unused.update(set(further) - set(found))
        if isinstance(every := flatten(observation), dict):
            unused.update(f"observations/{key}" for key in every if key not in episode.observation)
    if unused:
        yield Unused(tuple(sorted(unused)))


def _read_hdf5(path: Path, extras: tuple[str, ...], indices: range) -> Iterator[_Stored]:
    with h5py.File(path) as file:
        for index in indices:
            (group,) = assembly.require(file, f"episode_{index}")
            further = []
            for key in set(group) - set(_COLUMNS):
                is_group = isinstance(node := group[key], h5py.Group)
                inner = hdf5_links.array_names(node) if is_group else ()
                further += [f"{key}/{name}" for name in inner] if is_group else [key]
            yield _Stored(
                [_from_hdf5(node) for node in assembly.require(group, *_COLUMNS)],
                {key: _rows(group[key]) for key in extras if key in further},
                further,
            )


def _rows(array: h5py.Dataset) -> np.ndarray:
    limits.EPISODE_BYTES.check(array.nbytes)
    return array[()]


def _from_hdf5(node: Any) -> Any:
    if isinstance(node, h5py.Group):
        return {key.removeprefix("_index_"): _from_hdf5(child) for key, child in node.items()}
    rows = _rows(node)
    # JPEG frames are rows of bytes, which are ragged unless all happen to be of one length.
    is_bytes = (h5py.check_vlen_dtype(node.dtype) or node.dtype) == np.dtype("uint8")
    if is_bytes and all(row.tobytes().startswith(assembly.JPEG_SIGNATURE) for row in rows):
        return assembly.encoded_frames([row.tobytes() for row in rows])
    return rows


def _read_arrow(folder: Path, metadata: Mapping[str, Any], extras: tuple[str, ...]) -> _Stored:
    """Every column is padded to the length of the observations."""
    import pyarrow.dataset

    if metadata["data_format"] not in ("arrow", "parquet"):
        raise unknown("data_format", str(metadata["data_format"]), ["hdf5", "arrow", "parquet"])
    dataset = pyarrow.dataset.dataset(
        folder, format=metadata["data_format"], ignore_prefixes=["_", ".", "metadata.json"]
    )
    further = _arrow_leaves(field for field in dataset.schema if field.name not in _COLUMNS)
    found = [key for key in extras if key in further]
    wanted = {key: pyarrow.dataset.field(*key.split("/")) for key in [*_COLUMNS, *found]}
    table = dataset.to_table(columns=wanted, use_threads=False)
    observation, action, *others = (table[key].combine_chunks() for key in _COLUMNS)
    columns = [
        _from_arrow(observation, json.loads(metadata["observation_space"])),
        _from_arrow(action[:-1], json.loads(metadata["action_space"])),
        *(np.asarray(column)[:-1] for column in others),
    ]
    arrays = {key: _from_arrow(table[key].combine_chunks(), further[key]) for key in found}
    return _Stored(columns, arrays, list(further))


def _arrow_leaves(fields: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """The path of each array in nested columns, and its space as far as Minari notes it."""
    import pyarrow

    leaves: dict[str, dict[str, Any]] = {}
    for field in fields:
        if pyarrow.types.is_struct(field.type):
            leaves |= {f"{field.name}/{key}": x for key, x in _arrow_leaves(field.type).items()}
        elif (shape := (field.metadata or {}).get(b"shape")) is not None:
            leaves[field.name] = {"shape": [int(size) for size in shape.split(b",") if size]}
        else:
            leaves[field.name] = {}
    return leaves


def _from_arrow(column: Any, space: Mapping[str, Any]) -> Any:
    import pyarrow

    if "subspaces" in space:
        parts = space["subspaces"]
        named = parts.items() if isinstance(parts, dict) else enumerate(parts)
        return {str(key): _from_arrow(column.field(str(key)), part) for key, part in named}
    if pyarrow.types.is_binary(column.type):
        return assembly.encoded_frames(column.to_pylist())
    if pyarrow.types.is_fixed_size_list(column.type):
        return np.asarray(column.flatten()).reshape(len(column), *space.get("shape", [-1]))
    return np.asarray(column)
