"""`tf-dt report`."""

from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.options import Out
from tf_dt.runtime.start_up import start_tensorflow


def report(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Runs, finished or not, or folders of them."),
    ],
    out: Out = "report",
    gifs: Annotated[bool, typer.Option(help="Show a rollout of each method.")] = True,
) -> None:
    """Compare runs over their seeds on one HTML page, and write its numbers as CSV.

    Example:
      tf-dt report runs/hopper runs/hopper_bc --out report
      tf-dt report runs/study --out study_report --no-gifs
    """
    start_tensorflow()
    print(f"Wrote {tf_dt.report(runs, out, gifs)}")
