"""Opens tables as one shard, since an episode's rows may lie anywhere in any of their files."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_dt.data import limits
from tf_dt.data.formats.failures import blame
from tf_dt.data.formats.request import Request
from tf_dt.data.formats.tables import cells, lists, roles, values
from tf_dt.data.formats.tables.advice import missing_roles
from tf_dt.data.formats.tables.cells import Cells
from tf_dt.data.formats.tables.names import STEMS, by_stem, match, plain
from tf_dt.data.formats.tables.roles import Roles
from tf_dt.data.formats.tables.sheets import Frame, Sheet, open_sheet
from tf_dt.data.formats.tables.steps import Steps, make_steps
from tf_dt.data.formats.tables.tidy import KEPT_AS_TEXT, tidy
from tf_dt.data.source import Finding, Item, Shard, Unused
from tf_dt.errors import InputError

KEPT_BYTES = 256 << 20
"""A table whose arrays take no more is parsed once, however often it is read."""

_ROW = "row of the file"  # The id of an episode that one row holds.


def open_files(paths: Sequence[str], request: Request, source: Sequence[str]) -> Shard:
    """`source` is what the user called them."""
    name = paths[0]
    if len(paths) > 1:
        name = f"{os.path.commonpath([Path(x).absolute() for x in paths])} ({len(paths)} tables)"

    def sheets() -> Iterator[Sheet]:
        for path in paths:
            with blame(path):
                sheet = open_sheet(path)
            yield sheet

    return _shard(name, sheets, request, source, tuple(paths))


def open_frame(frame: Any, request: Request) -> Shard:
    return _shard(Frame.name, lambda: iter([Frame(frame)]), request, (), ())


def with_steps(paths: Mapping[str, bool], request: Request, alone: bool) -> dict[str, None]:
    """The tables to read: those that were named, and those in a folder that may hold steps.

    Args:
        paths: Whether each was named.
        alone: The source has nothing else, so a table that cannot be read is a fault.
    """
    wanted = [x for role, names in request.roles if role in STEMS for x in names]

    def holds_steps(path: str) -> bool:
        try:
            with blame(path):
                names = open_sheet(path, peek=True).names
        except InputError:
            return alone and not path.lower().endswith(".json")
        for each in wanted:
            with contextlib.suppress(InputError):
                return bool(match(each, names))
        return any(by_stem(names, role) for role in STEMS)

    chosen = [path for path, named in paths.items() if named or holds_steps(path)]
    if alone and not chosen:  # Reading them says which columns they have.
        chosen = [path for path in paths if not path.lower().endswith(".json")]
    return dict.fromkeys(chosen)


def _shard(
    name: str,
    sheets: Callable[[], Iterator[Sheet]],
    request: Request,
    source: Sequence[str],
    files: tuple[str, ...],
) -> Shard:
    kept = list[tuple[Steps | None, list[Item]]]()

    def read() -> Iterator[Item]:
        steps, notes = kept[0] if kept else _load(sheets(), request, source)
        pa.default_memory_pool().release_unused()
        if steps and not kept and steps.nbytes <= KEPT_BYTES:
            kept.append((steps, notes))
        yield from notes
        yield from steps.read(Path(name).stem) if steps else ()

    with blame(name):
        request.refuse_split()
    return Shard(name, read, files)


def _load(
    sheets: Iterator[Sheet], request: Request, source: Sequence[str]
) -> tuple[Steps | None, list[Item]]:
    parts, notes, first, size = list[Cells](), list[Item](), None, 0
    for sheet in sheets:
        with blame(sheet.name):
            found, following, extras = _roles_of(sheet, request, source)
            part, findings = _read(sheet, found, following, extras, request.declared)
            used = {*found.keys, *following.values(), *extras.values()}
            notes += [*findings, Unused(tuple(x for x in sheet.names if x not in used))]
            if not len(part):
                continue
            limits.LOADED_BYTES.check(size := size + sum(x.nbytes for x in part.columns.values()))
            layout = found, following, extras
            first = first or (part, layout)
            parts.append(_named_as(first[0], _all_names(*first[1]), part, _all_names(*layout)))
    if first is None:
        return None, notes
    (_, (found, following, extras)), whole = first, cells.join(parts)
    del parts, first, part
    if _ROW in whole.columns:
        ids = whole.file_of(np.arange(len(whole))) << 32 | cells.to_numpy(whole.columns[_ROW])
        whole.columns[_ROW] = pa.chunked_array([ids])
        found = replace(found, columns=found.columns | {"episode": (_ROW,)})
    steps = make_steps(whole, found, following, extras, request.declared)
    return steps, notes


def _roles_of(
    sheet: Sheet, request: Request, source: Sequence[str]
) -> tuple[Roles, dict[str, str], dict[str, str]]:
    """The roles, the columns of the next observation, and those of the further fields."""
    found = roles.find(sheet.names, request.roles)
    if not (found["observation"] and found["action"]):
        if sheet.names == ["item"]:
            raise InputError(
                "each row is a whole episode that RLlib packed. Write the data with "
                "`output_write_episodes=False` and `output_compress_columns=[]`."
            )
        raise missing_roles(sheet.names, found, source)
    extras = {key: next(iter(match(key, sheet.names))) for key in request.extras}
    return found, roles.following(sheet.names, found), extras


def _read(
    sheet: Sheet,
    found: Roles,
    following: Mapping[str, str],
    extras: Mapping[str, str],
    declared: Sequence[str],
) -> tuple[Cells, list[Finding]]:
    # Of a column's several roles, that of an observation or action decides its type.
    by_column = dict.fromkeys([*extras.values(), *following.values()], "observation")
    for role in sorted(found.columns, key=lambda role: role in ("observation", "action")):
        by_column |= dict.fromkeys(found[role], role)
    for role in ("observation", "action"):
        for name in found[role]:
            if {found.keys[name], f"{role}/{found.keys[name]}", role}.intersection(declared):
                by_column[name] = "declared"
    as_text = [name for name, role in by_column.items() if role in (*KEPT_AS_TEXT, "time")]
    part = sheet.read(list(by_column), as_text)
    if not len(part):
        return part, []
    part, findings = tidy(part, by_column, sheet.mark)
    flags = [x for role in ("terminal", "timeout", "done") for x in found[role]]
    for name in [*found["reward"], *flags, *found["time"], *found["episode"]][:1]:
        column = part.columns[name]
        if cells.is_list(column.type) and pc.max(pc.list_value_length(column)).as_py() > 1:
            once = {
                flag: values.flags(part, flag)
                for flag in flags
                if not cells.is_list(part.columns[flag].type)
            }
            part, owners = lists.one_step_a_row(part, name, found["observation"])
            for flag, ends in once.items():  # One flag for an episode is that of its last step.
                last = np.diff(owners, append=-1) != 0
                part.columns[flag] = pa.chunked_array([ends[owners] & last])
            if not found["episode"]:
                part.columns[_ROW] = pa.chunked_array([owners])
    return part, findings


def _all_names(
    found: Roles, following: Mapping[str, str], extras: Mapping[str, str]
) -> dict[tuple[str, str], str]:
    """Each column under its role and plain name, which all files must share."""
    by_role = found.columns | {"next": tuple(following.values()), "field": tuple(extras.values())}
    return {(role, plain(x)): x for role, names in by_role.items() for x in names}


def _named_as(
    first: Cells,
    wanted: Mapping[tuple[str, str], str],
    part: Cells,
    own: Mapping[tuple[str, str], str],
) -> Cells:
    for key in sorted(wanted.keys() ^ own.keys()):
        has, lacks = (
            (first.files[0], "this file") if key in wanted else ("this file", first.files[0])
        )
        column = (wanted if key in wanted else own)[key]
        raise InputError(
            f"{has} has the column '{column}', but {lacks} does not. Tables that are "
            "read together need the same columns."
        )
    if (_ROW in first.columns) != (_ROW in part.columns):
        raise InputError(f"either this file or {first.files[0]} has an episode in each row.")
    names = {own[key]: wanted[key] for key in own} | {_ROW: _ROW}
    return replace(part, columns={names[name]: x for name, x in part.columns.items()})
