"""Methods, settings and seeds in one resumable call, which ends with their report."""

import json
import logging
import shutil
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import joblib

from tf_dt.data.pipeline.windows import decoded_bytes
from tf_dt.errors import InputError, check_version
from tf_dt.policies.stored import find_runs
from tf_dt.runs.data_settings import data_table
from tf_dt.runs.evaluations import main_evaluation, read_evaluations
from tf_dt.runs.folder import Run
from tf_dt.runs.lock import locked
from tf_dt.runs.monitoring import EvaluationSettings
from tf_dt.runs.reports.page import report
from tf_dt.runs.studies.grid import Job, expand
from tf_dt.runs.studies.workers import run_jobs
from tf_dt.runs.train import Prepared, describe, prepare, warn_of_data
from tf_dt.runtime import storage
from tf_dt.runtime.hardware import has_accelerator, physical_memory
from tf_dt.runtime.workers import worker_of
from tf_dt.settings import merge

MARKER, FORMAT_VERSION = "study.json", 1
BYTES_FOR_A_PROCESS = 2 * 2**30

log = logging.getLogger(__name__)


class Checked(NamedTuple):
    """A study of which every configuration has passed `train`'s checks.

    Attributes:
        jobs: Those that are not finished and scored. Each seed has all methods before the next.
        total: How many runs it has.
    """

    jobs: list[Job]
    total: int
    workers: int
    environments: list[str]


def study(
    methods: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    /,
    seeds: int | Iterable[int] = 3,
    grid: Mapping[str, Sequence[Any]] | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Path:
    """What `tf-dt study` does: trains and scores the runs, and returns their report's page.

    The same call continues a study that was stopped. One with more seeds, methods or values adds
    their runs to it.

    Args:
        methods: Presets, or TOML files.
        seeds: How many, from 0, or the seeds themselves.
        grid: Values by dotted key, such as `{"model.context": [5, 20]}`. All combinations run.
        workers: Runs at once. By default one a core while memory lasts, or one on an accelerator.
        settings: As for `train`, and the same for all runs.

    Raises:
        InputError: Also if some runs failed, once the others and the report are done.
    """
    checked = check_study(methods, out, seeds, grid or {}, workers, settings)
    folder = Path(out).expanduser()
    with locked(str(folder)):
        storage.write_text(str(folder / MARKER), json.dumps({"format_version": FORMAT_VERSION}))
        failures = run_jobs(checked.jobs, folder, checked.workers, checked.environments)
        if find_runs(str(folder)):
            shutil.rmtree(folder / "report", ignore_errors=True)
            log.info("Wrote %s", report(folder, folder / "report"))
    if failures:
        reasons = "".join(f"\n{name}: {reason}" for name, reason in failures.items())
        raise InputError(f"{len(failures)} of {checked.total} runs failed.{reasons}")
    return folder / "report/index.html"


def check_study(
    methods: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    seeds: int | Iterable[int],
    grid: Mapping[str, Sequence[Any]],
    workers: int | None,
    settings: Mapping[str, Any],
) -> Checked:
    """So that a mistake in the last configuration does not wait for the others. Writes nothing."""
    folder = _own_folder(out)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, got {workers}.")
    named = [methods] if isinstance(methods, str | PathLike) else methods
    if "data" in settings:
        settings = {**settings, "data": data_table(settings["data"])}
    configurations = expand(named, seeds, grid, settings)
    pending, environments, memory = [], set[str](), 0
    for jobs in configurations:
        name = jobs[0].name.rpartition("/")[0]
        try:
            prepared, added = _prepared(jobs[0])
            for number, job in enumerate(jobs):
                job = job._replace(settings=merge(job.settings, added))
                pending += [(number, job)] * _is_pending(Run.at(folder / job.name), job, prepared)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        log.info("%s: %s", name, ". ".join(describe(prepared)))
        warn_of_data(prepared)
        (config, episodes, *_), model, _ = prepared
        environments |= {*model.data.scored_in, *(x.environment or "" for x in model.data.tasks)}
        held = min(config.data.memory_budget, decoded_bytes(episodes, model.window_spec))
        memory = max(memory, BYTES_FOR_A_PROCESS + 2 * held)
    if workers is None:
        fitting = max(1, physical_memory() // memory)
        workers = 1 if has_accelerator() else min(joblib.effective_n_jobs(-1), fitting)
    jobs = [job for _, job in sorted(pending, key=lambda pair: pair[0])]
    total, workers = sum(map(len, configurations)), max(1, min(workers, len(jobs)))
    log.info("%d of %d runs are still to do, %d at a time.", len(jobs), total, workers)
    return Checked(jobs, total, workers, sorted(environments))


def _prepared(job: Job) -> tuple[Prepared, dict[str, Any]]:
    """And the settings that make its runs be scored in their data's environment."""
    prepared = prepare(job.preset, job.settings)
    if worker_of(prepared.strategy)[1] > 1:
        raise InputError("A study runs on one machine, and not on the cluster in TF_CONFIG.")
    if prepared.plan.config.evaluation or not prepared.model.data.has_environment:
        return prepared, {}
    try:
        EvaluationSettings().check(prepared.model.data)
    except InputError as error:
        log.warning("%s will not be scored. %s", job.preset, error)
        return prepared, {}
    config = prepared.plan.config.model_copy(update={"evaluation": EvaluationSettings()})
    return prepared._replace(plan=prepared.plan._replace(config=config)), {"evaluation": {}}


def _is_pending(run: Run, job: Job, prepared: Prepared) -> bool:
    """A run that has begun must be the one that is asked for now."""
    if not (run.is_finished or run.unfinished_config()):
        run.refuse_overwriting()
        return True
    plan = prepared.plan
    if plan.config.online:  # Its settings come from episodes that depend on its seed.
        plan = prepare(job.preset, job.settings).plan
    config = plan.config.model_copy(update={"seed": job.settings["seed"]})
    if changes := run.changes(config, plan.episodes):
        raise InputError(
            f"{run.folder} was trained with other settings: {'; '.join(changes)}. "
            "Repeat its command, or choose a new folder."
        )
    unscored = config.evaluation and not main_evaluation(read_evaluations(run.folder))
    return bool(unscored) or not run.is_finished


def _own_folder(out: str | PathLike[str]) -> Path:
    if storage.is_remote(str(out)):
        raise InputError(f"{out} is remote, but a study needs a local folder.")
    folder = Path(out).expanduser()
    if (folder / MARKER).exists():
        try:
            version = json.loads((folder / MARKER).read_bytes())["format_version"]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / MARKER} is damaged, or not a study's.") from error
        check_version(str(folder / MARKER), version, FORMAT_VERSION)
    elif folder.is_file() or storage.children(str(folder)):
        raise InputError(f"{folder} exists and is not a study. Choose a new folder.")
    return folder
