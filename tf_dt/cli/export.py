"""`tf-dt export`."""

from typing import Annotated

import typer

from tf_dt.cli.options import Out


def export(
    run: Annotated[str, typer.Argument(help="A finished run, or a .keras file.")],
    out: Out,
    precision: Annotated[str, typer.Option(help="float32 or mixed_bfloat16.")] = "auto",
) -> None:
    """Write a run's policy as a SavedModel that needs only TensorFlow.

    Example:
      tf-dt export runs/hopper --out hopper_policy
    """
    from tf_dt.policies.export import export_stored

    export_stored(run, out, precision)
    print(f"Wrote {out}")
