"""How the command line's arguments are read. Each takes effect or is refused."""

import csv
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from tf_dt.errors import InputError
from tf_dt.runtime.user_modules import import_modules

TAKE_MANY = ("--data", "--online")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Command(TyperCommand):
    """Reads `--data a b` as `--data a --data b`, so that a shell's globs work.

    It also refuses an option that takes one value and is given two, of which Click keeps the last.
    Its help has the docstring's first paragraph as an uncut summary, and its examples as written.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        text = self.help or ""
        self.short_help = text.partition("\n\n")[0]
        self.help = text.replace("\n\nExample", "\n\n\b\nExample")  # Click's mark for "as it is".

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            option = spread[-2] if len(spread) > 1 else None
            continues = option in TAKE_MANY and not argument.startswith("-")
            continues |= option == "--target-return" and bool(_NUMBER.fullmatch(argument))
            spread += [spread[-2], argument] if continues else [argument]
        *_, given = self.make_parser(ctx).parse_args(list(spread))
        for each in given:
            if given.count(each) > 1 and not (each.multiple or getattr(each, "is_flag", False)):
                raise InputError(f"{each.opts[0]} takes one value, but is given more than once.")
        return super().parse_args(ctx, spread)


def settings_from(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    """The settings from `--set`, and from the named options that are not None."""
    from tf_dt.settings import dotted, merge, parse_assignment

    layers = [parse_assignment(assignment) for assignment in assignments or []]
    for key, value in options.items():
        if isinstance(value, dict):
            layers += [{key: {name: x}} for name, x in value.items() if x is not None]
        elif value is not None:
            layers.append({key: value})
    settings = merge(*layers)
    kept = dotted(settings)
    for layer in layers:
        for key, value in dotted(layer).items():
            if value != {} and repr(kept.get(key)) != repr(value):
                raise InputError(
                    f"{key} is set to {value}, but another argument sets it too. Give it once."
                )
    return settings


def inference_from(assignments: list[str] | None) -> dict[str, Any]:
    """The inference settings from `--set`, with or without their table's name in `train`."""
    bare = [x.strip().removeprefix("model.").removeprefix("inference.") for x in assignments or []]
    settings = settings_from(bare)
    for name in settings.keys() & {"precision", "format", "int8", "game", "runtime"}:
        command = "evaluate" if name == "runtime" else "export"
        raise InputError(f"{name} is no inference setting. `tf-dt {command} --{name}` sets it.")
    return settings


def import_own(modules: Iterable[str]) -> None:
    """Modules that the user typed, which may lie in the working directory."""
    for name in modules:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        import_modules([name])


def environments_from(names: list[str] | None) -> list[str] | None:
    """The ids from `--env`, once the module of each `MODULE:ID` is imported."""
    import_own(name.rpartition(":")[0] for name in names or () if ":" in name)
    return [name.rpartition(":")[2] for name in names] if names else None


def spaces_from(assignments: list[str] | None) -> dict[str, str] | None:
    """From `--space NAME=SPACE`."""
    for assignment in assignments or ():
        if "=" not in assignment:
            raise InputError(
                f"Expected --space NAME=SPACE, as in action=discrete, got '{assignment}'."
            )
    return dict(assignment.split("=", 1) for assignment in assignments) if assignments else None


def columns_from(assignments: list[str] | None) -> dict[str, list[str]] | None:
    """The roles from `--column`. A name with a comma is quoted as in CSV."""
    columns: dict[str, list[str]] = {}
    for assignment in assignments or []:
        role, equals, names = assignment.partition("=")
        if not equals:
            raise InputError(f"--column takes ROLE=NAME, as in action=order, got '{assignment}'.")
        listed = next(csv.reader([names], skipinitialspace=True))
        columns.setdefault(role.strip(), []).extend(filter(None, map(str.strip, listed)))
    return columns or None


def grid_from(assignments: list[str] | None) -> dict[str, list[Any]]:
    """The values of each `--grid KEY=A,B`. As for `--set`, they are TOML or else plain text."""
    from tf_dt.settings import parse_assignment

    grid = {}
    for assignment in assignments or []:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not (equals and text):
            raise InputError(f"Expected key=a,b after --grid, got '{assignment}'.")
        if key in grid:
            raise InputError(f"{key} is in the grid twice. Give all its values at once.")
        grid[key] = parse_assignment(f"values=[{text}]")["values"]
        if isinstance(grid[key], str):
            grid[key] = [parse_assignment(f"value={x}")["value"] for x in text.split(",")]
    return grid
