"""From what a user names to the runs, models and policies that are meant."""

import logging
import os
from dataclasses import dataclass
from os import PathLike
from typing import Any

from tf_dt.errors import InputError
from tf_dt.models.base import WindowModel
from tf_dt.policies import checkpoint_file
from tf_dt.policies.export import load_policy
from tf_dt.policies.model_file import MODEL, load_model
from tf_dt.policies.policy import Policy
from tf_dt.runtime import storage

DEEPEST = 4
"""How many levels below a folder its runs are looked for."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredPolicy:
    """One model or exported policy. Nothing is loaded until it is asked for.

    Attributes:
        name: What `load_model` and `load_policy` take, and what to call it in a table.
        run: The run folder that it belongs to, if any.
        checkpoint: `best`, `last` or a step, if it is not that run's final model.
    """

    name: str
    run: str | None = None
    checkpoint: str | None = None

    def is_named_by(self, name: str) -> bool:
        """Whether `name` means this one itself, and not a folder in which it was found."""
        return self.run in (None, checkpoint_file.split_name(storage.location(name))[0]) or (
            self.name == storage.location(name)
        )

    def model(self) -> WindowModel:
        return load_model(self.name)

    def policy(self, **inference: Any) -> Policy:
        return load_policy(self.name, **inference)


def find_policies(*names: str | PathLike[str]) -> list[StoredPolicy]:
    """Each name is a run, a folder of runs, a `.keras` file, a checkpoint or an exported policy.

    A run or a folder of runs may end in `@best`, `@last` or `@STEP`, for that checkpoint of each.
    """
    if not names:
        raise InputError("Name at least one run or policy.")
    return list(dict.fromkeys(x for name in names for x in _policies_at(storage.location(name))))


def find_policy(name: str | PathLike[str]) -> StoredPolicy:
    """As `find_policies`, for a command that takes only one."""
    first, *others = find_policies(name)
    if others:
        raise InputError(f"{name} holds {len(others) + 1} runs. Name one, such as {first.name}.")
    return first


def find_runs(folder: str, depth: int = DEEPEST) -> list[str]:
    """The folder itself if it is a run, and otherwise the runs below it, finished or not."""
    if is_run(folder):
        return [folder]
    below = [f"{folder}/{name}" for name in storage.children(folder)] if depth else []
    return [run for path in below if storage.is_folder(path) for run in find_runs(path, depth - 1)]


def is_run(folder: str) -> bool:
    return any(storage.exists(f"{folder}/{name}") for name in ("config.json", MODEL))


def _policies_at(name: str) -> list[StoredPolicy]:
    path, which = checkpoint_file.split_name(name)
    if not storage.exists(path):
        raise InputError(f"{path} does not exist.")
    if not storage.is_folder(path):
        return [_in_a_file(path)]
    runs = find_runs(path)
    if not runs:  # An exported policy, or something that `load_policy` refuses with its reason.
        return [StoredPolicy(name)]
    if which is not None:
        for run in runs:
            checkpoint_file.checkpoint_of(run, which)  # Now, and not after the others' work.
        return [StoredPolicy(f"{run}@{which}", run, which.lstrip("0")) for run in runs]
    finished = [run for run in runs if run == path or storage.exists(f"{run}/{MODEL}")]
    if not finished:
        raise InputError(f"{path} holds no finished run. {path}@last names their checkpoints.")
    for run in sorted({*runs} - {*finished}):
        log.warning("%s is left out, since it is not finished.", run)
    return [StoredPolicy(run, run) for run in finished]


def _in_a_file(path: str) -> StoredPolicy:
    folder, file = os.path.split(path)
    run, parent = os.path.split(folder)
    if parent == checkpoint_file.FOLDER and file.endswith(".npz") and is_run(run or "."):
        return StoredPolicy(path, run or ".", file.removesuffix(".npz").lstrip("0"))
    return StoredPolicy(path)
