"""What a policy says about itself. It is saved beside the graph, as JSON."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_dt.envs.base import Environments
from tf_dt.errors import InputError
from tf_dt.specs import DataSpec, ReturnRange, State, Task

FORMAT_VERSION = 3


@dataclass(frozen=True)
class PolicyCard:
    """The data that a policy learned from, and the units of its returns.

    Attributes:
        returns: By task, in the units of training.
        clips_rewards: Those units are sums of rewards clipped to [-1, 1].
        infers_returns: Without a target, the model draws its own.
        jpeg: Frames pass through JPEG before the model sees them, as those of its data did.
        inference: The algorithm's inference settings, for the record.
        reads_returns: Its actions depend on a target return.
        game: The Atari game whose raw screens it takes, and in whose own actions it answers.
    """

    data: DataSpec
    returns: dict[str, ReturnRange]
    clips_rewards: bool
    infers_returns: bool
    jpeg: bool
    inference: dict[str, Any]
    reads_returns: bool = True
    game: str | None = None
    format_version: int = FORMAT_VERSION

    def settings_for(self, environments: Environments, target_return: float | None = None) -> State:
        """The entries of the state that suit these environments, which are refused if none do."""
        if self.game:
            raise InputError(
                f"This policy takes the raw screens of {self.game}. Play it with `tf_dt.Agent`, "
                "or score the run that it came from."
            )
        environments.check(self.data)
        return self.settings_for_task(environments.task, target_return)

    def settings_for_task(self, task: Task, target_return: float | None = None) -> State:
        names = self.data.task_names
        matches = self._tasks_like(task)
        rows = [names.index(name) for name in matches] or [len(names)]
        settings: State = {"task": rows[0] if len(rows) == 1 else len(names)}
        if self.data.action.discrete:
            settings["action_mask"] = self._action_mask(task, rows)
        if not self.reads_returns:
            if target_return is not None:
                raise InputError("This policy is not conditioned on a return, and takes no target.")
            return settings
        seen = self._returns_of(matches)
        if target_return is not None:
            if not np.isfinite(target_return):
                raise InputError(f"The target return must be a finite number, got {target_return}.")
            if seen and not seen.low <= target_return <= seen.high:
                units = "clipped " * self.clips_rewards
                warnings.warn(
                    f"The target return {target_return:g} is outside the {units}returns of "
                    f"{task.name} in the training data, {seen.low:g} to {seen.high:g}.",
                    stacklevel=2,
                )
            settings["target_return"] = target_return
        elif not self.infers_returns:
            if seen is None:
                raise InputError(
                    f"The policy knows no returns for {task.name}. Give a target return."
                )
            settings["target_return"] = seen.target
        return settings

    def _tasks_like(self, task: Task) -> list[str]:
        """The names of the data's tasks that an environment stands for."""
        tasks = self.data.tasks
        same = [t for t in tasks if task.environment and t.environment == task.environment]
        namesakes = [t for t in tasks if t.name == task.name]
        # Data that names no environment is taken to be from the one that it is evaluated on.
        unnamed = [t for t in tasks if not t.environment]
        # Named actions are shared by many games. Otherwise it is a variant of the only task.
        only = tasks if len(self.data.task_names) == 1 and not self.data.action.names else ()
        return list(dict.fromkeys(t.name for t in same or namesakes or unnamed or only))

    def _action_mask(self, task: Task, rows: list[int]) -> np.ndarray:
        """The actions that the environment accepts and the data has logged."""
        mask = self.data.playable_by_task()[rows].max(axis=0)
        if task.legal_actions:
            mask &= np.isin(np.arange(len(mask)), task.legal_actions)
        if not mask.any():
            raise InputError(
                f"{task.name} accepts none of the actions in the policy's training data. "
                "Fine-tune it on data from that environment first."
            )
        return mask

    def _returns_of(self, names: list[str]) -> ReturnRange | None:
        ranges = [self.returns[name] for name in names if name in self.returns]
        if not ranges and len(self.returns) == 1 and not self.data.action.names:
            ranges = list(self.returns.values())
        if not ranges:
            return None
        return ReturnRange(
            min(r.low for r in ranges), max(r.high for r in ranges), max(r.target for r in ranges)
        )
