"""CSV and TSV files, as programs and spreadsheets save them."""

import codecs
import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tf_dt.data import limits
from tf_dt.data.formats.tables import numbers
from tf_dt.data.formats.tables.cells import Cells
from tf_dt.errors import InputError

_DELIMITERS = ",;\t|"
_HEAD_BYTES, _HEAD_ROWS, _HEAD_CELLS = 1 << 20, 200, 5000
_NOT_UTF_8 = "is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'."


@dataclass(frozen=True)
class _Head:
    """The first rows under one delimiter.

    Attributes:
        header: The place of the row that names the columns.
        lines: The lines of text up to the end of each row.
    """

    delimiter: str
    rows: list[list[str]]
    lines: list[int]
    header: int
    width: int

    @property
    def words(self) -> int:
        return _words(self.rows[self.header])


class Delimited:
    """A file whose delimiter, header and decimal mark are found from its first rows."""

    def __init__(self, path: str) -> None:
        self.name, text = path, _first_lines(path)
        self._head = head = max((_parse(text, x) for x in _DELIMITERS), key=lambda x: x.words)
        header = [cell.strip() for cell in head.rows[head.header]]
        body = [row for row in head.rows[head.header + 1 :] if len(row) == head.width]
        self._body = body[: _HEAD_CELLS // head.width + 1]
        if not head.words:
            raise InputError("has no row that names its columns. Add one above the numbers.")
        if len(header) < head.width and any(row[-1].strip() for row in self._body):
            raise InputError(
                f"row {head.header + 1} names {len(header)} columns, but the rows below it have "
                f"{head.width} cells."
            )
        self._width = max(head.width, len(header)) if any(header[head.width :]) else head.width
        self._names = [
            name or (f"column {at + 1}" if any(row[at].strip() for row in self._body) else "")
            for at, name in enumerate([*header, ""][: head.width])
        ] + header[head.width : self._width]
        self.names = [name for name in self._names if name]
        votes = (numbers.read(cell) for row in self._body for cell in row if _has_mark(cell))
        self.mark = numbers.decimal_mark(votes)
        with_commas = any("," in cell for row in self._body for cell in row)
        if head.delimiter == "," or (head.delimiter != ";" and not with_commas):
            self.mark = self.mark or "."

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        """Columns that begin with plain numbers are parsed at once, unless a later cell is not."""
        numeric = [name for name in names if name not in as_text and self._begins_plain(name)]
        try:
            return self._read(names, numeric)
        except pa.ArrowInvalid:
            pass
        try:
            return self._read(names, ())
        except pa.ArrowInvalid as error:
            raise InputError(_NOT_UTF_8 if "UTF8" in str(error) else f"{error}") from error

    def _begins_plain(self, name: str) -> bool:
        at, mark = self._names.index(name), self.mark
        filled = [row[at] for row in self._body if row[at:] and row[at].strip()]
        return bool(mark and filled and all(numbers.is_plain(cell, mark) for cell in filled))

    def _read(self, names: Sequence[str], numeric: Collection[str]) -> Cells:
        head, skipped, ragged = self._head, list[int](), list[Any]()
        places = {name: str(self._names.index(name)) for name in names}

        def on_ragged_row(row: Any) -> str:
            is_blank = not row.text.strip(f"{head.delimiter} \t\r\n\x1a")
            (skipped if is_blank else ragged).append(row.number if is_blank else row)
            return "skip" if is_blank else "error"

        if not any(cell.strip() for row in head.rows[head.header + 1 :] for cell in row):
            return Cells.of(self.name, {}, np.zeros(0, int))
        above = head.lines[head.header]
        longest = max(sum(map(len, row)) for row in head.rows)
        reading = pa.csv.ReadOptions(
            use_threads=False,  # With threads, Arrow does not know the numbers of rows.
            block_size=max(4 << 20, 16 * longest),
            skip_rows=above,
            column_names=list(map(str, range(self._width))),
        )
        parsing = pa.csv.ParseOptions(
            delimiter=head.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged_row,
        )
        converting = pa.csv.ConvertOptions(
            column_types={places[x]: pa.float64() if x in numeric else pa.string() for x in names},
            include_columns=list(places.values()),
            null_values=[""],
            decimal_point=self.mark or ".",
        )
        batches, size = [], 0
        try:
            with pa.csv.open_csv(self.name, reading, parsing, converting) as reader:
                for batch in reader:
                    limits.LOADED_BYTES.check(size := size + batch.nbytes)
                    batches.append(batch)
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise InputError(
                f"row {ragged[0].number - above + head.header + 1} has "
                f"{ragged[0].actual_columns} cells, but the table has {self._width} columns: "
                f"{ragged[0].text[:80]!r}. Remove it if it is not a step, and put quotes around "
                f"any cell that holds {head.delimiter!r}."
            ) from None
        table = pa.Table.from_batches(batches, reader.schema)
        self._refuse_open_quotes(above + len(table) + len(skipped))
        rows = np.arange(len(table) + len(skipped), dtype=np.int32) + head.header + 2
        columns = {name: table[place] for name, place in places.items()}
        columns |= {name: numbers.whole_as_integers(columns[name]) for name in numeric}
        return Cells.of(self.name, columns, np.delete(rows, np.array(skipped, int) - above - 1))

    def _refuse_open_quotes(self, rows: int) -> None:
        """A quote that is never closed takes all later rows into its cell, without an error."""
        counts = Counter[bytes]()
        with pa.input_stream(self.name) as stream:
            while block := stream.read(1 << 22):
                codes = np.frombuffer(block, np.uint8)
                counts.update({x: np.count_nonzero(codes == ord(x)) for x in (b'"', b"\n", b"\r")})
        if counts[b'"'] % 2 and (lines := max(counts[b"\n"], counts[b"\r"])) > rows:
            raise InputError(
                f"a cell's quote is never closed, so that {lines:,} lines make {rows:,} rows. "
                "Close it or remove it."
            )


def _first_lines(path: str) -> str:
    with pa.input_stream(path) as stream:  # It unpacks a file by its extension.
        head = stream.read(_HEAD_BYTES)
        while head.count(b"\n") + head.count(b"\r") < 8 and (more := stream.read(len(head))):
            limits.STEP_VALUES.check(len(head) // 32)
            head += more
        is_whole = not stream.read(1)
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head, final=is_whole)
    except UnicodeDecodeError:
        raise InputError(_NOT_UTF_8) from None
    if not text.strip():
        raise InputError("is empty.")
    return text if is_whole else text[: max(text.rfind("\n"), text.rfind("\r"))]


def _parse(text: str, delimiter: str) -> _Head:
    """The header is the first row with the most words, among those of about the usual width."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    numbered = [(row, reader.line_num) for row in itertools.islice(reader, _HEAD_ROWS)]
    rows = [row for row, _ in numbered]
    widths = Counter(len(row) for row in reversed(rows) if any(map(str.strip, row)))
    width = max(widths, key=lambda x: x * widths[x], default=1)
    fitting = [at for at, row in enumerate(rows) if row and abs(len(row) - width) <= 1]
    if not fitting:
        raise InputError("is empty.")
    header = max(fitting[:30], key=lambda at: _words(rows[at]))
    return _Head(delimiter, rows, [line for _, line in numbered], header, width)


def _words(row: list[str]) -> int:
    """The distinct cells that could be names."""
    cells = {cell.strip() for cell in row}
    return sum(cell[:1].isalpha() and not numbers.NO_VALUE.fullmatch(cell) for cell in cells)


def _has_mark(cell: str) -> bool:
    return len(cell) < 40 and ("." in cell or "," in cell)
