"""Cells that hold lists: as Arrow stores them, or as Python and NumPy print them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_dt.data import limits
from tf_dt.data.formats.tables.cells import Cells, is_list, is_number, missing, to_numpy
from tf_dt.data.formats.tables.numbers import whole_as_integers

_OPENING, _TUPLE = r"^(\[|(array|tensor)\(\[)", r"(?s)^\(.*,.*\)$"
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)$"
_TO_BRACKETS = (
    (r"(?:np|numpy)\.\w+\(([^()]*)\)", r"\1"),
    (r"(?s)^(?:array|tensor)\((.*\])[^\]]*\)$", r"\1"),
    (r"\(", "["),
    (r"\)", "]"),
    (r"(?i)\btrue\b", "1"),
    (r"(?i)\bfalse\b", "0"),
    (r"\b(None|null)\b", "nan"),
)


def are_written_lists(column: pa.ChunkedArray, may_be_tuples: bool) -> bool:
    """Lists of words are labels like any other text, and `(2,5)` among numbers is negative."""
    first = (column.drop_null() if column.null_count else column)[:1]

    def match(texts: pa.ChunkedArray, pattern: str) -> bool:
        return bool(pc.mean(pc.match_substring_regex(texts, pattern).cast("int8")).as_py() > 0.75)

    if not (
        match(first, _OPENING) or (may_be_tuples and match(first, _TUPLE) and match(column, _TUPLE))
    ):
        return False
    entries = pc.list_flatten(_entries(_with_brackets(first)))
    return bool(pc.all(pc.match_substring_regex(entries, rf"{_NUMBER}|^\.\.\.$")).as_py())


def parse(cells: Cells, name: str) -> pa.ChunkedArray:
    text = _with_brackets(cells.columns[name])
    cells.refuse(
        name,
        to_numpy(pc.match_substring(text, "..."), False),
        "NumPy shortened this list when it was printed, so its values are lost. Save Parquet.",
    )
    entries = _entries(text).combine_chunks()
    flat, owners = pc.list_flatten(entries), to_numpy(pc.list_parent_indices(entries))
    wrong = to_numpy(pc.invert(pc.match_substring_regex(text, r"(?s)^\[.*\]$")), False).copy()
    wrong[owners[~to_numpy(pc.match_substring_regex(flat, _NUMBER))]] = True
    cells.refuse(name, wrong, "{} is not a list of numbers.")
    values = flat.cast(pa.float64())
    if not pc.any(pc.match_substring_regex(flat, r"[.eE]")).as_py():
        values = whole_as_integers(values)
    sizes = _sizes(text.drop_null()[0].as_py())
    counts = to_numpy(pc.list_value_length(entries), 0)
    if sizes:
        cells.refuse(name, counts % np.prod(sizes) != 0, "the lists in {} differ in length.")
    for size in reversed(sizes):
        values, counts = pa.FixedSizeListArray.from_arrays(values, size), counts // size
    offsets = np.append(0, np.cumsum(counts))
    return pa.chunked_array(
        [pa.LargeListArray.from_arrays(offsets, values, mask=entries.is_null())]
    )


def stacked(cells: Cells, name: str) -> np.ndarray:
    """`[rows, ...]` from lists of one shape. An empty cell gives zeros."""
    values = cells.columns[name]
    present = ~missing(values)
    values, shape = values.drop_null(), list[int]()
    while is_list(values.type):
        lengths = to_numpy(pc.list_value_length(values), 0).reshape(int(present.sum()), -1)
        usual, wrong = int(np.bincount(lengths.ravel()).argmax()), np.zeros(len(cells), bool)
        wrong[present] = (lengths != usual).any(axis=1) | (usual == 0)
        cells.refuse(name, wrong, f"{{}} does not have the {usual} entries of the other lists.")
        values, shape = pc.list_flatten(values), [*shape, usual]
    if not is_number(values.type):
        cells.refuse(name, present, "{} is not a list of numbers.")
    limits.check_shape((len(cells), *shape))
    flat = to_numpy(values.cast(pa.float64()) if values.null_count else values)
    if present.all():
        return flat.reshape(len(cells), *shape)
    array = np.zeros((len(cells), *shape), flat.dtype)
    array[present] = flat.reshape(-1, *shape)
    return array


def one_step_a_row(cells: Cells, counted: str, observed: tuple[str, ...]) -> tuple[Cells, Any]:
    """Unrolls rows that hold a list with an entry for each step, as RLlib's batches do.

    Args:
        counted: A column of such lists.
        observed: Columns that may have one entry more, which becomes a closing row.

    Returns:
        The cells, and for each new row the place of the row that held it.
    """
    steps = _lengths(cells.columns[counted])
    closing = all(
        is_list(cells.columns[name].type) and (_lengths(cells.columns[name]) == steps + 1).all()
        for name in observed
    )
    rows = steps + closing
    owners = np.repeat(np.arange(len(cells)), rows)
    is_step = np.arange(len(owners)) - (np.cumsum(rows) - rows)[owners] < steps[owners]
    columns = {}
    for name, column in cells.columns.items():
        if not is_list(column.type):
            columns[name] = column.take(owners)
        elif closing and name in observed:
            columns[name] = pc.list_flatten(column)
        else:
            reason = f"{{}} does not have an entry for each step, as '{counted}' has."
            cells.refuse(name, _lengths(column) != steps, reason)
            places = pa.array(np.cumsum(is_step) - 1, mask=~is_step)
            columns[name] = pc.list_flatten(column).take(places)
    return replace(cells, columns=columns, rows=cells.rows[owners], stops=(len(owners),)), owners


def _lengths(column: pa.ChunkedArray) -> np.ndarray:
    return to_numpy(pc.list_value_length(column), 0)


def _with_brackets(text: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.match_substring_regex(text, r"[a-df-zA-DF-Z(]")).as_py():
        for pattern, replacement in _TO_BRACKETS:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _entries(text: pa.ChunkedArray) -> pa.ChunkedArray:
    for mark in "[],;":
        text = pc.replace_substring(text, mark, " ")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text).cast(pa.large_string()))


def _sizes(text: str) -> list[int]:
    """The sizes of all but the first axis of a nested list."""
    depth = text[: len(text) - len(text.lstrip("[ "))].count("[")
    compact = text.replace(" ]", "]").replace(" ]", "]")
    inner = [compact.partition("]" * level)[0] for level in range(depth - 1, 0, -1)]
    counts = [len(_entries(pa.array([each]))[0]) for each in inner]
    return [outer // within for outer, within in zip(counts, [*counts[1:], 1], strict=False)]
