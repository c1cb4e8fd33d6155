"""The commands that make and read data sets."""

from typing import Annotated

import typer

import tf_dt
from tf_dt.cli.arguments import columns_from, spaces_from
from tf_dt.cli.options import Columns, Fields, Json, Keys, Out, Sources, Spaces, Split, show
from tf_dt.runtime.start_up import start_tensorflow


def collect(
    recipe: Annotated[str, typer.Argument(help="A TOML file of [[play]] tables.")],
    out: Out,
    workers: Annotated[int | None, typer.Option(min=1, help="[default: one a core]")] = None,
) -> None:
    """Record episodes as an RLDS data set.

    Example:
      tf-dt collect recipe.toml --out data/mine
    """
    start_tensorflow()
    tf_dt.collect(recipe, out, workers or -1)
    print(f"Wrote {tf_dt.load_episodes(out)!r} to {out}")


def inspect(
    sources: Sources,
    split: Split = None,
    keys: Keys = None,
    fields: Fields = None,
    columns: Columns = None,
    spaces: Spaces = None,
    as_json: Json = False,
) -> None:
    """Count a data set's episodes and returns, and list what looks wrong.

    Example:
      tf-dt inspect data/hopper.hdf5 --json
      tf-dt inspect log.csv --column observation=stock,weather --column action=order
    """
    episodes = tf_dt.load_episodes(
        *sources,
        split=split,
        observation_keys=keys,
        fields=fields or (),
        columns=columns_from(columns),
        spaces=spaces_from(spaces),
        allow_faults=True,
    )
    show(tf_dt.audit(episodes), as_json)


def convert(
    sources: Sources,
    out: Out,
    split: Split = None,
    keys: Keys = None,
    fields: Fields = None,
    columns: Columns = None,
    spaces: Spaces = None,
) -> None:
    """Write a data set as an RLDS folder that TFDS reads.

    Example:
      tf-dt convert data/hopper.hdf5 --out data/hopper_rlds
    """
    from tf_dt.runtime.progress import progress

    start_tensorflow()
    episodes = tf_dt.load_episodes(
        *sources,
        split=split,
        observation_keys=keys,
        fields=fields or (),
        columns=columns_from(columns),
        spaces=spaces_from(spaces),
    )
    tf_dt.write_rlds(progress("Converting", "episode", episodes), out)
    print(f"Wrote {episodes!r} to {out}")
    if unused := sorted(episodes.index.unused):
        print(f"Not converted: {', '.join(unused)}. `--field NAME` keeps one.")
