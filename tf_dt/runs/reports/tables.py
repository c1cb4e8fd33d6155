"""A report's tables. A row is a dict of its columns."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tf_dt.runs.reports.records import Record

Row: TypeAlias = dict[str, Any]

SCORE_COLUMNS = [
    *("run", "environment", "mean", "low", "high", "normalised", "episodes"),
    *("target_return", "protocol"),
]
CURVE_COLUMNS = ["run", "tag", "step", "value"]


def score_rows(records: Sequence[Record]) -> Iterator[Row]:
    for record in records:
        for name, game in record.scores.summary["games"].items() if record.scores else ():
            low, high = game["interval"] or (None, None)
            found = {"low": low, "high": high, "episodes": len(game["returns"])}
            row = game | found | {"run": record.name, "environment": name}
            yield {column: row[column] for column in SCORE_COLUMNS}


def aggregate_rows(records: Sequence[Record]) -> Iterator[Row]:
    for record in records:
        for scale, aggregate in (
            record.scores.summary["aggregates"].items() if record.scores else ()
        ):
            if aggregate["games"] > 1:
                yield {"run": record.name, "scale": scale} | aggregate


def curve_rows(records: Sequence[Record]) -> Iterator[Row]:
    for record in records:
        for tag, curve in record.curves.items():
            for step, value in curve.items():
                yield {"run": record.name, "tag": tag, "step": step, "value": value}


def settings_by_key(records: Sequence[Record], differing: bool) -> dict[str, list[Any]]:
    """Each run's value of the settings in which they differ, or of those that they share."""
    keys = dict.fromkeys(key for record in records for key in record.settings)
    columns = {key: [record.settings.get(key) for record in records] for key in keys}
    return {key: xs for key, xs in columns.items() if any(x != xs[0] for x in xs) == differing}


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_as_text, row.values()) for row in rows)


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if is_formula else cell
