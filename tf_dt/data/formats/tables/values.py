"""From a column's cells to an array: of numbers, flags, categories, ids or times."""

import re
import unicodedata
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from tf_dt.data import limits
from tf_dt.data.formats.tables import lists
from tf_dt.data.formats.tables.cells import (
    Cells,
    distinct,
    is_list,
    is_number,
    is_text,
    missing,
    to_numpy,
)
from tf_dt.data.source import Finding

MISSING = "the value is missing. Fill it in, or leave the column or the episode out."

_TRUE = frozenset({"true", "t", "yes", "y", "x", "1", "wahr", "vrai", "verdadero", "vero"})
_FALSE = frozenset({"false", "f", "no", "n", "0", "falsch", "faux", "falso"})
_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2\d{2,4}\b")
_DATE = re.compile(rf"\d{{4}}[-/]\d\d?[-/]\d\d?|{_DAY_AND_MONTH.pattern}")
_MANY_LABELS = 200


class Values(NamedTuple):
    """A column's array. If it has `labels`, the array holds indices of them."""

    array: np.ndarray
    labels: tuple[Any, ...] = ()


def numbers(cells: Cells, name: str, needed: np.ndarray | bool = True) -> np.ndarray:
    """`[rows, ...]`, with a finite value in each row where one is `needed`."""
    column = cells.columns[name]
    absent = missing(column)
    cells.refuse(name, absent & needed, MISSING)
    if pa.types.is_null(column.type):
        return np.zeros(len(cells))
    if pa.types.is_temporal(column.type):
        cells.refuse(name, ~absent, _NO_DATES)
    if is_list(column.type):
        array = lists.stacked(cells, name)
    elif is_number(column.type):
        array = to_numpy(column, 0)
    else:
        raise cells.fault(name, at := int(absent.argmin()), _not_a_number(column[at].as_py()))
    if array.dtype.kind == "f":
        finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
        cells.refuse(name, ~finite & needed, "{} is not finite, or has a missing entry.")
    return array


def values(cells: Cells, name: str, needed: np.ndarray | bool, findings: list[Finding]) -> Values:
    """Numbers, or categories if the column holds text."""
    column = cells.columns[name]
    if not (is_text(column.type) or pa.types.is_dictionary(column.type)):
        return Values(numbers(cells, name, needed))
    places, found = distinct(column)
    cells.refuse(name, (places < 0) & needed, MISSING)
    if len(found) > limits.DISCRETE_ACTIONS:
        reason = f"{{}} is one of {len(found):,} categories, and the limit is 65,536."
        cells.refuse(name, np.arange(len(cells)) == 0, reason)
    spellings = found.to_pylist()
    if is_text(found.type):
        if all(map(_DATE.match, spellings)):
            cells.refuse(name, np.arange(len(cells)) == 0, _NO_DATES)
        counts = np.bincount(places + 1, minlength=len(found) + 1)[1:]
        spellings = _unified(name, spellings, counts.tolist(), findings)
    labels, codes = np.unique(spellings, return_inverse=True)
    if len(labels) > max(_MANY_LABELS, len(cells) // 10):
        reason = (
            f"categories in '{name}', which is too many for its rows: is it an id or free text?"
        )
        findings.append(Finding(reason, len(labels), dropped=False))
    return Values(codes.astype(np.int32)[places], tuple(labels.tolist()))


def texts(cells: Cells, name: str) -> np.ndarray:
    places, found = distinct(cells.columns[name].cast(pa.string()))
    return np.array([*found.to_pylist(), ""], object)[places]


def flags(cells: Cells, name: str, needed: np.ndarray | bool = True) -> np.ndarray:
    """A column that is only ever set may be empty elsewhere."""
    column = cells.columns[name]
    if is_list(column.type):
        column = pa.array(numbers(cells, name, needed).reshape(len(cells)))
    absent = missing(column)
    if pa.types.is_null(column.type):
        return ~absent
    places, found = distinct(column)
    words = [str(x).lower().removesuffix(".0") for x in found.to_pylist()]
    true, false = (np.array([*(x in y for x in words), False])[places] for y in (_TRUE, _FALSE))
    cells.refuse(name, ~(true | false | absent), "{} is neither true nor false, nor 1 or 0.")
    cells.refuse(name, absent & needed & false.any(), MISSING)
    return true


def ids(cells: Cells, name: str, findings: list[Finding]) -> tuple[np.ndarray, pa.Array]:
    """Each row's number, in the order in which the ids first appear, and those ids."""
    cells.refuse(name, missing(cells.columns[name]), MISSING)
    places, found = distinct(cells.columns[name])
    if is_text(found.type):
        same, keys = distinct(pc.utf8_normalize(found, "NFKD"))
        places, found = same[places], found.take(np.unique(same, return_index=True)[1])
        # Unlike labels, ids such as aB3 and Ab3 may well differ.
        alike, loose = distinct(pc.utf8_rtrim(pc.utf8_lower(keys), "."))
        if count := len(keys) - len(loose):
            pair = np.flatnonzero(alike == np.bincount(alike).argmax())[:2]
            example = " and ".join(map(repr, found.take(pair).to_pylist()))
            reason = f"ids in '{name}' that are nearly the same, as {example} are, and kept apart"
            findings.append(Finding(reason, count, dropped=False))
    return places, found


def times(cells: Cells, name: str) -> np.ndarray:
    """Numbers that rise with time."""
    column = cells.columns[name]
    cells.refuse(name, missing(column), MISSING)
    if pa.types.is_temporal(column.type):
        array = to_numpy(column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64()))
        return array.astype(np.int64)
    if not is_text(column.type):
        return numbers(cells, name).reshape(len(cells))
    places, found = distinct(column)
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            return to_numpy(found.cast(kind).cast(pa.int64()))[places]
        except pa.ArrowInvalid:
            continue
    written = found.to_pylist()
    readings = [np.array([_seconds(x, first) for x in written]) for first in _day_first(written)]
    advice = "Write it as 2024-01-31 13:45, or keep the rows' own order with `--column time=`."
    cells.refuse(name, np.isnan(readings[0])[places], f"{{}} is not a number or a date. {advice}")
    ranks = [np.unique(seconds, return_inverse=True)[1] for seconds in readings]
    reason = f"{{}} is ambiguous, since no date shows whether the day comes first. {advice}"
    cells.refuse(name, (ranks[0] != ranks[-1])[places], reason)
    return readings[0][places]


_NO_DATES = (
    "{} is a date, which can order the rows as their `time` but is nothing to learn from. Add a "
    "column such as the weekday or the month."
)


def _not_a_number(value: Any) -> str:
    if isinstance(value, bytes):
        return "it holds bytes, which are never unpacked. Store lists of numbers."
    return f"{repr(value)[:60]} is not a number."


def _unified(name: str, texts: list[str], counts: list[int], findings: list[Finding]) -> list[str]:
    """Each text in the commonest of the spellings that mean the same."""
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    keys = [" ".join(unicodedata.normalize("NFKC", text).split()) for text in texts]
    # Single letters, such as chess pieces, differ by their case.
    keys = [key.casefold().removesuffix(".") if len(key) > 2 else key for key in keys]
    groups = defaultdict[str, dict[str, int]](dict)
    for key, text, count in zip(keys, texts, counts, strict=True):
        groups[key][text] = groups[key].get(text, 0) + count
    chosen = {key: max(sorted(group), key=group.__getitem__) for key, group in groups.items()}
    for key, group in groups.items():
        for text in sorted(group.keys() - {chosen[key]}):
            reason = f"cells of '{name}' with {text!r}, read as {chosen[key]!r}"
            findings.append(Finding(reason, group[text], dropped=False))
    return [chosen[key] for key in keys]


def _day_first(texts: list[str]) -> list[bool]:
    """The orders of day and month that the dates allow."""
    dates = [found for text in texts if (found := _DAY_AND_MONTH.match(text))]
    if not dates or any(int(date[3]) > 12 for date in dates):
        return [False]
    return [True] if any(int(x[1]) > 12 or x[2] == "." for x in dates) else [False, True]


def _seconds(text: str, day_first: bool) -> float:
    if not re.search(r"\d", text):  # A weekday or a month alone recurs.
        return np.nan
    try:
        is_short = bool(_DAY_AND_MONTH.match(text))
        moment = parser.parse(text, default=datetime(2000, 1, 1), dayfirst=day_first and is_short)
    except (ValueError, OverflowError):
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
