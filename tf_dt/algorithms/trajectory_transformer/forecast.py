"""The Trajectory Transformer as a model of the dynamics (Janner et al. 2021, 4.1)."""

import math
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import scipy

from tf_dt.algorithms.trajectory_transformer.model import TrajectoryModel
from tf_dt.errors import InputError
from tf_dt.runtime import storage
from tf_dt.specs import Window, from_observation_items, observation_items

MOST_PLOTTED = 24


@dataclass(frozen=True)
class Forecast:
    """States as `[steps, features]`, from the episode's step `start`, which is given, on."""

    predicted: np.ndarray
    true: np.ndarray
    start: int

    def plot(self, path: str | PathLike[str]) -> None:
        """Saves a picture of predicted against true states, for the first 24 features."""
        from matplotlib.figure import Figure

        count, steps = min(self.true.shape[1], MOST_PLOTTED), self.start + np.arange(len(self.true))
        figure = Figure((11, 0.4 + 1.8 * math.ceil(count / 4)), layout="constrained")
        for feature in range(count):
            axes = figure.add_subplot(math.ceil(count / 4), 4, feature + 1)
            axes.plot(steps, self.true[:, feature], color="0.4", label="True")
            axes.plot(steps, self.predicted[:, feature], color="tab:red", label="Predicted")
            axes.set_title(f"Feature {feature}", fontsize=9)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
        figure.supxlabel("Step", fontsize=10)
        with storage.new_file(storage.location(path)) as scratch:
            figure.savefig(scratch, dpi=90)


def predict_trajectory(
    model: TrajectoryModel, episode: Any, start: int = 0, steps: int = 50
) -> Forecast:
    """Predicts the states after step `start` of a logged episode, from its actions alone.

    Each number is the median of the model's distribution, and is fed back as its next input.
    """
    if not isinstance(model, TrajectoryModel) or model.config.context < 2:
        raise InputError("Only a Trajectory Transformer with a context above 1 predicts states.")
    true = model.states_of(episode)
    if not (start >= 0 and steps >= 1 and start + steps < len(true)):
        raise InputError(
            f"The episode has states 0 to {len(true) - 1}, so {steps} steps cannot follow {start}."
        )
    columns, centres = model.columns, model.quantiles.centres.numpy()
    rows = np.zeros((start + steps + 1, model.step_size), np.float32)
    rows[: start + 1, columns["state"]] = true[: start + 1]
    rows[:-1, columns["action"]] = episode.action[: len(rows) - 1].reshape(len(rows) - 1, -1)
    reward = episode.reward.clip(-1, 1) if model.clips_rewards else episode.reward
    rows[:start, columns["reward"].start] = reward[:start]

    def fill(step: int, column: int) -> None:
        logits = model.predict_on_batch(_window(model, rows[: step + 1]))["token_logits"]
        shares = scipy.special.softmax(logits[0, -1, column]).cumsum()
        rows[step, column] = centres[column, np.searchsorted(shares, 0.5)]

    for step in range(start, start + steps):
        fill(step, columns["reward"].start)
        for column in columns["state"]:
            fill(step + 1, column)
    offsets = np.hstack([x[0].ravel() for x in observation_items(episode.observation).values()])
    offsets = offsets - true[0]
    predicted = rows[start:, columns["state"]]
    return Forecast(predicted + offsets, true[start : len(rows)] + offsets, start)


def _window(model: TrajectoryModel, rows: np.ndarray) -> Window:
    """The last rows, padded at the front to the model's context."""
    context, columns, spec = model.config.context, model.columns, model.data
    padded = np.pad(rows[-context:], [(max(0, context - len(rows)), 0), (0, 0)])[None]
    parts, first = {}, 0
    for name, part in observation_items(spec.observation).items():
        last = first + math.prod(part.shape)
        parts[name], first = padded[..., first:last].reshape(1, context, *part.shape), last
    action = padded[..., columns["action"]].reshape(1, context, *spec.action.shape)
    return {
        "observation": from_observation_items(parts),
        "action": action.astype(spec.action.dtype),
        "reward": padded[..., columns["reward"].start],
        "return_to_go": np.zeros((1, context), np.float32),
        "discount": np.ones((1, context), np.float32),
        "valid": np.arange(context)[None] >= context - len(rows),
    }
