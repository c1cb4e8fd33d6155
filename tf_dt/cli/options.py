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
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder to create.")]
Split = Annotated[str | None, typer.Option(help="The TFDS split.  [default: train]")]
Keys = Annotated[
    list[str] | None, typer.Option("--observation-key", help="A part of the observation to keep.")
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
OpenPort = Annotated[
    bool,
    typer.Option(
        "--open-port", help="Listen on every interface, with no authentication. Use a firewall."
    ),
]


def show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.summary, indent=2) if as_json else result)
