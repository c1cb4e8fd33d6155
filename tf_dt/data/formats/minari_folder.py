"""Minari data sets, stored as HDF5, Arrow or Parquet.

An episode has one more observation than steps, and its last `terminations` flag is its terminal.
Minari's own loader is not used: it decodes every frame, and may build the environment that the
metadata names, which imports code.
"""

import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tf_dt.data.formats import fields, hdf5
from tf_dt.data.source import Episode, Finding, Shard
from tf_dt.specs import ActionSpec, Task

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


def open_folder(folder: Path) -> list[Shard]:
    metadata = _metadata(folder)
    episodes, steps = map(int, fields.require(metadata, "total_episodes", "total_steps"))
    read = functools.partial(
        _read, folder, metadata, _task(metadata, folder.absolute().parent.name)
    )
    files = tuple(sorted(path for path in folder.rglob("*") if path.is_file()))
    stride = hdf5.episodes_per_shard(episodes, steps)
    origin = folder / MAIN_FILE if (folder / MAIN_FILE).is_file() else folder
    return hdf5.divide(origin, "episodes", episodes, stride, read, files)


def _metadata(folder: Path) -> dict[str, Any]:
    if (folder / "metadata.json").is_file():
        return json.loads((folder / "metadata.json").read_bytes())
    with h5py.File(folder / MAIN_FILE) as file:  # Where Minari kept it before 0.5.
        return dict(file.attrs)


def _task(metadata: Mapping[str, Any], folder_name: str) -> Task:
    action = _action_spec(json.loads(metadata.get("action_space") or "{}"))
    environment = json.loads(metadata.get("env_spec") or "{}").get("id")
    # Gymnasium imports the module in an id of the form `module:Name-v0`.
    if not environment or ":" in environment:
        return Task(metadata.get("dataset_id") or folder_name, action=action)
    return Task(re.sub(r"-v\d+$", "", environment), environment, action)


def _action_spec(space: Mapping[str, Any]) -> ActionSpec | None:
    if space.get("type") == "Discrete" and not space.get("start"):
        return ActionSpec(space["n"], discrete=True)
    if space.get("type") == "Box" and np.dtype(space["dtype"]).kind == "f":
        low, high = (tuple(np.ravel(space[bound]).tolist()) for bound in ("low", "high"))
        if np.isfinite(low + high).all():
            return ActionSpec(len(low), discrete=False, low=low, high=high)
    return None


def _read(
    folder: Path, metadata: Mapping[str, Any], task: Task, indices: range
) -> Iterator[Episode | Finding]:
    if metadata.get("data_format", "hdf5") == "hdf5":
        stored = _read_hdf5(folder / MAIN_FILE, indices)
    else:
        stored = (_read_arrow(folder / str(index), metadata) for index in indices)
    for observation, action, reward, terminations, truncations in stored:
        terminal = terminations[-1:].any()
        yield fields.note_jpeg(fields.make_episode(observation, action, reward, terminal, task))
        if not (terminal or truncations[-1:].any()):
            yield fields.UNFLAGGED_END


def _read_hdf5(path: Path, indices: range) -> Iterator[list[Any]]:
    with h5py.File(path) as file:
        for index in indices:
            (group,) = fields.require(file, f"episode_{index}")
            yield [_from_hdf5(node) for node in fields.require(group, *_COLUMNS)]


def _from_hdf5(node: Any) -> Any:
    if isinstance(node, h5py.Group):
        return {key.removeprefix("_index_"): _from_hdf5(child) for key, child in node.items()}
    rows = node[()]
    # JPEG frames are rows of bytes, which are ragged unless all happen to be of one length.
    is_bytes = (h5py.check_vlen_dtype(node.dtype) or node.dtype) == np.uint8
    if is_bytes and all(row.tobytes().startswith(fields.JPEG_SIGNATURE) for row in rows):
        return fields.encoded_frames([row.tobytes() for row in rows])
    return rows


def _read_arrow(folder: Path, metadata: Mapping[str, Any]) -> list[Any]:
    """Every column is padded to the length of the observations."""
    import pyarrow.dataset

    table = pyarrow.dataset.dataset(
        folder, format=metadata["data_format"], ignore_prefixes=["_", ".", "metadata.json"]
    ).to_table(columns=list(_COLUMNS), use_threads=False)
    observation, action, *others = (column.combine_chunks() for column in table.columns)
    return [
        _from_arrow(observation, json.loads(metadata["observation_space"])),
        _from_arrow(action[:-1], json.loads(metadata["action_space"])),
        *(np.asarray(column)[:-1] for column in others),
    ]


def _from_arrow(column: Any, space: Mapping[str, Any]) -> Any:
    import pyarrow

    if "subspaces" in space:
        parts = space["subspaces"]
        named = parts.items() if isinstance(parts, dict) else enumerate(parts)
        return {str(key): _from_arrow(column.field(str(key)), part) for key, part in named}
    if pyarrow.types.is_binary(column.type):
        return fields.encoded_frames(column.to_pylist())
    if pyarrow.types.is_fixed_size_list(column.type):
        return np.asarray(column.flatten()).reshape(len(column), *space.get("shape", [-1]))
    return np.asarray(column)
