"""`tf-dt estimate`."""

from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.arguments import columns_from, inference_from
from tf_dt.cli.options import Columns, Inference, Json, Split, show
from tf_dt.errors import InputError
from tf_dt.runtime import storage
from tf_dt.runtime.start_up import start_tensorflow


def estimate(
    runs: Annotated[list[str], typer.Argument(metavar="RUN_OR_POLICY...", help="As for evaluate.")],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE...", help="The logs.  [default: the first run's]"),
    ] = None,
    columns: Columns = None,
    split: Split = None,
    target_return: Annotated[
        list[float] | None,
        typer.Option(metavar="RETURN...", help="Judge each policy that takes a target at each."),
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(help="An episode's most steps.  [default: the time limit, or the longest]"),
    ] = None,
    steps: Annotated[int, typer.Option(help="The actions to ask of each policy.")] = 100_000,
    method: Annotated[str, typer.Option(help="fitted_q, dynamics or auto.")] = "auto",
    seed: int = 0,
    assignments: Inference = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="Plot predicted and logged actions.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Estimate returns from logs alone, with no environment. A run keeps every estimate.

    Example:
      tf-dt estimate runs/shop runs/shop@2000 runs/other --data logs.csv
      tf-dt estimate runs/hopper --target-return 1000 2000 3000 --horizon 1000 --json
    """
    if plot and (storage.exists(plot := storage.location(plot)) or not plot.endswith(".png")):
        raise InputError(f"The plot needs a new file whose name ends in .png, got {plot}.")
    given = {"sources": data, "columns": columns_from(columns), "split": split}
    start_tensorflow()
    estimates = tf_dt.estimate(
        runs,
        {key: value for key, value in given.items() if value},
        target_returns=target_return or (),
        horizon=horizon,
        steps=steps,
        method=method,
        seed=seed,
        inference=inference_from(assignments),
        store=True,
    )
    show(estimates, as_json)
    if plot:
        with storage.new_file(plot) as file:
            file.write_bytes(estimates.plot())
