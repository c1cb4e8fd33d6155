"""A report's tables. A row is a dict of its columns."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tf_dt.evaluation.scores import Scores
from tf_dt.runs.differences import differences, side_by_side
from tf_dt.runs.evaluations import main_evaluation
from tf_dt.runs.reports.privacy import shown_setting, without_folders
from tf_dt.runs.reports.records import Record

Row: TypeAlias = dict[str, Any]

SCORE_COLUMNS = [
    *("run", "environment", "mean", "low", "high", "normalised", "episodes"),
    *("target_return", "protocol", "evaluation", "main"),
]
CURVE_COLUMNS = ["run", "tag", "step", "value"]


def score_rows(records: Sequence[Record]) -> Iterator[Row]:
    for origin, scores in _evaluations(records):
        for name, game in scores.summary["games"].items():
            low, high = game["interval"] or (None, None)
            row = game | origin | {"low": low, "high": high, "episodes": len(game["returns"])}
            row["environment"], row["protocol"] = map(without_folders, (name, game["protocol"]))
            yield {column: row[column] for column in SCORE_COLUMNS}


def aggregate_rows(records: Sequence[Record]) -> Iterator[Row]:
    for origin, scores in _evaluations(records):
        for scale, aggregate in scores.summary["aggregates"].items():
            if aggregate["games"] > 1:
                yield origin | {"scale": scale} | aggregate


def _evaluations(records: Sequence[Record]) -> Iterator[tuple[Row, Scores]]:
    """Each with its run, its number there, and whether it is the one in `scores.json`."""
    for record in records:
        main = main_evaluation(record.evaluations) if record.evaluations else None
        for number, scores in enumerate(record.evaluations, 1):
            yield {"run": record.name, "evaluation": number, "main": scores is main}, scores


def curve_rows(records: Sequence[Record]) -> Iterator[Row]:
    for record in records:
        for tag, curve in record.curves.items():
            for step, value in curve.items():
                yield {"run": record.name, "tag": tag, "step": step, "value": value}


def settings_by_key(records: Sequence[Record], differing: bool) -> dict[str, list[Any]]:
    """Each run's value of the settings in which they differ, or of those that they share."""
    settings = [record.settings for record in records]
    different = differences(settings)
    return {
        key: shown_setting(key, values)
        for key, values in side_by_side(settings).items()
        if (key in different) == differing
    }


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_as_text, row.values()) for row in rows)


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if is_formula else cell
