"""What a policy says about itself. It is saved beside the graph, as JSON."""

import warnings
from dataclasses import dataclass

import numpy as np

from tf_dt.envs.base import Environments
from tf_dt.errors import InputError
from tf_dt.specs import DataSpec, ReturnRange, State

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PolicyCard:
    """The data that a policy learned from, and the units that it thinks in.

    Attributes:
        returns: By task, in the units of training.
        clips_rewards: Those units are sums of rewards clipped to [-1, 1].
        infers_returns: Without a target, the model draws its own.
        jpeg: Frames pass through JPEG before the model sees them, as those of its data did.
        inference: The sampling settings, for the record.
        reads_returns: Its actions depend on a target return.
    """

    data: DataSpec
    returns: dict[str, ReturnRange]
    clips_rewards: bool
    infers_returns: bool
    jpeg: bool
    inference: dict[str, bool | float | str]
    reads_returns: bool = True
    format_version: int = FORMAT_VERSION

    def settings_for(self, environments: Environments, target_return: float | None = None) -> State:
        """The entries of the state that suit these environments, which are refused if none do."""
        environments.check(self.data)
        task, settings = environments.task, State()
        if task.legal_actions:
            settings["action_mask"] = np.isin(np.arange(self.data.action.size), task.legal_actions)
        if not self.reads_returns:
            if target_return is not None:
                raise InputError("This policy is not conditioned on a return, and takes no target.")
            return settings
        seen = self._returns_of(task.name, task.environment)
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

    def _returns_of(self, name: str, environment: str | None) -> ReturnRange | None:
        """Data that names no environment is taken to be from the one that it is played on."""
        tasks = self.data.tasks
        named = [
            t for t in tasks if t.name == name or (environment and t.environment == environment)
        ]
        ranges = [
            self.returns[t.name]
            for t in named or [t for t in tasks if not t.environment]
            if t.name in self.returns
        ]
        if not ranges and len(self.returns) == 1 and not self.data.action.names:
            ranges = list(self.returns.values())  # A variant of the one environment that it knows.
        if not ranges:
            return None
        return ReturnRange(
            min(r.low for r in ranges), max(r.high for r in ranges), max(r.target for r in ranges)
        )
