"""The `tf-dt` command. It parses and prints; each command imports its work only when it runs."""

import json
import logging
import os
import shlex
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import tf_dt
from tf_dt.arguments import Command, settings_from
from tf_dt.errors import InputError, LostWorker, Stopped
from tf_dt.runtime.allocator import keep_freed_memory
from tf_dt.runtime.gpu_memory import share_gpu_memory
from tf_dt.runtime.native_logs import filter_native_output
from tf_dt.runtime.scratch import noticing_full_disk
from tf_dt.runtime.user_modules import import_modules

app = typer.Typer(
    help=tf_dt.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
command = app.command(cls=Command)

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
OpenPort = Annotated[
    bool,
    typer.Option(
        "--open-port", help="Listen on every interface, with no authentication. Use a firewall."
    ),
]
Imports = Annotated[
    list[str] | None,
    typer.Option(
        "--import", metavar="MODULE", help="Your module that registers models or environments."
    ),
]


@app.callback()
def before_any_command(modules: Imports = None) -> None:
    if modules:
        sys.path.append(str(Path.cwd()))
        import_modules(modules)


@command
def quickstart(out: Out = "runs/quickstart") -> None:
    """Collect three Atari games, train one model on them, export it and score it."""
    from tf_dt.runs.quickstart import quickstart

    print(quickstart(out))
    print(
        f"\nWatch it play:  {out}/play.gif\nSee it learn:   tensorboard --logdir {shlex.quote(out)}"
    )


@command
def collect(
    recipe: Annotated[str, typer.Argument(help="A TOML file of [[play]] tables.")],
    out: Out,
    workers: Annotated[int | None, typer.Option(min=1, help="[default: one a core]")] = None,
) -> None:
    """Record episodes as an RLDS data set."""
    tf_dt.collect(recipe, out, workers or -1)
    print(f"Wrote {tf_dt.load_episodes(out)!r} to {out}")


@command
def inspect(
    sources: Sources,
    split: Split = None,
    keys: Keys = None,
    fields: Fields = None,
    as_json: Json = False,
) -> None:
    """Count a data set's episodes and returns, and list what looks wrong."""
    episodes = tf_dt.load_episodes(
        *sources, split=split, observation_keys=keys, fields=fields or (), allow_faults=True
    )
    _show(tf_dt.audit(episodes), as_json)


@command
def convert(
    sources: Sources, out: Out, split: Split = None, keys: Keys = None, fields: Fields = None
) -> None:
    """Write a data set as an RLDS folder that TFDS reads."""
    from tf_dt.runtime.progress import progress

    episodes = tf_dt.load_episodes(
        *sources, split=split, observation_keys=keys, fields=fields or ()
    )
    tf_dt.write_rlds(progress("Converting", "episode", episodes), out)
    print(f"Wrote {episodes!r} to {out}")
    if unused := sorted(episodes.index.unused):
        print(f"Not converted: {', '.join(unused)}. `--field NAME` keeps one.")


@command
def train(
    context: typer.Context,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder, new or unfinished.")],
    preset: Preset = "fine_tune",
    data: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE...", help="As for inspect.")
    ] = None,
    online: Online = None,
    replay: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A replay-server.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="[default: the preset's]")] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from its weights.")] = None,
    strategy: Annotated[
        str | None, typer.Option(help="one, gpu, mirrored, multi_worker or tpu.  [default: auto]")
    ] = None,
    tpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="A TPU pod's name or grpc:// address.")
    ] = None,
    open_port: OpenPort = False,
    assignments: Assignments = None,
) -> None:
    """Train a model and export its policy. The same command resumes an unfinished run.

    Without a preset, it fine-tunes the run in --init on 1% of the data, as Lee et al. did.
    """
    settings = settings_from(
        assignments,
        data={"sources": data},
        online={"environments": online, "replay": replay},
        training={"steps": steps},
        seed=seed,
        init=init,
        strategy=strategy,
        tpu=tpu,
        open_port=open_port or None,
    )
    try:
        tf_dt.train(preset, out, **settings)
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        raise typer.Exit(128 + stopped.signal) from None
    except LostWorker as lost:
        print(lost, "Starting again, to wait for it.", file=sys.stderr, flush=True)
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    again = [
        *(f"--import={name}" for name in context.find_root().params["modules"] or ()),
        "evaluate",
        out,
    ]
    print(f"Finished {out}. Score it with: tf-dt {shlex.join(again)}")


@command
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


@command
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
    """Run a tf.data service, which makes the batches for `train --set data.service=HOST:PORT`."""
    from tf_dt.data.pipeline.service import serve

    serve(port=port, workers=workers, join=join, host=host, open_port=open_port)


@command
def actor(
    replay: Annotated[str, typer.Option(metavar="HOST:PORT", help="A replay-server.")],
    seed: Annotated[int | None, typer.Option(min=0, help="[default: a random one]")] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Log episodes as RLDS.")] = None,
) -> None:
    """Collect episodes for the learner at a replay server, until it has finished."""
    from tf_dt.training.online.reverb_actor import act

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it saves its episodes.
    act(replay, seed, out)


@command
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
    """Roll out whole episodes and print their scores. A run keeps every evaluation."""
    from tf_dt.runs.folder import Run

    protocol = {"max_steps": max_steps, "noop_max": noop_max, "sticky_actions": sticky_actions}
    policy = tf_dt.load_policy(run)
    scores = tf_dt.evaluate(
        policy, env, episodes, seed=seed, target_return=target_return, **protocol
    )
    _show(scores, as_json)  # First, in case they cannot be stored.
    Run.at(run).keep(scores)


@command
def export(
    run: Annotated[str, typer.Argument(help="A finished run, or a .keras file.")],
    out: Out,
    precision: Annotated[str, typer.Option(help="float32 or mixed_bfloat16.")] = "auto",
) -> None:
    """Write a run's policy as a SavedModel that needs only TensorFlow."""
    from tf_dt.policies.export import export_stored

    export_stored(run, out, precision)
    print(f"Wrote {out}")


@command
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Finished or not.")],
    out: Out = "report",
    gifs: Annotated[bool, typer.Option(help="Show rollouts of models that read frames.")] = True,
) -> None:
    """Compare runs on one HTML page, and write their scores and curves as CSV."""
    print(f"Wrote {tf_dt.report(runs, out, gifs)}")


def main() -> None:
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


def _show(result: Any, as_json: bool) -> None:
    print(json.dumps(result.summary, indent=2) if as_json else result)
