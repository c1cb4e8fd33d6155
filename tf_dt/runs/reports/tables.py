"""A report's tables. A row is a dict of its columns."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tf_dt.evaluation.scores import Scores
from tf_dt.runs.differences import differences, side_by_side
from tf_dt.runs.evaluations import main_evaluation
from tf_dt.runs.reports.comparisons import Comparison, variant_name
from tf_dt.runs.reports.groups import Group
from tf_dt.runs.reports.privacy import shown_setting, without_folders
from tf_dt.runs.reports.records import Record

Row: TypeAlias = dict[str, Any]

_OF_A_RUN = ["run", "method", "preset", "seed"]
SCORE_COLUMNS = [
    *_OF_A_RUN,
    *("environment", "mean", "low", "high", "normalised", "logs", "episodes"),
    *("target_return", "protocol", "evaluation", "variant", "main"),
]
CURVE_COLUMNS = [*_OF_A_RUN, "tag", "step", "value"]
STATISTIC_COLUMNS = [
    "tasks",
    "scale",
    "method",
    "seeds",
    "statistic",
    "over",
    "value",
    "low",
    "high",
]


def score_rows(groups: Sequence[Group]) -> Iterator[Row]:
    for record, origin, scores in _evaluations(groups):
        for name, game in scores.summary["games"].items():
            low, high = game["interval"] or (None, None)
            row = game | origin | {"low": low, "high": high, "episodes": len(game["returns"])}
            row["environment"], row["protocol"] = map(without_folders, (name, game["protocol"]))
            row["logs"] = record.logged and record.logged.mean_in(name, game["task"])
            yield {column: row[column] for column in SCORE_COLUMNS}


def aggregate_rows(groups: Sequence[Group]) -> Iterator[Row]:
    for _, origin, scores in _evaluations(groups):
        for scale, aggregate in scores.summary["aggregates"].items():
            if aggregate["games"] > 1:
                yield origin | {"scale": scale} | aggregate


def curve_rows(groups: Sequence[Group]) -> Iterator[Row]:
    for record, origin in _runs(groups):
        for tag, curve in record.curves.items():
            for step, value in curve.items():
                yield origin | {"tag": tag, "step": step, "value": value}


def statistic_rows(comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """`over` is the other method, for a probability of improvement."""
    for comparison in comparisons:
        for method, table in comparison.scores.items():
            found: list[tuple[str, str | None, Any]]
            found = [(kind, None, x) for kind, x in comparison.aggregates[method].items()]
            for other, chance in comparison.improvements.get(method, {}).items():
                found.append(("probability_of_improvement", other, chance))
            for kind, over, estimate in found:
                cells = comparison.title, comparison.scale, method, len(table), kind, over
                yield dict(zip(STATISTIC_COLUMNS, [*cells, *estimate], strict=True))


def settings_by_key(groups: Sequence[Group], differing: bool) -> dict[str, list[Any]]:
    """Each group's value of the settings in which they differ, or of those that they share.

    Where a group's runs differ, as in their seeds, it has all their values.
    """
    settings = []
    for group in groups:
        own = [record.settings for record in group.records]
        settings.append(own[0] | differences(own))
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


def _runs(groups: Sequence[Group]) -> Iterator[tuple[Record, Row]]:
    for group in groups:
        for record in group.records:
            cells = (
                record.name,
                group.method,
                without_folders(record.settings["preset"]),
                record.seed,
            )
            yield record, dict(zip(_OF_A_RUN, cells, strict=True))


def _evaluations(groups: Sequence[Group]) -> Iterator[tuple[Record, Row, Scores]]:
    """Each with its run, its number there, and whether it is the one in `scores.json`."""
    for record, origin in _runs(groups):
        main = main_evaluation(record.evaluations)
        for number, scores in enumerate(record.evaluations, 1):
            variant = variant_name(scores.variant).lstrip(",").replace("@", "checkpoint=", 1)
            own = {"evaluation": number, "variant": variant, "main": scores is main}
            yield record, origin | own, scores


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return f"'{cell}" if is_formula else cell
