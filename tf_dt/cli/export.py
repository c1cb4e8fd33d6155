"""`tf-dt export`."""

from typing import Annotated

import typer

from tf_dt.cli.arguments import inference_from
from tf_dt.cli.options import Inference, Out


def export(
    run: Annotated[
        str, typer.Argument(help="A run, a checkpoint such as RUN@best, or a .keras file.")
    ],
    out: Out,
    precision: Annotated[str, typer.Option(help="float32 or mixed_bfloat16.")] = "auto",
    assignments: Inference = None,
) -> None:
    """Write a run's policy as a SavedModel that needs only TensorFlow.

    Example:
      tf-dt export runs/hopper --out hopper_policy
    """
    from tf_dt.policies.export import export_stored
    from tf_dt.policies.stored import find_policy

    export_stored(find_policy(run).name, out, precision, **inference_from(assignments))
    print(f"Wrote {out}")
