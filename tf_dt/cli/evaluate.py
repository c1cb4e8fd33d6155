"""`tf-dt evaluate`."""

from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.options import Json, show


def evaluate(
    run: Annotated[
        str, typer.Argument(help="A finished run, a .keras file, or a SavedModel that you trust.")
    ],
    env: Annotated[
        list[str] | None, typer.Option(help="An Atari game or Gymnasium id.  [default: the data's]")
    ] = None,
    episodes: Annotated[int, typer.Option(help="For each environment.")] = 16,
    seed: Annotated[int, typer.Option(help="Of the first episode.")] = 0,
    target_return: Annotated[float | None, typer.Option(help="In training's units.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Cut episodes at this length.")] = None,
    noop_max: Annotated[
        int | None, typer.Option(help="Open Atari games with 1 to N no-ops.  [default: the data's]")
    ] = None,
    sticky_actions: Annotated[
        float | None, typer.Option(help="Atari's chance of a repeat.  [default: the data's]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Roll out whole episodes and print their scores. A run keeps every evaluation.

    Example:
      tf-dt evaluate runs/hopper --episodes 100
    """
    from tf_dt.runs.folder import Run

    protocol = {"max_steps": max_steps, "noop_max": noop_max, "sticky_actions": sticky_actions}
    policy = tf_dt.load_policy(run)
    scores = tf_dt.evaluate(
        policy, env, episodes, seed=seed, target_return=target_return, **protocol
    )
    show(scores, as_json)  # First, in case they cannot be stored.
    Run.at(run).keep(scores)
