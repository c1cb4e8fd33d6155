"""The cells of a table's columns, with the place that each came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_dt.errors import InputError


@dataclass(frozen=True)
class Cells:
    """Columns of equal length, from one file or several.

    Attributes:
        rows: The number by which each row is known in its file.
        files, stops: Each file's name, and the place after its last row.
    """

    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    files: tuple[str, ...]
    stops: tuple[int, ...]

    @classmethod
    def of(cls, file: str, columns: dict[str, Any], rows: np.ndarray) -> "Cells":
        return cls(columns, rows, (file,), (len(rows),))

    def __len__(self) -> int:
        return len(self.rows)

    def file_of(self, places: Any) -> Any:
        return np.searchsorted(self.stops, places, side="right")

    def place(self, at: int) -> str:
        file = f"{self.files[self.file_of(at)]}, " * (len(self.files) > 1)
        return f"{file}row {self.rows[at]}"

    def fault(self, column: str, at: int, text: str) -> InputError:
        return InputError(f"{self.place(at)}, column '{column}': {text}")

    def refuse(self, column: str, wrong: np.ndarray, text: str) -> None:
        """Raises for the first `wrong` cell. `{}` in `text` stands for its value."""
        if count := int(np.count_nonzero(wrong)):
            at = int(wrong.argmax())
            value = repr(self.columns[column][at].as_py())
            text = text.replace("{}", value if len(value) < 60 else f"{value[:56]}...")
            more = f" The same holds for {count - 1:,} more in this column." * (count > 1)
            raise self.fault(column, at, text + more)

    def where(self, keep: np.ndarray) -> "Cells":
        """Of one file."""
        if keep.all():
            return self
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep], stops=(int(keep.sum()),))


def join(parts: Sequence[Cells]) -> Cells:
    """Files with the same columns, end to end."""
    if len(parts) == 1:
        return parts[0]
    columns = {}
    for name in parts[0].columns:
        kind, first = pa.null(), parts[0]
        for part in parts:
            try:
                schemas = [pa.schema({name: x}) for x in (kind, part.columns[name].type)]
                first = part if kind == pa.null() else first
                kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pa.ArrowInvalid, pa.ArrowTypeError):
                raise InputError(
                    f"the column '{name}' holds {part.columns[name].type} in {part.files[0]}, as "
                    f"in {part.columns[name][0].as_py()!r}, but {kind} in {first.files[0]}."
                ) from None
        chunks = [x for part in parts for x in part.columns[name].cast(kind, safe=False).chunks]
        columns[name] = pa.chunked_array(chunks, kind)
    stops = tuple(np.cumsum([len(part) for part in parts]).tolist())
    rows = np.concatenate([part.rows for part in parts])
    return Cells(columns, rows, tuple(part.files[0] for part in parts), stops)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def missing(column: Any) -> np.ndarray:
    return to_numpy(pc.is_null(column, nan_is_null=True))


def distinct(column: Any) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the distinct values, or -1 if it is empty, and those values."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    values = pc.unique(column).drop_null()
    return to_numpy(pc.index_in(column, values), -1), values


def to_numpy(column: Any, fill: Any = None) -> np.ndarray:
    """With `fill` in the empty cells."""
    if fill is not None and column.null_count:
        column = pc.fill_null(column, pa.scalar(fill).cast(column.type))
    return np.asarray(column.to_numpy(zero_copy_only=False))
