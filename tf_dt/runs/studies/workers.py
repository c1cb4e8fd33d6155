"""Trains and scores many runs side by side, each in one of a few lasting processes."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import keras
from joblib.externals import loky

from tf_dt.envs.registry import registry_entries
from tf_dt.errors import InputError
from tf_dt.evaluation.processes import in_workers
from tf_dt.models import registry
from tf_dt.runs.folder import Run
from tf_dt.runs.scoring import kept_scores
from tf_dt.runs.studies.grid import Job
from tf_dt.runs.train import train
from tf_dt.runtime.allocator import keep_freed_memory
from tf_dt.runtime.progress import progress
from tf_dt.runtime.user_modules import import_modules, user_modules

log = logging.getLogger(__name__)


def run_jobs(
    jobs: Sequence[Job], folder: Path, workers: int, environments: Sequence[str] = ()
) -> dict[str, str]:
    """Finishes each job's run below `folder`. Returns why any failed, by name.

    With several workers, each run's messages go to a file in `folder/logs`.

    Args:
        environments: The ids that workers must know, if no module of the user's registers them.
    """
    workers, failures = min(workers, len(jobs)), {}
    known = user_modules(), registry_entries(environments), dict(registry.presets())
    set_up: Callable[[], Callable[[Job], str | None]] = (
        functools.partial(_set_up, folder, *known)
        if workers > 1
        else lambda: functools.partial(_finish, folder)
    )
    results = in_workers(set_up, [(job,) for job in jobs], max(workers, 1))
    bar = progress("Study", "run", jobs, disable=workers < 2)
    try:
        with contextlib.closing(results), bar:
            for job, failure in zip(bar, results, strict=True):
                bar.clear()
                if failure:
                    failures[job.name] = failure
                log.info("%s %s", job.name, f"failed: {failure}" if failure else "is finished.")
    except loky.BrokenProcessPool as error:
        raise InputError(
            "A worker died, perhaps for want of memory. The same command continues, and "
            f"`--workers 1` needs least. Each run's messages are in {folder / 'logs'}."
        ) from error
    return failures


def _finish(folder: Path, job: Job) -> str | None:
    run = Run.at(folder / job.name)
    try:
        if not run.is_finished:
            train(job.preset, run.folder, **job.settings)
        if options := run.evaluation_options():  # It may have been killed before it was scored.
            kept_scores(run.folder, {}, **options)
    except (InputError, OSError) as error:
        return str(error)
    finally:
        keras.backend.clear_session()
    return None


def _set_up(
    folder: Path, modules: list[str], environments: Mapping[str, Any], presets: Mapping[str, Any]
) -> Callable[[Job], str | None]:
    """Makes this process know what the caller's does."""
    keep_freed_memory()
    import_modules(modules)
    gymnasium.registry.update(environments)
    registry.register_presets(presets)

    def finish(job: Job) -> str | None:
        with _messages_in(folder / "logs" / f"{job.name}.log"):
            return _finish(folder, job)

    return finish


@contextlib.contextmanager
def _messages_in(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    ours = logging.getLogger("tf_dt")
    with path.open("a", buffering=1, encoding="utf-8") as file, contextlib.redirect_stderr(file):
        ours.addHandler(handler := logging.StreamHandler(file))
        ours.setLevel(logging.INFO)
        ours.propagate = False
        try:
            yield
        finally:
            ours.removeHandler(handler)
