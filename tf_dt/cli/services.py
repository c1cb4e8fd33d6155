"""The processes that serve a training run: its replay, actors and input workers."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from tf_dt.cli.arguments import settings_from
from tf_dt.cli.options import Assignments, Online, OpenPort, Preset
from tf_dt.errors import InputError


def replay_server(
    out: Annotated[str, typer.Option(metavar="DIR", help="Where it saves and finds its tables.")],
    preset: Preset = "c51",
    online: Online = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    open_port: OpenPort = False,
    assignments: Assignments = None,
) -> None:
    """Serve a Reverb replay, for the `train` command with the same preset and settings.

    It has no authentication and listens on every interface, so it needs --open-port.

    Example:
      tf-dt replay-server c51 --online CartPole-v1 --out runs/replay --open-port
    """
    from tf_dt.runs.config import requested_settings
    from tf_dt.runs.plan import make_plan
    from tf_dt.training.online.reverb_replay import import_reverb
    from tf_dt.training.online.reverb_server import serve

    import_reverb()
    settings = settings_from(assignments, online={"environments": online})
    requested = requested_settings(preset, settings)
    if "online" not in requested:
        raise InputError("Name the environments to learn in: `--online ID`.")
    config = make_plan(requested, origin=preset).config
    assert config.online
    serve(config.online, config.training.batch_size, port, Path(out).expanduser(), open_port)


def actor(
    replay: Annotated[str, typer.Option(metavar="HOST:PORT", help="A replay-server.")],
    seed: Annotated[int | None, typer.Option(min=0, help="[default: a random one]")] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Log episodes as RLDS.")] = None,
) -> None:
    """Collect episodes for the learner at a replay server, until it has finished.

    Example:
      tf-dt actor --replay localhost:8000
    """
    from tf_dt.training.online.reverb_actor import act

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it saves its episodes.
    act(replay, seed, out)


def data_service(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="[default: 5050, or any free one with --join]"),
    ] = None,
    workers: Annotated[
        int, typer.Option(min=0, help="Input workers in this process. Each uses all cores.")
    ] = 1,
    join: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Add the workers to this dispatcher; start none."),
    ] = None,
    host: Annotated[
        str, typer.Option(help="The name by which trainers reach this machine.")
    ] = "127.0.0.1",
    open_port: OpenPort = False,
) -> None:
    """Run a tf.data service, which makes the batches for `train --set data.service=HOST:PORT`.

    Example:
      tf-dt data-service --port 5050
    """
    from tf_dt.data.pipeline.service import serve

    serve(port=port, workers=workers, join=join, host=host, open_port=open_port)
