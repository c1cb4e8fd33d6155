"""Recognises D4RL's locomotion tasks, whose files name them only in the file name."""

import re
from typing import Any

from tf_dt.data.source import UNNAMED
from tf_dt.specs import ActionSpec, Task

TIME_LIMIT = 1000

# Observation and action sizes in Gymnasium's v5. D4RL's own Ant has 111 and so does not fit.
_SIZES = {"Hopper": (11, 3), "HalfCheetah": (17, 6), "Walker2d": (17, 6), "Ant": (105, 8)}


def task_of_file(name: str, observations: Any, actions: Any) -> Task:
    """The task that `name` mentions, if the arrays fit it."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    shapes = [getattr(array, "shape", ())[1:] for array in (observations, actions)]
    for robot, (observation_size, size) in _SIZES.items():
        if robot.lower() in words and shapes == [(observation_size,), (size,)]:
            action = ActionSpec(size, discrete=False, low=(-1.0,) * size, high=(1.0,) * size)
            return Task(robot, environment=f"{robot}-v5", action=action)
    return UNNAMED


def task_for(name: str, observations: Any, actions: Any) -> Task:
    """The same for a data set's own `name`, which otherwise is that of its task."""
    task = task_of_file(name, observations, actions)
    return task if task.name else Task(name)
