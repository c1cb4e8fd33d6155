"""The `tf-dt` command. It parses and prints; each command imports its work only when it runs."""

import logging
import sys
import warnings
from typing import Annotated

import typer

import tf_dt
from tf_dt.cli import (
    data,
    estimate,
    evaluate,
    export,
    presets,
    quickstart,
    report,
    services,
    study,
    train,
)
from tf_dt.cli.arguments import Command, import_own
from tf_dt.errors import InputError
from tf_dt.runtime.allocator import keep_freed_memory
from tf_dt.runtime.gpu_memory import share_gpu_memory
from tf_dt.runtime.native_logs import filter_native_output
from tf_dt.runtime.scratch import noticing_full_disk

COMMANDS = (
    quickstart.quickstart,
    data.collect,
    data.inspect,
    data.convert,
    presets.presets,
    train.train,
    study.study,
    evaluate.evaluate,
    estimate.estimate,
    report.report,
    export.export,
    services.replay_server,
    services.actor,
    services.data_service,
)
"""In the order of the help."""

app = typer.Typer(
    help=tf_dt.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command(cls=Command)(command)

Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import", metavar="MODULE", help="Your module that registers models or environments."
    ),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tf-dt {tf_dt.__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


@app.callback()
def before_any_command(modules: Imports = None, version: Version = False) -> None:
    import_own(modules or ())


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    filter_native_output()
    keep_freed_memory()
    share_gpu_memory()
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    log = logging.getLogger("tf_dt")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with noticing_full_disk("a file"):
            app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
