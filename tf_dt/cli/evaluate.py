"""`tf-dt evaluate`."""

import json
from typing import Annotated, Any

import typer

from tf_dt.cli.arguments import environments_from, inference_from
from tf_dt.cli.options import Environments, Inference, Json, show
from tf_dt.errors import InputError
from tf_dt.runtime.start_up import start_tensorflow


def evaluate(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Runs, a folder of runs, RUN@best or RUN@STEP, .keras files, or exported "
            "policies that you trust.",
        ),
    ],
    env: Environments = None,
    episodes: Annotated[int, typer.Option(help="For each environment.")] = 16,
    seed: Annotated[int, typer.Option(help="Of the first episode.")] = 0,
    target_return: Annotated[
        list[float] | None,
        typer.Option(metavar="RETURN...", help="In training's units. Several give a sweep."),
    ] = None,
    max_steps: Annotated[int | None, typer.Option(help="Cut episodes at this length.")] = None,
    noop_max: Annotated[
        int | None, typer.Option(help="Open Atari games with 1 to N no-ops.  [default: the data's]")
    ] = None,
    sticky_actions: Annotated[
        float | None, typer.Option(help="Atari's chance of a repeat.  [default: the data's]")
    ] = None,
    assignments: Inference = None,
    as_json: Json = False,
) -> None:
    """Roll out whole episodes and print their scores. A run keeps every evaluation.

    Example:
      tf-dt evaluate runs/hopper --episodes 100
      tf-dt evaluate runs/study@best --env my_module:Shop-v0
      tf-dt evaluate runs/hopper --target-return 1000 2000 3000 --set action_temperature=0.5
    """
    start_tensorflow()
    from tf_dt.policies.stored import find_policies
    from tf_dt.runs.scoring import score_stored, table_of

    inference, targets = inference_from(assignments), list(dict.fromkeys(target_return or ()))
    options: dict[str, Any] = {"max_steps": max_steps, "noop_max": noop_max}
    options |= {"sticky_actions": sticky_actions, "episodes": episodes, "seed": seed}
    options["environments"] = environments_from(env)
    found = find_policies(*runs)
    if len(runs) == len(found) == 1 and found[0].is_named_by(runs[0]) and len(targets) < 2:
        for scores in score_stored(found[0], inference, targets, **options):
            show(scores, as_json)
        return

    results, failures = [], []
    for stored in found:
        try:
            for scores in score_stored(stored, inference, targets, **options):
                results.append((stored.name, scores))
        except InputError as error:  # One that takes no target must not cost the others' scores.
            failures.append(f"{stored.name}: {error}")
    if results:
        summaries = [{"name": name, **scores.summary} for name, scores in results]
        print(json.dumps(summaries, indent=2) if as_json else table_of(results))
    if failures:
        raise InputError("\n".join(failures))
