"""Observations and actions of any kind as rows of numbers of about unit size."""

import collections
import itertools
import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tf_dt.evaluation.estimates.logs import Logs
from tf_dt.ops.words import words_of
from tf_dt.specs import observation_items

FRAME_SIDE = 12
MOST_FEATURES, MOST_TERMS = 512, 128
FEW_VALUES = 12
"""A feature with no more values than this is also given as a category."""


@dataclass(frozen=True)
class Scale:
    """Standardises columns. A constant one becomes zero."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        deviation = np.where(rows.max(0) > rows.min(0), rows.std(0, dtype=float), 0.0)
        return cls(rows.mean(0, dtype=float), deviation)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        divisor = np.where(self.deviation > 0, self.deviation, np.inf)
        return ((rows - self.mean) / divisor).astype(np.float32)

    def undo(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.deviation + self.mean


def standardised(rows: np.ndarray) -> np.ndarray:
    return Scale.of(rows)(rows)


def state_features(logs: Logs) -> np.ndarray:
    """`[steps, features]`, of each step's observation and task."""
    specs, columns = observation_items(logs.spec.observation), []
    for name, part in observation_items(logs.observation).items():
        spec, rows = specs[name], part.reshape(len(part), -1)
        if spec.is_image:
            upright = (
                np.moveaxis(part, np.add(spec.frames.axes, 1), range(1, part.ndim))
                if spec.frames
                else part
            )
            columns.append(_frames(upright, logs))
        elif spec.words is not None:
            columns.append(_words(rows[:, 0]))
        elif spec.categories:
            columns += [*map(_one_hots, rows.T), *[standardised(rows)] * spec.also_number]
        else:
            columns += _numbers(rows)
    if len(logs.spec.tasks) > 1:
        columns.append(_one_hots(logs.task[logs.episode]))
    features = np.concatenate(columns, axis=1, dtype=np.float32)
    if (width := features.shape[1]) > MOST_FEATURES:
        mixing = np.random.default_rng(0).normal(0, width**-0.5, (width, MOST_FEATURES))
        return features @ mixing.astype(np.float32)
    return features


class ActionFeatures:
    """One-hots for choices, and numbers in units of their deviation in the logs."""

    def __init__(self, logs: Logs) -> None:
        self._spec, self._scale = logs.spec.action, Scale.of(logs.action)

    def __call__(self, action: np.ndarray) -> np.ndarray:
        rows, counts = action.reshape(len(action), -1), np.array(self._spec.column_counts)
        numbers = self._scale(action).reshape(rows.shape)[:, counts == 0]
        choices = [2 * (x[:, None] == np.arange(n)) for x, n in zip(rows.T, counts, strict=True)]
        return np.concatenate([*choices, numbers], axis=1, dtype=np.float32)


def _numbers(rows: np.ndarray) -> list[np.ndarray]:
    is_flag = np.all((rows == 0) | (rows == 1), axis=0)
    # Standardising would make a rare flag enormous.
    columns = [np.where(is_flag, rows, standardised(rows))]
    for column in rows.T[~is_flag]:
        if len(np.unique(column[:1000])) <= FEW_VALUES and len(np.unique(column)) <= FEW_VALUES:
            columns.append(_one_hots(column))
    return columns


def _one_hots(column: np.ndarray) -> np.ndarray:
    """Of the commonest values, if there are too many."""
    values, counts = np.unique(column, return_counts=True)
    return column[:, None] == values[np.sort(np.argsort(-counts)[:MOST_FEATURES])]


def _words(texts: np.ndarray) -> np.ndarray:
    """Marks which of the commonest words, and pairs of neighbouring words, each text has."""
    distinct, which = np.unique(texts, return_inverse=True)
    found = [{*words, *itertools.pairwise(words)} for words in map(words_of, distinct.tolist())]
    counts = collections.Counter(term for terms in found for term in sorted(terms, key=str))
    common = [term for term, _ in counts.most_common(MOST_TERMS)]
    return np.array([[term in terms for term in common] for terms in found], bool)[which]


def _frames(frames: np.ndarray, logs: Logs) -> np.ndarray:
    """Each frame shrunk, and its change since the frame before."""
    size = min(frames.shape[2], FRAME_SIDE), min(frames.shape[1], FRAME_SIDE)
    planes = (np.float32(x).reshape(*x.shape[:2], -1) for x in frames)
    small = np.array([cv2.resize(x, size, interpolation=cv2.INTER_AREA).ravel() for x in planes])
    change = np.where(logs.timestep[:, None] > 0, small - np.roll(small, 1, axis=0), 0)
    both = np.concatenate([small - small.mean(axis=0), change], axis=1)
    both = both[:, both.any(axis=0)] if both.any() else both[:, :1]
    return both / (both.std() * math.sqrt(both.shape[1] / 32) or 1.0)
