"""Plain descriptions of observations, actions, tasks and windows. All can be stored as JSON."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tf_dt.spaces import ActionSpec as ActionSpec
from tf_dt.spaces import Part

Tensor: TypeAlias = Any
"""A NumPy array, or a tensor of the Keras backend."""

State: TypeAlias = dict[str, Any]
"""What an actor carries from step to step: a flat dict with a row for each environment."""

Window: TypeAlias = dict[str, Any]
"""The one batch format, in training and in rollouts. Every field is `[batch, time, ...]`.

    observation   an array, or a dict of arrays; frames stay uint8
    action        int32 if discrete, else float32 `[batch, time, size]`; see `ops.actions`
    reward        what followed the action, in the units of training
    discount      0 on a step that terminated its episode, else 1
    return_to_go  the sum of this step's reward and all later ones in the episode
    timestep      the step's index in its episode
    task          the place of the episode's task in `DataSpec.task_names`
    valid         false on padding, where every other field is zero

In a window's future, an episode may have a closing row: its final observation, without an action.
A data set or a model may add fields; `window_fields` lists them all.
"""


ACTION_MASK = "action_mask"
"""The part of an observation that has a 1 for each legal action, and a 0 for each other."""

SMALLEST_FRAME_SIDE = 32
"""Smaller matrices are boards and grids, not pictures."""


@dataclass(frozen=True)
class StoredFrames:
    """Frames that data and environments hold otherwise than as uint8 `[height, width, channels]`.

    Attributes:
        axes: Their axes with the height and the width first. The others become channels.
        low, high: The values that become 0 and 255.
    """

    shape: tuple[int, ...]
    dtype: str
    axes: tuple[int, ...]
    low: float = 0.0
    high: float = 255.0


@dataclass(frozen=True)
class ArraySpec:
    """The shape and type of one array in a window, without batch or time axes.

    Attributes:
        categories: Each entry is one of these choices: its own value, or the index of its label.
        also_number: The categories were guessed, so a model reads each value as a quantity too.
        words: It is a text, as the numbers of its words: 0 for none, 1 for one that is not among
            these, and from 2 for these.
        frames: How its frames are stored.
    """

    shape: tuple[int, ...]
    dtype: str
    categories: Part | None = field(default=None, repr=False)
    also_number: bool = field(default=False, repr=False)
    words: tuple[str, ...] | None = field(default=None, repr=False)
    frames: StoredFrames | None = field(default=None, repr=False)

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: Any) -> "ArraySpec":
        """The spec of a stored array: uint8 frames, strings, or float32 numbers."""
        stacked = len(shape) == 4 and sum(side >= SMALLEST_FRAME_SIDE for side in shape) >= 2
        image = str(dtype) == "uint8" and (len(shape) == 3 or stacked)
        text = np.dtype(dtype).kind == "U"
        return cls(tuple(map(int, shape)), "uint8" if image else "string" if text else "float32")

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8"

    @property
    def is_numbers(self) -> bool:
        return not (self.is_image or self.categories) and self.words is None

    @property
    def given(self) -> "ArraySpec":
        """What a policy is given for it."""
        if self.frames:
            return ArraySpec(self.frames.shape, self.frames.dtype)
        if self.words is not None:
            return ArraySpec((), "string")
        labelled = self.categories and self.categories.has_text_labels
        return ArraySpec(self.shape, "string" if labelled else self.dtype)

    def __str__(self) -> str:
        if self.words is not None:
            return f"text of {len(self.words):,} different words"
        if self.categories:
            return f"categories {self.categories}"
        return f"{self.dtype}{list(self.shape)}" + (f" from {self.given}" if self.frames else "")


ObservationSpec: TypeAlias = ArraySpec | dict[str, ArraySpec]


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
        environment_options: How `environment` was set up, as JSON of plain values.
        reference_scores: The returns of random and of expert play, if the data gives them.
        unrewarded: The data has no rewards, as demonstrations often do not, and so all are 0.
        columns: The roles of a table's columns, as pairs of a role and its names.
        row: The columns that make each part of the observation, as pairs of the part's name in
            `observation_items` and theirs. A part that is called as its one column is not listed.
        spaces: The parts of the observation whose kind is declared.
    """

    name: str
    environment: str | None = None
    action: ActionSpec | None = None
    legal_actions: tuple[int, ...] = ()
    clipped_rewards: bool = False
    delayed_rewards: bool = False
    jpeg: bool = False
    environment_options: str | None = None
    reference_scores: tuple[float, float] | None = None
    unrewarded: bool = False
    columns: tuple[tuple[str, tuple[str, ...]], ...] = ()
    row: tuple[tuple[str, tuple[str, ...]], ...] = ()
    spaces: tuple[Part, ...] = ()


@dataclass(frozen=True)
class DataSpec:
    """What a model reads and writes, and the tasks that it learns from.

    Attributes:
        logged_actions: By task, the discrete actions that its episodes hold. Nothing is known of
            the others, so no policy takes them. A task that is not listed holds all.
        offsets: For each part of the observation whose variation float32 would round away, what
            is subtracted from each feature first. The keys are those of `observation_items`.
        extras: Further arrays with a row for each step, which become fields of the windows.
        masked: The observation has an `ACTION_MASK`, which losses and policies obey.
        scored_in: The ids of the environments to evaluate in, if not those of the tasks.
    """

    observation: ObservationSpec
    action: ActionSpec
    tasks: tuple[Task, ...] = ()
    logged_actions: dict[str, tuple[int, ...]] = field(default_factory=dict)
    offsets: dict[str, tuple[float, ...]] = field(default_factory=dict)
    extras: dict[str, ArraySpec] = field(default_factory=dict)
    masked: bool = False
    scored_in: tuple[str, ...] = ()

    @property
    def has_environment(self) -> bool:
        return bool(self.scored_in) or any(task.environment for task in self.tasks)

    @property
    def task_names(self) -> list[str]:
        return list(dict.fromkeys(task.name for task in self.tasks))

    @property
    def vector_columns(self) -> tuple[str, ...]:
        """A table's observed columns in the user's order, if each holds one number a step."""
        names = next((dict(x.columns).get("observation", ()) for x in self.tasks if x.columns), ())
        parts = self.observation if isinstance(self.observation, Mapping) else {}
        are_numbers = all(part.given == ArraySpec((), "float32") for part in parts.values())
        return names if are_numbers and {*names} == {*parts} else ()

    def playable_by_task(self) -> np.ndarray:
        """`[tasks + 1, actions]`: what each task accepts and has logged, and then what any has."""
        every, names = range(sum(self.action.choices)), self.task_names
        rows = np.zeros((len(names) + 1, len(every)), bool)
        for task in self.tasks:
            legal, logged = task.legal_actions or every, self.logged_actions.get(task.name, every)
            rows[names.index(task.name)] |= np.isin(every, legal) & np.isin(every, logged)
        rows[-1] = rows.any(axis=0) if names else True
        return rows

    def playable(self) -> np.ndarray:
        """For each discrete action, whether it is playable in any of the tasks."""
        return self.playable_by_task()[-1]

    def decode_observation(self, observation: Any) -> Any:
        """An episode's observations as a policy takes them: with labels, not their indices."""

        def decoded(spec: ArraySpec, rows: Any) -> Any:
            part = spec.categories
            return part.decode(np.asarray(rows)) if part and part.labels else rows

        return map_observation(decoded, self.observation, observation)


@dataclass(frozen=True)
class ReturnRange:
    """The lowest and highest return in a task's data, and the one that a policy asks for."""

    low: float
    high: float
    target: float


@dataclass(frozen=True)
class ComputedField:
    """A field that the pipeline works out once for each episode, and adds to its windows.

    Attributes:
        compute: TensorFlow operations from one whole episode's `[steps, ...]` fields, without
            its observations, to this field's `[steps, *shape]`. It also gets `episode`, a number
            that differs between the episodes of a data set.
    """

    name: str
    compute: Callable[[Window], Tensor]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"


@dataclass(frozen=True)
class WindowSpec:
    """The windows that a model trains on: `history + steps + future` steps of one episode.

    Attributes:
        steps: The steps that the model makes predictions for; the papers' context length.
        history: Steps before those, which only supply frames to stack.
        clip_rewards: Clip rewards to [-1, 1] before summing them into returns.
        future: Steps after those, which only supply the targets of temporal-difference learning.
        return_discount: Discounts the later rewards in `return_to_go`.
        fields: Those that the model adds.
        data: The model's own, whose `task_names` and `offsets` then hold for any episodes. A task
            that it lacks is numbered after its last. By default the episodes' own spec holds.
        whole_episodes: An episode that fits in `steps` always comes whole, from the first of them.
            A closing row follows an episode's last step wherever in the window that is.
    """

    steps: int
    history: int = 0
    clip_rewards: bool = False
    future: int = 0
    return_discount: float = 1.0
    fields: tuple[ComputedField, ...] = ()
    data: DataSpec | None = field(default=None, compare=False, repr=False)
    whole_episodes: bool = False

    @property
    def length(self) -> int:
        return self.history + self.steps + self.future


def standard_fields(data: DataSpec) -> dict[str, Any]:
    """The spec of each field that every window has, in training and in rollouts."""
    return {
        "observation": data.observation,
        "action": ArraySpec(data.action.shape, data.action.dtype),
        **dict.fromkeys(["reward", "discount", "return_to_go"], ArraySpec((), "float32")),
        **dict.fromkeys(["timestep", "task"], ArraySpec((), "int32")),
        "valid": ArraySpec((), "bool"),
    }


def window_fields(data: DataSpec, spec: WindowSpec) -> dict[str, Any]:
    """The standard fields, and those that the data set and the model add."""
    computed = {added.name: ArraySpec(added.shape, added.dtype) for added in spec.fields}
    return standard_fields(data) | data.extras | computed


def blank_fields(fields: Mapping[str, Any], batch: Any, time: int, zeros: Any = np.zeros) -> Window:
    """A window of these `fields` that is all padding, made by `zeros(shape, dtype)`."""
    return {
        name: map_observation(lambda x: zeros((batch, time, *x.shape), x.dtype), spec)
        for name, spec in fields.items()
    }


def blank_window(data: DataSpec, batch: Any, time: int, zeros: Any = np.zeros) -> Window:
    return blank_fields(standard_fields(data), batch, time, zeros)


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


def from_observation_items(parts: Mapping[str, Any]) -> Any:
    """Undoes `observation_items`."""
    if "observation" in parts:
        return parts["observation"]
    return {name.removeprefix("observation/"): part for name, part in parts.items()}


def instruction_embedding(spec: ObservationSpec) -> str | None:
    """The name of the part that is the data's own embedding of a text in the observation."""
    parts = observation_items(spec)
    if all(part.words is None for part in parts.values()):
        return None
    named = r"(/|(language|instruction|text|mission|task|prompt)\w*)embedding$"
    return next((k for k, x in parts.items() if re.search(named, k) and len(x.shape) == 1), None)


def describe_observation(spec: ObservationSpec) -> str:
    if isinstance(spec, Mapping):
        return "{" + ", ".join(f"{key}: {spec[key]}" for key in sorted(spec)) + "}"
    return str(spec)
