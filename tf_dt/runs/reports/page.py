"""Runs as one HTML page that needs no other file, with their numbers as CSV."""

import base64
import logging
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import jinja2

from tf_dt.errors import InputError
from tf_dt.evaluation.scores import score_format
from tf_dt.runs.reports import figures, tables
from tf_dt.runs.reports.privacy import shown_setting, without_folders
from tf_dt.runs.reports.records import Record, read_records
from tf_dt.runtime.progress import progress
from tf_dt.runtime.storage import new_folder

log = logging.getLogger(__name__)


def report(
    runs: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    gifs: bool = True,
) -> Path:
    """Writes `index.html`, `scores.csv` and `curves.csv` into a new folder, and returns the page.

    Args:
        runs: Finished or not. Every evaluation that `tf-dt evaluate` stored is shown.
        gifs: Show a rollout of each model that reads frames.
    """
    records = read_records([runs] if isinstance(runs, str | PathLike) else runs)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["base64"] = lambda picture: base64.b64encode(picture).decode()
    with new_folder(out) as folder:
        scores = list(tables.score_rows(records))
        tables.write_csv(folder / "scores.csv", tables.SCORE_COLUMNS, scores)
        tables.write_csv(folder / "curves.csv", tables.CURVE_COLUMNS, tables.curve_rows(records))
        page = templates.get_template("page.html").render(
            records=records,
            style=figures.style,
            score_format=score_format,
            shown=shown_setting,
            scores=scores,
            aggregates=list(tables.aggregate_rows(records)),
            intervals=figures.score_intervals(records),
            curves=list(figures.learning_curves(records)),
            rollouts=list(_rollouts(records)) if gifs else [],
            differing=tables.settings_by_key(records, differing=True),
            shared=tables.settings_by_key(records, differing=False),
        )
        (folder / "index.html").write_text(page, encoding="utf-8")
    return Path(out).expanduser() / "index.html"


def _rollouts(records: Sequence[Record]) -> Iterator[tuple[str, bytes | None, str | None]]:
    """A run's name with its GIF, or with the reason why there is none."""
    for record in progress("Making GIFs", "run", records, leave=False):
        try:
            if gif := record.gif():
                yield record.name, gif, None
        except InputError as error:
            log.warning("%s has no GIF: %s", record.name, error)
            cause = str(error).removeprefix(f"{record.run.folder}/")
            yield record.name, None, without_folders(cause.replace(record.run.folder, record.name))
