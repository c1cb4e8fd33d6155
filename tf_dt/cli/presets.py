"""`tf-dt presets`."""

from typing import Annotated

import typer

from tf_dt.runtime.start_up import start_tensorflow


def presets(
    name: Annotated[str | None, typer.Argument(help="Print this one's settings.")] = None,
) -> None:
    """List the presets by algorithm, or print one's settings as a TOML file for train.

    Example:
      tf-dt presets
      tf-dt presets dt
    """
    start_tensorflow()
    from tf_dt.models.catalogue import describe_preset, list_presets

    print(describe_preset(name) if name else list_presets())
