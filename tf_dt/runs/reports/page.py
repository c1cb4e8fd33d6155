"""Runs as one HTML page that needs no other file, with their numbers as CSV."""

import base64
import logging
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import jinja2

from tf_dt.envs.references import SCALES
from tf_dt.errors import InputError
from tf_dt.evaluation.estimates import text as estimate_text
from tf_dt.evaluation.scores import score_format
from tf_dt.runs.reports import figures, tables
from tf_dt.runs.reports.comparisons import comparisons_of, results_of, task_titles
from tf_dt.runs.reports.groups import Group, data_name, group_runs
from tf_dt.runs.reports.privacy import shown_setting, without_folders
from tf_dt.runs.reports.records import read_records
from tf_dt.runtime.progress import progress
from tf_dt.runtime.storage import new_folder

log = logging.getLogger(__name__)


def report(
    runs: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    gifs: bool = True,
) -> Path:
    """Writes `index.html` and its numbers as CSV into a new folder, and returns the page.

    Args:
        runs: Finished or not, or folders of them. Runs that differ only in their seed are grouped.
        gifs: Show a rollout of each group's first run.
    """
    groups = group_runs(read_records([runs] if isinstance(runs, str | PathLike) else runs))
    results = results_of(groups)
    comparisons = list(comparisons_of(results))
    styles = figures.styles_for([x.method for x in groups] + [x.method for x in results])
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["base64"] = lambda picture: base64.b64encode(picture).decode()
    with new_folder(out) as folder:
        scores = list(tables.score_rows(groups))
        for name, columns, rows in [
            ("scores", tables.SCORE_COLUMNS, scores),
            ("curves", tables.CURVE_COLUMNS, tables.curve_rows(groups)),
            ("statistics", tables.STATISTIC_COLUMNS, tables.statistic_rows(comparisons)),
        ]:
            tables.write_csv(folder / f"{name}.csv", columns, rows)
        page = templates.get_template("page.html").render(
            groups=groups,
            data_name=data_name,
            estimate_text=estimate_text,
            styles=styles,
            score_format=score_format,
            shown=shown_setting,
            scales=SCALES,
            results=results,
            titles=task_titles(results),
            intervals=list(figures.score_intervals(results, styles)),
            sweeps=list(figures.sweeps(results, styles)),
            comparisons=[(x, figures.comparison_figures(x, styles)) for x in comparisons],
            scores=scores,
            aggregates=list(tables.aggregate_rows(groups)),
            curves=list(figures.learning_curves(groups, styles)),
            rollouts=list(_rollouts(groups)) if gifs else [],
            differing=tables.settings_by_key(groups, differing=True),
            shared=tables.settings_by_key(groups, differing=False),
        )
        (folder / "index.html").write_text(page, encoding="utf-8")
    return Path(out).expanduser() / "index.html"


def _rollouts(groups: Sequence[Group]) -> Iterator[tuple[str, bytes | None, str | None]]:
    """A group's name with the GIF of its first finished run, or with the reason for none."""
    for group in progress("Making GIFs", "run", groups, leave=False):
        for record in [each for each in group.records if each.run.is_finished][:1]:
            name = f"{group.name}, seed {record.seed}"
            try:
                if gif := record.gif():
                    yield name, gif, None
            except InputError as error:
                log.warning("%s has no GIF: %s", record.name, error)
                cause = str(error).removeprefix(f"{record.run.folder}/")
                yield name, None, without_folders(cause.replace(record.run.folder, record.name))
