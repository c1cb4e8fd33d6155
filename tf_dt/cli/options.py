"""The options that several commands share."""

import json
from typing import Annotated, Any

import typer

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="Files, folders, globs, TFDS names or Minari ids."),
]
Fields = Annotated[
    list[str] | None, typer.Option("--field", help="A further array to keep, such as infos/cost.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME[,NAME...]",
        help="A table's columns for episode, time, observation, action, reward, terminal, timeout, "
        "task, action_mask or instruction.  [default: the usual names]",
    ),
]
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder to create.")]
Split = Annotated[str | None, typer.Option(help="The TFDS split.  [default: train]")]
Keys = Annotated[
    list[str] | None, typer.Option("--observation-key", help="A part of the observation to keep.")
]
Spaces = Annotated[
    list[str] | None,
    typer.Option("--space", metavar="NAME=SPACE", help="What an array is, as in action=discrete."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Preset = Annotated[str, typer.Argument(help="A preset such as dt, or a TOML file.")]
Online = Annotated[
    list[str] | None, typer.Option(metavar="ID...", help="Learn online in these environments.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="As in model.context=30.")
]
Inference = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="An inference setting, as in kappa=0."),
]
Data = Annotated[list[str] | None, typer.Option(metavar="SOURCE...", help="As for inspect.")]
Environments = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        metavar="ID",
        help="A game, Gymnasium id or MODULE:ID to score in.  [default: the data's]",
    ),
]
Steps = Annotated[int | None, typer.Option(help="[default: the preset's]")]
KeepBest = Annotated[
    str | None,
    typer.Option(metavar="BY", help="Keep the checkpoint RUN@best, by validation or by score."),
]
KeepAll = Annotated[bool, typer.Option("--keep-all", help="Keep every checkpoint.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check and print what would be done, and write nothing.")
]
OpenPort = Annotated[
    bool,
    typer.Option(
        "--open-port", help="Listen on every interface, with no authentication. Use a firewall."
    ),
]


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.summary, indent=2) if as_json else result)
