"""`tf-dt train`."""

import os
import shlex
import sys
from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.arguments import settings_from
from tf_dt.cli.options import Assignments, Online, OpenPort, Preset
from tf_dt.errors import LostWorker, Stopped


def train(
    context: typer.Context,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder, new or unfinished.")],
    preset: Preset = "fine_tune",
    data: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE...", help="As for inspect.")
    ] = None,
    online: Online = None,
    replay: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A replay-server.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="[default: the preset's]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from its weights.")] = None,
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

    Without a preset, it fine-tunes the run in --init on 1% of the data, as Lee et al. did.

    Example:
      tf-dt train dt --data data/hopper.hdf5 --out runs/hopper --set model.context=30
    """
    settings = settings_from(
        assignments,
        data={"sources": data},
        online={"environments": online, "replay": replay},
        training={"steps": steps},
        seed=seed,
        init=init,
        strategy=strategy,
        tpu=tpu,
        open_port=open_port or None,
    )
    try:
        tf_dt.train(preset, out, **settings)
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        raise typer.Exit(128 + stopped.signal) from None
    except LostWorker as lost:
        print(lost, "Starting again, to wait for it.", file=sys.stderr, flush=True)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    again = [
        *(f"--import={name}" for name in context.find_root().params["modules"] or ()),
        "evaluate",
        out,
    ]
    print(f"Finished {out}. Score it with: tf-dt {shlex.join(again)}")
