"""The files and frames that hold a table. Each gives its columns' names, and reads some of them."""

import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tf_dt.data import limits
from tf_dt.data.formats.tables.cells import Cells, is_list
from tf_dt.data.formats.tables.delimited import Delimited
from tf_dt.errors import InputError
from tf_dt.ops.canonical import flatten

_RECORDS_AT_ONCE = 20_000


class Sheet(Protocol):
    """Nested columns are named with `/`. `mark` is the decimal mark in text, if it is known."""

    name: str
    names: list[str]
    mark: str | None

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells: ...


def open_sheet(path: str, peek: bool = False) -> Sheet:
    """With `peek`, only its `names` are of use."""
    if re.search(r"\.(csv|tsv|tab)(\.(gz|bz2|zst))?$", path, re.IGNORECASE):
        return Partition(Delimited(path))
    if re.search(r"\.(json|jsonl|ndjson)(\.(gz|bz2|zst))?$", path, re.IGNORECASE):
        return Partition(Json(path, most=10 if peek else None))
    return Partition(Parquet(path))


class Partition:
    """A file with the columns that Hive's layout moves to its folders, as in `store=Oslo/`."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet, self.name, self.mark = sheet, sheet.name, sheet.mark
        folders = itertools.takewhile(lambda x: "=" in x[1:], reversed(Path(sheet.name).parts[:-1]))
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders)
        self._values = {name: value for name, value in pairs if name not in sheet.names}
        self.names = [*sheet.names, *self._values]

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        cells = self._sheet.read([x for x in names if x not in self._values], as_text)
        for name in filter(self._values.__contains__, names):
            value = self._values[name].replace("__HIVE_DEFAULT_PARTITION__", "")
            cells.columns[name] = pa.chunked_array([pa.repeat(value, len(cells))])
        return cells


class Parquet:
    mark: str | None = "."

    def __init__(self, path: str) -> None:
        self.name = path
        with pq.ParquetFile(path) as file:
            self._holders = {
                name: field.name
                for field in file.schema_arrow
                for name in _leaves(field.name, pa.chunked_array([], field.type))
            }
        self.names = [name for name in self._holders if not name.startswith("__index_level_")]

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        holders = list(dict.fromkeys(self._holders[name] for name in names))
        with pq.ParquetFile(self.name) as file:
            limits.FILE_STEPS.check(rows := file.metadata.num_rows)
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            paths = (file.schema.column(at).path for at in range(len(file.schema)))
            starts = tuple(f"{holder}." for holder in holders)
            read = [at for at, path in enumerate(paths) if f"{path}.".startswith(starts)]
            limits.LOADED_BYTES.check(sum(_bytes(x.column(at)) for x in groups for at in read))
            table = file.read(holders)
        found = {k: x for holder in holders for k, x in _leaves(holder, table[holder]).items()}
        rows = np.arange(1, rows + 1, dtype=np.int32)
        return Cells.of(self.name, {name: found[name] for name in names}, rows)


class Frame:
    """A pandas or Polars DataFrame, an Arrow table or a dict of columns. Rows count from 0."""

    name = "table in memory"
    mark: str | None = "."

    def __init__(self, frame: Any) -> None:
        if hasattr(frame, "reset_index"):  # The named levels of pandas's index are columns too.
            levels = [x for x in frame.index.names if x is not None and x not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
        elif not isinstance(frame, Mapping):
            table = pa.table(frame)
            frame = dict(zip(table.column_names, table.columns, strict=True))
        self._columns: dict[str, pa.ChunkedArray] = {}
        self.names = list[str]()
        for name, values in frame.items():
            leaves = _leaves(str(name), to_arrow(values))
            self._columns |= leaves
            self.names += leaves

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        lengths = {name: len(self._columns[name]) for name in names}
        if len(set(lengths.values())) > 1:
            raise InputError(f"the columns have unequal lengths: {lengths}.")
        rows = np.arange(lengths[names[0]], dtype=np.int32)
        return Cells.of(self.name, {name: self._columns[name] for name in names}, rows)


class Json:
    """A record on each line, or one list of records. A row's number is its place in the file."""

    mark: str | None = "."

    def __init__(self, path: str, most: int | None) -> None:
        self.name, rows, size = path, list[int](), 0
        self._chunks = list[tuple[int, dict[str, pa.ChunkedArray]]]()
        records = itertools.islice(_records(path), most)
        while batch := list(itertools.islice(records, _RECORDS_AT_ONCE)):
            rows += [number for number, _ in batch]
            keys = dict.fromkeys(key for _, record in batch for key in record)
            chunk = {key: to_arrow([record.get(key) for _, record in batch]) for key in keys}
            limits.LOADED_BYTES.check(size := size + sum(x.nbytes for x in chunk.values()))
            leaves = {k: x for key in chunk for k, x in _leaves(key, chunk[key]).items()}
            self._chunks.append((len(batch), leaves))
        self._rows = np.array(rows, np.int32)
        self.names = list(dict.fromkeys(key for _, chunk in self._chunks for key in chunk))
        if not rows:
            raise InputError("is empty.")

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        columns = {}
        for name in names:
            parts = [pa.table({name: x.get(name, pa.nulls(rows))}) for rows, x in self._chunks]
            try:
                columns[name] = pa.concat_tables(parts, promote_options="permissive")[name]
            except pa.ArrowException:
                columns[name] = to_arrow([x for part in parts for x in part[name].to_pylist()])
        return Cells.of(self.name, columns, self._rows)


def to_arrow(values: Any) -> pa.ChunkedArray:
    """A column of any values. Those of mixed types become text, which is judged cell by cell."""
    if isinstance(values, pa.ChunkedArray):
        return values
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in values]
        try:
            column = pa.array(cells, from_pandas=True)
            if all(getattr(x, "dtype", None) == np.uint8 for x in values):
                column = column.cast(_lists_of(pa.uint8(), column.type))
        except (pa.ArrowException, OverflowError):
            column = pa.array([None if x is None else str(x) for x in cells], pa.string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _bytes(chunk: Any) -> int:
    """About what a column of a Parquet row group takes once it is decoded."""
    size = 8 if chunk.physical_type in ("INT64", "DOUBLE") else 1
    return int(max(chunk.total_uncompressed_size, size * chunk.num_values))


def _lists_of(inner: pa.DataType, like: pa.DataType) -> pa.DataType:
    return pa.list_(_lists_of(inner, like.value_type)) if is_list(like) else inner


def _leaves(name: str, column: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
    if isinstance(column.type, pa.BaseExtensionType):  # Such as Arrow's and Ray's tensors.
        shape = getattr(column.type, "shape", ())
        column = pa.chunked_array([x.storage for x in column.chunks], column.type.storage_type)
        if len(shape) > 1 and len(column) and not column.null_count:
            nested = pc.list_flatten(column, recursive=True).combine_chunks()
            for size in reversed(shape):
                nested = pa.FixedSizeListArray.from_arrays(nested, size)
            column = pa.chunked_array([nested])
    if not pa.types.is_struct(column.type) or not column.type.num_fields:
        return {name: column}
    parts = zip(column.type, column.flatten(), strict=True)
    return {k: x for field, part in parts for k, x in _leaves(f"{name}/{field.name}", part).items()}


def _records(path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with pa.input_stream(path) as stream:  # It unpacks a file by its extension.
        for number, record in _parsed(stream):
            if not isinstance(record, dict):
                raise InputError(f"row {number} is {json.dumps(record)[:40]}, not a JSON object.")
            if "policy_batches" in record:
                if len(record["policy_batches"]) != 1:
                    raise InputError(f"row {number} holds several of RLlib's policies. Log one.")
                (record,) = record["policy_batches"].values()
            yield number, flatten(record)


def _parsed(stream: Any) -> Iterator[tuple[int, Any]]:
    text = io.TextIOWrapper(stream, "utf-8-sig")
    number = 0
    try:
        for number, line in enumerate(text, 1):
            if line.lstrip().startswith("[") or line.strip() == "{":  # One document.
                rest, number = line + text.read(), number - 1
                whole = json.loads(rest)
                yield from enumerate(whole if isinstance(whole, list) else [whole], 1)
            elif line.strip():
                number -= 1
                yield number + 1, json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"line {number + error.lineno} is not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text, as JSON must be.") from None
