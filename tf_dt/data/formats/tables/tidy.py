"""Gives one file's columns their types, and leaves out the rows that are no steps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_dt.data.formats.tables import lists, numbers
from tf_dt.data.formats.tables.cells import Cells, is_text, missing, to_numpy
from tf_dt.data.source import Finding

KEPT_AS_TEXT = ("episode", "lane", "task", "instruction")
"""Roles whose cells are names, so that 007 is not 7."""

_TOTALS = r"(?i)^(grand )?(totals?|sum|summe|gesamt)\s*:?$"
_RLLIB_PACKED = r"^(BCJNG|gA[SWN])[A-Za-z0-9+/]{40,}=*$"  # Base64 of LZ4, or of a pickle.


def tidy(cells: Cells, roles: Mapping[str, str], mark: str | None) -> tuple[Cells, list[Finding]]:
    """`roles` has each column's role, and `mark` is the file's decimal mark if it is known."""
    columns = dict(cells.columns)
    for name, column in columns.items():
        if is_text(column.type) or pa.types.is_string_view(column.type):
            text = pc.utf8_trim_whitespace(column.cast(pa.string()))
            blank = pc.equal(text, "")
            columns[name] = pc.if_else(blank, None, text) if pc.any(blank).as_py() else text
        elif pa.types.is_decimal(column.type) or pa.types.is_float16(column.type):
            columns[name] = column.cast(pa.float64())
        if is_text(columns[name].type) and _matches(columns[name][:1], _RLLIB_PACKED).any():
            raise cells.fault(
                name,
                0,
                "RLlib stored this as a compressed pickle, which is never opened because a pickle "
                "can run code. Write the data with `output_compress_columns=[]`.",
            )
    cells = replace(cells, columns=columns)
    if all(column.null_count for column in columns.values()):
        cells = cells.where(~np.all([missing(column) for column in columns.values()], axis=0))
    if all(is_text(column.type) for column in columns.values()):  # Files that were concatenated.
        headers = [to_numpy(pc.equal(x, name), False) for name, x in cells.columns.items()]
        cells = cells.where(~np.all(headers, axis=0))
    if totals := _ends_in_totals(cells):
        cells = cells.where(np.arange(len(cells)) < len(cells) - 1)
    typed = {name: _typed(cells, name, roles[name], mark) for name in columns}
    return replace(cells, columns=typed), [Finding("rows of totals", int(totals), dropped=True)]


def _typed(cells: Cells, name: str, role: str, mark: str | None) -> pa.ChunkedArray:
    column = cells.columns[name]
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column))])
    if pa.types.is_dictionary(column.type):  # A DataFrame's categories stay categories.
        inner = column.type.value_type
        if role in ("observation", "action", "declared"):
            inner = pa.string() if pa.types.is_string_view(inner) or is_text(inner) else inner
            values = pa.chunked_array(
                [x.dictionary.cast(inner).take(x.indices) for x in column.chunks], inner
            )
            return values if is_text(inner) else pc.dictionary_encode(values)
        column = pa.chunked_array(
            [x.dictionary.cast(pa.string()).take(x.indices) for x in column.chunks]
        )
        cells = replace(cells, columns={name: column})
    if not is_text(column.type) or role in KEPT_AS_TEXT:
        return column
    if lists.are_written_lists(column, may_be_tuples=role != "reward"):
        return lists.parse(cells, name)
    return numbers.from_text(cells, name, role, mark)


def _ends_in_totals(cells: Cells) -> bool:
    texts = [column for column in cells.columns.values() if is_text(column.type)]
    return any(_matches(x[-1:], _TOTALS).any() and _matches(x, _TOTALS).sum() == 1 for x in texts)


def _matches(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(column, pattern), False)
