"""Compares a converted policy with the graph that it came from. Converters do have faults."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tf_dt.errors import InputError
from tf_dt.ops.words import FIRST_WORD
from tf_dt.policies.card import PolicyCard
from tf_dt.policies.signatures import act_specs
from tf_dt.specs import ArraySpec, State, from_observation_items, observation_items

Act: TypeAlias = Callable[[State, Any, Any, Any], State]

TOLERANCE = 1e-4
"""For each entry of the state. It is relative to the entry's largest value where that exceeds 1."""

INT8_TOLERANCE = 0.2
"""The typical change of the outputs that only a broken quantisation exceeds."""

ROWS, ATTEMPTS = 2, 3


class Mismatch(InputError):
    """A converted policy does not compute what the live one does."""


class Probe:
    """Random episodes, compared at their start, with a full window, and across a restart."""

    def __init__(self, act_function: Any, card: PolicyCard, state: State) -> None:
        self._specs, self._card, self._start = act_specs(act_function)[1], card, state
        self._random = np.random.default_rng(0)

    def compare_start(self, state: State) -> None:
        for key, expected in self._start.items():
            if _difference(state[key], expected) > TOLERANCE:
                raise Mismatch(f"Its initial `{key}` differs from the live policy's.")

    def compare(self, converted: Act, reference: Act) -> float:
        """The largest difference. Rounding can tip a draw, but not on several inputs in a row."""
        largest = 0.0
        for state, is_first in self._cases(converted):
            for attempt in range(ATTEMPTS):
                given = state | {"seed": np.asarray(state["seed"]) ^ attempt}
                inputs = self._inputs(is_first)
                found, expected = converted(given, *inputs), reference(given, *inputs)
                error, key = max((_difference(found[k], x), k) for k, x in expected.items())
                if error <= TOLERANCE:
                    break
            else:
                raise Mismatch(f"Its `{key}` differs from the live policy's by {error:.2g}.")
            largest = max(largest, error)
        return largest

    def compare_int8(self, quantized: Act, exact: Act) -> float:
        """The median change of the logits or the actions, as a share of their size or range."""
        changes, space = [], self._card.data.action
        for state, is_first in self._cases(exact):
            inputs = self._inputs(is_first)
            found, expected = quantized(state, *inputs), exact(state, *inputs)
            key = "action_logits" if space.choices else space.leaves[0].name("action")
            sizes = np.abs(expected[key]) if space.choices else np.subtract(space.high, space.low)
            size = max(np.mean(sizes), 1e-3)
            changes += list(np.abs(found[key] - expected[key]).reshape(ROWS, -1).mean(1) / size)
        if not (change := float(np.median(changes))) <= INT8_TOLERANCE:
            raise Mismatch(f"With int8 weights, its outputs change by {change:.0%}.")
        return change

    def _cases(self, act: Act) -> Iterator[tuple[State, np.ndarray]]:
        state = self._start
        full = max(2, np.shape(state["window/valid"])[1])
        for step in range(full + 3):
            is_first = np.array([step == 0, step in (0, full + 1)])
            if step < 2 or step >= full:
                yield state, is_first
            state = act(state, *self._inputs(is_first))

    def _inputs(self, is_first: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        parts = {name: self._rows(name, spec) for name, spec in self._specs.items()}
        reward, _ = parts.pop("reward"), parts.pop("is_first")
        return from_observation_items(parts), reward, is_first

    def _rows(self, name: str, spec: Any) -> np.ndarray:
        shape, dtype = (ROWS, *spec.shape[1:]), spec.dtype.name
        if dtype == "uint8":
            return self._random.integers(256, size=shape, dtype=np.uint8)
        part = observation_items(self._card.data.observation).get(name, ArraySpec((), dtype))
        if part.words is not None:
            return self._random.integers(FIRST_WORD + len(part.words), size=shape).astype(dtype)
        if choice := part.categories:
            drawn = self._random.integers(choice.each(choice.counts), size=(ROWS, choice.size))
            return (drawn + choice.each(choice.starts)).reshape(shape).astype(dtype)
        return self._random.normal(size=shape).astype(dtype)


def _difference(found: Any, expected: Any) -> float:
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(found, expected) else np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    errors = np.nan_to_num(np.abs(found[finite] - expected[finite]), nan=np.inf)
    return float(errors.max(initial=0) / np.abs(expected[finite]).max(initial=1))
