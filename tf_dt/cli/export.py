"""`tf-dt export`."""

from typing import Annotated

import typer

from tf_dt.cli.arguments import inference_from
from tf_dt.cli.options import Inference, Out
from tf_dt.runtime.start_up import start_tensorflow


def export(
    run: Annotated[
        str, typer.Argument(help="A run, a checkpoint such as RUN@best, or a .keras file.")
    ],
    out: Out,
    format: Annotated[str, typer.Option(help="savedmodel, litert or onnx.")] = "savedmodel",
    int8: Annotated[
        bool, typer.Option("--int8", help="Store 8-bit weights. For litert and onnx.")
    ] = False,
    game: Annotated[
        str | None, typer.Option(help="Take this Atari game's raw screens, and give its actions.")
    ] = None,
    precision: Annotated[str, typer.Option(help="float32 or mixed_bfloat16.")] = "auto",
    assignments: Inference = None,
) -> None:
    """Write a run's policy for TensorFlow, LiteRT or ONNX Runtime alone.

    Example:
      tf-dt export runs/hopper --format litert --out hopper_policy
    """
    start_tensorflow()
    from tf_dt.policies.export import export_stored
    from tf_dt.policies.stored import find_policy

    inference = inference_from(assignments)
    export_stored(find_policy(run).name, out, precision, format, int8, game, **inference)
    print(f"Wrote {out}. Its README.md shows how to call it.")
