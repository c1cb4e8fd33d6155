"""`tf-dt report`."""

from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.options import Out


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Finished or not.")],
    out: Out = "report",
    gifs: Annotated[bool, typer.Option(help="Show rollouts of models that read frames.")] = True,
) -> None:
    """Compare runs on one HTML page, and write their scores and curves as CSV.

    Example:
      tf-dt report runs/hopper runs/hopper_bc --out report
    """
    print(f"Wrote {tf_dt.report(runs, out, gifs)}")
