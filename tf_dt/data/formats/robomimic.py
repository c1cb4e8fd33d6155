"""HDF5 files with a group for each episode, such as robomimic's `data/demo_N`."""

import re
from collections.abc import Iterator, Sequence

import h5py

from tf_dt.data.formats import trajectories
from tf_dt.data.formats.failures import blame
from tf_dt.data.formats.hdf5_links import array_names
from tf_dt.data.source import Item, Unused
from tf_dt.errors import InputError, unknown

_GROUP = re.compile(r"(?:demo|traj|trajectory|episode)_(\d+)")


def episode_groups(file: h5py.File, split: str | None) -> list[str]:
    """The groups in the order of their numbers, or none if the file has another layout.

    Args:
        split: One of robomimic's filter keys, which are lists of demonstrations under `mask`.
    """
    parent = _parent(file)
    numbers = {name: int(found[1]) for name in parent if (found := _GROUP.fullmatch(name))}
    if not numbers or not isinstance(parent[next(iter(numbers))], h5py.Group):
        return []
    splits = file.get("mask", {})
    if split is not None and (splits or split != "train"):
        if split not in splits:
            raise unknown("split", split, splits, "" if splits else "The file has none.")
        listed = set(splits[split].asstr()[()])
        if absent := sorted(listed - {*numbers}):
            raise InputError(f"the split '{split}' lists {absent[0]}, which the file lacks.")
        if not listed:
            raise InputError(f"the split '{split}' is empty.")
        numbers = {name: numbers[name] for name in listed}
    return [parent[name].name for name in sorted(numbers, key=lambda x: (numbers[x], x))]


def read(
    file: h5py.File, groups: Sequence[str], name: str, extras: Sequence[str]
) -> Iterator[Item]:
    """A group is one episode, although robomimic sets `dones` on every step of success."""
    parent = _parent(file)
    beside = {*file, *parent} - {parent.name.strip("/"), "mask"}
    yield Unused(tuple(sorted(key for key in beside if not _GROUP.fullmatch(key))))
    for path in groups:
        with blame(path):
            group = file[path]
            yield from trajectories.read([{x: group[x] for x in array_names(group)}], name, extras)


def _parent(file: h5py.File) -> h5py.Group:
    return file["data"] if isinstance(file.get("data"), h5py.Group) else file
