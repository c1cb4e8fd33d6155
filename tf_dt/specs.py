"""Plain descriptions of observations, actions, tasks and windows. All can be stored as JSON."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any
"""A NumPy array, or a tensor of the Keras backend."""

Window: TypeAlias = dict[str, Any]
"""The one batch format, in training and in play. Every field is `[batch, time, ...]`.

    observation   an array, or a dict of arrays; frames stay uint8
    action        int32 if discrete, else float32 `[batch, time, size]`
    reward        what followed the action, in the units of training
    discount      0 on the step that ended its episode for good, else 1
    return_to_go  the sum of this step's reward and all later ones in the episode
    timestep      the step's index in its episode
    valid         false on padding, where every other field is zero

In a window's future, an episode may have a closing row: its final observation, without an action.
"""


@dataclass(frozen=True)
class ArraySpec:
    """The shape and type of one observation array, without batch or time axes."""

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: Any) -> "ArraySpec":
        """The spec under which a model sees such an array: a uint8 image, or float32 numbers."""
        image = str(dtype) == "uint8" and len(shape) == 3
        return cls(tuple(map(int, shape)), "uint8" if image else "float32")

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8"

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


ObservationSpec: TypeAlias = ArraySpec | dict[str, ArraySpec]


@dataclass(frozen=True)
class ActionSpec:
    """`size` choices if discrete; otherwise `size` numbers, each between its `low` and `high`."""

    size: int
    discrete: bool
    names: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.discrete else (self.size,)

    @property
    def dtype(self) -> str:
        return "int32" if self.discrete else "float32"

    def __str__(self) -> str:
        return f"{self.size} {'discrete' if self.discrete else 'continuous'} actions"


@dataclass(frozen=True)
class Task:
    """The game or environment that an episode came from, and how it was recorded.

    Attributes:
        name: Groups episodes for statistics, selection and scores.
        environment: The Atari game or Gymnasium id to evaluate on, if the data names one.
        action: The action space, if the data declares it. Otherwise it is inferred.
        legal_actions: The discrete actions that this task accepts. Empty means all.
        clipped_rewards: Rewards were clipped to [-1, 1] before they were stored.
        delayed_rewards: Each episode's rewards were moved to its last step.
        jpeg: Frames were stored as JPEG.
    """

    name: str
    environment: str | None = None
    action: ActionSpec | None = None
    legal_actions: tuple[int, ...] = ()
    clipped_rewards: bool = False
    delayed_rewards: bool = False
    jpeg: bool = False


@dataclass(frozen=True)
class DataSpec:
    """What a model reads and writes, and the tasks that it learns from."""

    observation: ObservationSpec
    action: ActionSpec
    tasks: tuple[Task, ...] = ()

    def playable(self) -> np.ndarray:
        """For each discrete action, whether any of the tasks accepts it."""
        every = range(self.action.size)
        legal = [task.legal_actions or every for task in self.tasks]
        return np.isin(every, np.concatenate(legal or [every]))


@dataclass(frozen=True)
class ReturnRange:
    """The lowest and highest return in a task's data, and the one that a policy asks for."""

    low: float
    high: float
    target: float


@dataclass(frozen=True)
class WindowSpec:
    """The windows that a model trains on: `history + steps + future` steps of one episode.

    Attributes:
        steps: The steps that the model makes predictions for; the papers' context length.
        history: Steps before those, which only supply frames to stack.
        clip_rewards: Clip rewards to [-1, 1] before summing them into returns.
        future: Steps after those, which only supply the targets of temporal-difference learning.
    """

    steps: int
    history: int = 0
    clip_rewards: bool = False
    future: int = 0

    @property
    def length(self) -> int:
        return self.history + self.steps + self.future


def blank_window(data: DataSpec, batch: Any, time: int, zeros: Any = np.zeros) -> Window:
    """A window that is all padding, made by `zeros(shape, dtype)`."""

    def field(dtype: str, shape: tuple[int, ...] = ()) -> Tensor:
        return zeros((batch, time, *shape), dtype)

    return {
        "observation": map_observation(lambda x: field(x.dtype, x.shape), data.observation),
        "action": field(data.action.dtype, data.action.shape),
        "reward": field("float32"),
        "discount": field("float32"),
        "return_to_go": field("float32"),
        "timestep": field("int32"),
        "valid": field("bool"),
    }


def map_observation(function: Callable[..., Any], observation: Any, *others: Any) -> Any:
    """Applies `function` to an array or spec, or key by key to a dict of them."""
    if isinstance(observation, Mapping):
        return {
            key: function(value, *(other[key] for other in others))
            for key, value in observation.items()
        }
    return function(observation, *others)


def observation_items(observation: Any) -> dict[str, Any]:
    """An observation's parts by name, in a fixed order: `observation`, or `observation/<key>`."""
    if isinstance(observation, Mapping):
        return {f"observation/{key}": observation[key] for key in sorted(observation)}
    return {"observation": observation}


def describe_observation(spec: ObservationSpec) -> str:
    if isinstance(spec, Mapping):
        return "{" + ", ".join(f"{key}: {spec[key]}" for key in sorted(spec)) + "}"
    return str(spec)
