"""`tf-dt study`."""

import signal
import sys
from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.arguments import (
    columns_from,
    environments_from,
    grid_from,
    settings_from,
    spaces_from,
)
from tf_dt.cli.options import (
    Assignments,
    Columns,
    Data,
    DryRun,
    Environments,
    KeepAll,
    KeepBest,
    Spaces,
    Steps,
)
from tf_dt.runtime.start_up import start_tensorflow


def study(
    methods: Annotated[
        list[str], typer.Argument(metavar="PRESET...", help="Presets, or TOML files.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The study's folder, new or begun.")],
    data: Data = None,
    columns: Columns = None,
    env: Environments = None,
    spaces: Spaces = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many training seeds, from 0.")] = 3,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Values to try. All combinations run."),
    ] = None,
    steps: Steps = None,
    episodes: Annotated[
        int | None, typer.Option(help="To score each finished run.  [default: 16]")
    ] = None,
    keep_best: KeepBest = None,
    keep_all: KeepAll = False,
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="Runs at once.  [default: one a core, or 1 on an accelerator]"),
    ] = None,
    dry_run: DryRun = False,
    assignments: Assignments = None,
) -> None:
    """Train and score methods over seeds and settings, side by side, and write their report.

    The same command continues a study that was stopped. With more presets, seeds or values, it
    adds their runs.

    Example:
      tf-dt study dt bc cql --data logs.npz --env my_module:Shop-v0 --seeds 5 --out runs/shop
      tf-dt study dt --data data/hopper.hdf5 --grid model.context=1,5,20 --out runs/context
    """
    settings = settings_from(
        assignments,
        data={"sources": data, "columns": columns_from(columns), "spaces": spaces_from(spaces)},
        evaluation={"environments": environments_from(env), "episodes": episodes},
        training={"steps": steps, "keep_best": keep_best, "keep_all": keep_all or None},
    )
    start_tensorflow()
    if dry_run:
        from tf_dt.runs.studies.study import check_study

        for job in check_study(methods, out, seeds, grid_from(grid), workers, settings).jobs:
            print(job.name)
        return
    try:
        tf_dt.study(methods, out, seeds, grid_from(grid), workers, **settings)
    except KeyboardInterrupt as stop:
        print("Stopped. The same command continues.", file=sys.stderr)
        raise typer.Exit(128 + getattr(stop, "signal", signal.SIGINT)) from None
