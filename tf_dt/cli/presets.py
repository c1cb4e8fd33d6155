"""`tf-dt presets`."""

from typing import Annotated

import typer


def presets(
    name: Annotated[str | None, typer.Argument(help="Print this one's settings.")] = None,
) -> None:
    """List the presets by algorithm, or print one's settings as a TOML file for train.

    Example:
      tf-dt presets
      tf-dt presets dt
    """
    from tf_dt.models.catalogue import describe_preset, list_presets

    print(describe_preset(name) if name else list_presets())
