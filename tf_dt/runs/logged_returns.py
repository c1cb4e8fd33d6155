"""What the logs themselves earned. A run keeps it, so that a report needs no data."""

from collections.abc import Mapping

import pydantic

from tf_dt.data.episodes import Episodes
from tf_dt.runs.report_inputs import read_report_input
from tf_dt.runtime import storage

FILE, FORMAT_VERSION = "logs.json", 1


class LoggedTask(pydantic.BaseModel, frozen=True):
    """`mean` is None if the logs' rewards are not the environment's own."""

    environments: tuple[str, ...]
    mean: float | None


class LoggedReturns(pydantic.BaseModel, frozen=True):
    """Of the whole sources, before any selection or split. `fingerprint` identifies those."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    tasks: Mapping[str, LoggedTask]

    def mean_in(self, environment: str, task: str) -> float | None:
        """As `PolicyCard` does, it takes lone data that names no environment to be from any."""
        same = [
            logged
            for name, logged in self.tasks.items()
            if environment in logged.environments or (name == task and not logged.environments)
        ]
        if not same and len(self.tasks) == 1:
            same = [logged for logged in self.tasks.values() if not logged.environments]
        return same[0].mean if len(same) == 1 else None


def write_logged_returns(run: str, episodes: Episodes) -> None:
    whole = Episodes.of(episodes.shards, episodes.index)
    tasks = {
        name: LoggedTask(
            environments=tuple(task.environment for task in part.tasks if task.environment),
            mean=part.returns().mean() if _has_true_rewards(part) else None,
        )
        for name, part in whole.by_task().items()
    }
    logged = LoggedReturns(fingerprint=whole.fingerprint, tasks=tasks)
    storage.write_text(f"{run}/{FILE}", logged.model_dump_json(indent=2) + "\n")


def _has_true_rewards(episodes: Episodes) -> bool:
    return episodes.has_rewards and not any(task.clipped_rewards for task in episodes.tasks)


def read_logged_returns(run: str) -> LoggedReturns | None:
    """Online runs have none, nor do those of releases up to 0.3.0."""
    if not storage.exists(path := f"{run}/{FILE}"):
        return None
    return read_report_input(path, FORMAT_VERSION, LoggedReturns.model_validate)
