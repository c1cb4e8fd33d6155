"""`tf-dt train`."""

import os
import shlex
import sys
from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.arguments import columns_from, environments_from, settings_from, spaces_from
from tf_dt.cli.options import (
    Assignments,
    Columns,
    Data,
    DryRun,
    Environments,
    KeepAll,
    KeepBest,
    Online,
    OpenPort,
    Spaces,
    Steps,
)
from tf_dt.errors import InputError, LostWorker, Stopped
from tf_dt.runtime.start_up import start_tensorflow
from tf_dt.runtime.user_modules import user_modules


def train(
    out: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run folder, new or unfinished.")
    ] = None,
    preset: Annotated[
        str | None, typer.Argument(help="A preset such as dt, or a TOML file.")
    ] = None,
    data: Data = None,
    columns: Columns = None,
    env: Environments = None,
    spaces: Spaces = None,
    online: Online = None,
    replay: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A replay-server.")
    ] = None,
    steps: Steps = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from its weights.")] = None,
    continues: Annotated[
        str | None,
        typer.Option("--continue", metavar="RUN", help="Train it on, to --steps in all."),
    ] = None,
    keep_best: KeepBest = None,
    keep_all: KeepAll = False,
    dry_run: DryRun = False,
    strategy: Annotated[
        str | None, typer.Option(help="one, gpu, mirrored, multi_worker or tpu.  [default: auto]")
    ] = None,
    tpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="A TPU pod's name or grpc:// address.")
    ] = None,
    open_port: OpenPort = False,
    assignments: Assignments = None,
) -> None:
    """Train a model and export its policy. The same command resumes an unfinished run.

    Without a preset it trains the default method, or bc if the data has no rewards. With --init
    and no preset, it fine-tunes that run on 1% of the data, as Lee et al. did.

    Example:
      tf-dt train dt --data data/hopper.hdf5 --out runs/hopper --set model.context=30
      tf-dt train dt --data logs.npz --env my_module:Shop-v0 --keep-best score --out runs/shop
      tf-dt train --continue runs/shop --steps 20000 --out runs/shop_longer
    """
    settings = settings_from(
        assignments,
        data={"sources": data, "columns": columns_from(columns), "spaces": spaces_from(spaces)},
        online={"environments": online, "replay": replay},
        evaluation={"environments": environments_from(env)},
        training={"steps": steps, "keep_best": keep_best, "keep_all": keep_all or None},
        continues=continues,
        seed=seed,
        init=init,
        strategy=strategy,
        tpu=tpu,
        open_port=open_port or None,
    )
    start_tensorflow()
    if dry_run:
        from tf_dt.runs.dry_run import dry_run as describe

        print(describe(preset, out, settings))
        return
    if out is None:
        raise InputError("Name the run's folder: `--out RUN`.")
    try:
        model = tf_dt.train(preset, out, **settings)
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        raise typer.Exit(128 + stopped.signal) from None
    except LostWorker as lost:
        print(lost, "Starting again, to wait for it.", file=sys.stderr, flush=True)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    command = "evaluate" if model.data.has_environment else "estimate"
    again = [*(f"--import={name}" for name in user_modules()), command, out]
    print(f"Finished {out}. Score it with: tf-dt {shlex.join(again)}")
