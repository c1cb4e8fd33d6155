"""Checks where an HDF5 file takes its data from, since it can name any file on the machine."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import h5py

from tf_dt.data import limits
from tf_dt.errors import InputError

_ADVICE = "If you trust the file, copy its arrays into one that stands alone."


def checked_files(path: Path) -> tuple[Path, ...]:
    """`path` and the files that it links to. Call it once, before any array of `path` is read.

    Raises:
        InputError: It has external storage, a link or virtual data set that leaves its folder,
            or arrays far larger than the files.
    """
    folders = path.absolute().parent.resolve(), path.resolve().parent
    files, declared = {path.resolve(): path}, 0
    waiting = [path]
    while waiting:
        source = waiting.pop()
        with h5py.File(source) as file:
            size, references = _inspect(file)
        declared += size
        for key, name, inner in references:
            target = source if name == "." else source.parent / name
            real = target.resolve()
            if not any(map(real.is_relative_to, folders)):
                raise InputError(
                    f"refused '{key}', which reads {name} outside its folder. {_ADVICE}"
                )
            if not target.is_file():  # HDF5 would look elsewhere, or fill in zeros.
                raise InputError(f"'{key}' is stored in {name}, which does not exist.")
            with h5py.File(target) as other:
                if inner not in other:
                    raise InputError(f"'{key}' is stored as '{inner}' in {name}, which lacks it.")
            if real not in files:
                files[real] = target
                waiting.append(target)
    limits.check_declared(declared, sum(file.stat().st_size for file in files))
    return tuple(files.values())


def array_names(group: h5py.Group) -> Iterator[str]:
    """The path of each array below `group`, through links too. A group is entered only once."""
    seen, waiting = {group.id}, [("", group)]
    while waiting:
        prefix, parent = waiting.pop()
        for name in parent:
            node = parent.get(name)
            if not isinstance(node, h5py.Group):
                yield prefix + name
            elif node.id not in seen:
                seen.add(node.id)
                waiting.append((f"{prefix}{name}/", node))


def _inspect(file: h5py.File) -> tuple[int, list[tuple[str, str, str]]]:
    """The bytes that its arrays declare, and each key that lies in a file, with that file's key.

    It uses h5py's low level, which is several times faster on a file with an array an episode.
    """
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    declared, references = 0, []
    for name, kind in links:
        key = name.decode(errors="replace")
        if kind == h5py.h5l.TYPE_EXTERNAL:
            target, inner = map(os.fsdecode, file.id.links.get_val(name))
            references.append((key, target, inner))
        elif kind == h5py.h5l.TYPE_HARD:
            node = h5py.h5o.open(file.id, name)
            if not isinstance(node, h5py.h5d.DatasetID):
                continue
            declared += math.prod(node.shape or ()) * node.get_type().get_size()
            layout = node.get_create_plist()
            if layout.get_external_count():
                raise InputError(
                    f"refused '{key}', whose external storage reads another file. {_ADVICE}"
                )
            if layout.get_layout() == h5py.h5d.VIRTUAL:
                references += [
                    (key, layout.get_virtual_filename(part), layout.get_virtual_dsetname(part))
                    for part in range(layout.get_virtual_count())
                ]
    return declared, references
