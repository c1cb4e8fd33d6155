"""Numbers in text, as programs and spreadsheets write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_dt.data.formats.tables.cells import Cells, distinct, to_numpy

NO_VALUE = re.compile(r"|-+|\?|n/?a|nan|nat|null|none|<na>|#[a-z0-9/]+[!?]?|err:\d+", re.IGNORECASE)
"""What stands for a missing value among numbers."""

_FEW_LABELS, _TELLING_ROWS = 32, 10_000
_NOT_A_NUMBER = "{} is not a number like the column's others."
_OR_LABELS = " If they are categories, declare that with `--space NAME=discrete`."
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?) ?(?P<currency>[$€£¥]?) ?(?P<late_sign>[-+]?)"
    r"(?P<digits>\d[\d., ']*?|[.,]\d+)(?P<exponent>[eE][-+]?\d+)? ?"
    r"(?P<unit>(?:[^\W\d_]|[%$€£¥°])[^\d()]{0,9}?)?(?P<end>(?(open)\)|-?))",
    re.UNICODE,
)
_GRAMMARS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{groups} ']\d{{3}})+)([{mark}]\d*)?")
    for mark, groups in (".,", ",.")
}
_PLAIN: dict[str | None, str] = {
    mark: rf"^[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?$" for mark in ".,"
}
_PLAIN[None] = r"^[-+]?\d+$"


class Reading(NamedTuple):
    """A cell's value under each decimal mark that it allows, and what stands beside it."""

    values: dict[str, float]
    unit: str


def read(text: str) -> Reading | None:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'").strip()
    if re.fullmatch(r"[-+]?inf(inity)?", text, re.IGNORECASE):
        return Reading(dict.fromkeys(".,", float(text)), "")
    if not (found := _NUMBER.fullmatch(text)):
        return None
    digits, unit = found["digits"], found["currency"] + (found["unit"] or "")
    negative = "-" in (found["sign"], found["late_sign"], found["end"]) or found["open"]
    scale = (-1 if negative else 1) / (100 if unit == "%" else 1)
    values = {
        mark: scale * float(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        for mark, grammar in _GRAMMARS.items()
        for exponent in [found["exponent"] or ""]
        if grammar.fullmatch(digits)
    }
    return Reading(values, unit) if values else None


def decimal_mark(readings: Iterable[Reading | None]) -> str | None:
    """The mark of most cells that can be read in only one way."""
    votes = Counter(next(iter(x.values)) for x in readings if x and len(x.values) == 1)
    return votes.most_common(1)[0][0] if votes else None


def is_plain(text: str, mark: str) -> bool:
    return bool(re.match(_PLAIN[mark], text.strip(), re.ASCII))


def from_text(cells: Cells, name: str, role: str, mark: str | None) -> pa.ChunkedArray:
    """A column of trimmed text as numbers or flags, or as it is if it holds other things.

    Args:
        role: The column's, or `declared` if the user has declared its space.
        mark: The file's decimal mark, if that is known.

    Raises:
        InputError: It holds numbers, apart from some cells that are not, or that are ambiguous.
    """
    column = cells.columns[name]
    if _are_words(pc.unique(column[:_TELLING_ROWS]).drop_null()):
        return _as_flags(column)
    is_usual = to_numpy(pc.match_substring_regex(column, _PLAIN[mark]), False)
    usual = pc.if_else(is_usual, column, None)
    if is_usual.all() and not pc.any(pc.match_substring_regex(column, r"[.,eE+]|\d{19}")).as_py():
        return column.cast(pa.int64())
    numbers = to_numpy(pc.replace_substring(usual, ",", ".").cast(pa.float64()), np.nan).copy()
    places, others = distinct(column.filter(~is_usual))
    texts = others.to_pylist()
    readings = [read(text) for text in texts]
    counts = np.bincount(places + 1, minlength=len(texts) + 1)[1:]
    units = Counter({"": int(is_usual.sum())})
    for reading, count in zip(readings, counts.tolist(), strict=True):
        units[reading.unit if reading else None] += count  # type: ignore[index]
    unit = max((x for x in units if x is not None), key=lambda x: units[x])
    is_number = np.array([x is not None and x.unit == unit for x in readings], bool)
    is_word = ~is_number & np.array([not NO_VALUE.fullmatch(text) for text in texts], bool)

    def rows_of(which: np.ndarray) -> np.ndarray:
        rows = np.zeros(len(cells), bool)
        rows[~is_usual] = np.append(which, False)[places]
        return rows

    few = len(pc.unique(column)) <= _FEW_LABELS
    is_labels = role in ("observation", "action") and few and bool((counts[is_word] > 1).all())
    is_labels |= role == "declared"
    named_amounts = unit[-1:].isalpha() or any(text.lower() == "none" for text in texts)
    if not units[unit] or (role == "time" and (unit or is_word.any())):
        return _as_flags(column)
    if role == "action" and is_labels and named_amounts:  # Such as "10 mg", or "none" and "10".
        return column
    if is_word.any():
        if is_labels or (units[unit] < counts[is_word].sum() and units[None] > units[unit]):  # type: ignore[index]
            return column
        cells.refuse(
            name, rows_of(is_word), _NOT_A_NUMBER + _OR_LABELS * (role in ("observation", "action"))
        )
    own = decimal_mark(readings)
    mark = None if mark and own and own != mark else mark or own
    options = [set(x.values.values()) if x else {np.nan} for x in readings]
    if mark is None:
        cells.refuse(
            name,
            rows_of(np.array([len(values) > 1 for values in options], bool)),
            "{} is ambiguous, as nothing shows whether that mark is a decimal one or divides "
            "thousands. Save the numbers without thousands separators, and with commas between "
            "the cells.",
        )
    values = [
        x.values.get(mark or "", next(iter(x.values.values()))) if x else np.nan for x in readings
    ]
    numbers[~is_usual] = np.append(values, np.nan)[places]
    return whole_as_integers(pa.chunked_array([pa.array(numbers, from_pandas=True)]))


def whole_as_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text has no types, and a spreadsheet saves 12.0 as 12, so only the values can tell."""
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        return column


def _are_words(texts: pa.Array) -> bool:
    """Spares a column that begins with words or ISO dates the reading of each cell."""
    numeric = pc.match_substring_regex(texts, r"^[-−+($€£¥ .,]*\pN")
    dates = pc.match_substring_regex(texts, r"^\d{4}-\d\d-\d\d")
    if pc.any(pc.and_not(numeric, dates)).as_py():
        return False
    return not all(NO_VALUE.fullmatch(text) for text in texts[:_FEW_LABELS].to_pylist())


def _as_flags(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As it is, unless it holds only true and false."""
    for cells in (column[:_TELLING_ROWS], column):
        if not pc.all(
            pc.match_substring_regex(pc.unique(cells), "(?i)^(true|false)$"), min_count=0
        ).as_py():
            return column
    return pc.equal(pc.utf8_lower(column), "true")
