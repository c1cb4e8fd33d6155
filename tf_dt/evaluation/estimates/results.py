"""What `estimate` returns. Its summary is also the stored form."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pydantic

FORMAT_VERSION = 1

Method: TypeAlias = Literal["fitted_q", "dynamics"]


class Value(NamedTuple):
    """A policy's estimated return, and the reasons to doubt it."""

    mean: float
    interval: tuple[float, float]
    doubts: list[str]


@dataclass(frozen=True)
class Error:
    """A policy's error in the logged actions, and that of repeating the last logged action."""

    name: str
    error: float
    repeating: float


@dataclass(frozen=True)
class ActionErrors:
    """A number's error is a root mean square in its own units, and a choice's the share missed.

    Attributes:
        held_out: The policy did not train on these episodes. None if that is not known.
        ahead: The mean over dimensions, with each number in units of its deviation in the logs.
            The first is of the present action, and each further one a step later in a chunk.
    """

    held_out: bool | None
    steps: int
    dimensions: list[Error]
    ahead: list[Error]


@dataclass(frozen=True)
class Trace:
    """`[steps, dimensions]` actions of one episode, for the plot."""

    logged: np.ndarray
    predicted: np.ndarray


@dataclass(frozen=True)
class PolicyEstimate:
    """One policy at one target return. Data without rewards leaves `mean` and `interval` None.

    Attributes:
        mean: The estimated return, which is `return` in the summary.
        unsupported: The share of logged steps at which its action is unlike any that the logs took
            in the most similar states.
        doubts: Each reason not to trust the estimate, as a sentence.
        verdict: Whether the whole interval is above or below the logs' mean. It is `unclear` if
            neither holds, if there is a doubt, or if the logs' episodes were cut short.
    """

    name: str
    target_return: float | None
    mean: float | None
    interval: tuple[float, float] | None
    verdict: Literal["better", "worse", "unclear"]
    doubts: list[str]
    unsupported: float
    action_errors: ActionErrors

    @property
    def trusted(self) -> bool:
        return self.mean is not None and not self.doubts


@dataclass(frozen=True)
class Estimates:
    """Print it for a table. `summary` is what `--json` prints.

    Attributes:
        logs: The mean return of the logged episodes, or None if they have no rewards.
        horizon: The steps after which an episode is taken to be over.
        notes: What holds for every policy, as sentences.
        traces: For each policy, unless these estimates were read from a file.
    """

    logs: float | None
    episodes: int
    horizon: int
    method: Method | None
    notes: list[str]
    policies: list[PolicyEstimate]
    traces: list[Trace] = field(default_factory=list, repr=False, compare=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        found = dataclasses.asdict(dataclasses.replace(self, traces=[]))
        del found["traces"]
        found["policies"] = [
            {"return" if key == "mean" else key: x for key, x in row.items()}
            | {"interval": policy.interval and list(policy.interval), "trusted": policy.trusted}
            for row, policy in zip(found["policies"], self.policies, strict=True)
        ]
        return {"format_version": FORMAT_VERSION, **found}

    @classmethod
    def from_summary(cls, summary: dict[str, Any]) -> Self:
        rows = [row | {"mean": row["return"]} for row in summary["policies"]]
        policies = pydantic.TypeAdapter(list[PolicyEstimate]).validate_python(rows)
        shared = (summary[key] for key in ("logs", "episodes", "horizon", "method", "notes"))
        return cls(*shared, policies=policies)  # type: ignore[misc]

    @property
    def best(self) -> PolicyEstimate | None:
        """The highest estimate, whether or not it is trusted."""
        estimated = [policy for policy in self.policies if policy.mean is not None]
        return max(estimated, key=lambda policy: policy.mean or 0.0, default=None)

    def __str__(self) -> str:
        from tf_dt.evaluation.estimates.text import describe

        return describe(self)

    def plot(self) -> bytes:
        """A PNG of the predicted and the logged actions along one episode."""
        from tf_dt.evaluation.estimates.plot import plot_actions

        return plot_actions(self)
