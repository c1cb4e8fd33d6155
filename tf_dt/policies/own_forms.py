"""Between what a caller of `Policy.act` gives and gets, and the flat tensors of its graph."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical, flatten
from tf_dt.ops.words import words_of
from tf_dt.spaces import as_text, listed, nest
from tf_dt.specs import (
    ArraySpec,
    DataSpec,
    State,
    from_observation_items,
    instruction_embedding,
    observation_items,
)

EMBEDDING = "instruction_embedding"
"""The state's entry for the data's own embedding of this step's instruction. It may stay zero."""


class OwnForms:
    """Checks observations, and nests and flattens actions, for a policy of this `data`."""

    def __init__(self, data: DataSpec) -> None:
        self._action, self._is_dict = data.action, isinstance(data.observation, Mapping)
        self._parts = observation_items(data.observation)
        self._embedding = instruction_embedding(data.observation)
        self._parts.pop(self._embedding, None)  # type: ignore[arg-type]
        self._vector = data.vector_columns
        self._row = {name: columns for task in data.tasks for name, columns in task.row}
        self._check_text = functools.lru_cache(maxsize=4096)(self._check_text)  # type: ignore[method-assign]

    def inward(self, state: State, observation: Any) -> tuple[State, Any]:
        given = self._named(observation)
        if missing := [name for name in self._parts if name not in given]:
            names = ", ".join(name.removeprefix("observation/") for name in missing)
            raise InputError(
                f"The observation lacks {names}."
                if self._is_dict
                else "The observation should be one array, "
                + (f"or have {listed(self._row[names])}." if self._row else "not a dict.")
            )
        parts = {name: self._checked(name, x, given[name]) for name, x in self._parts.items()}
        state = dict(state)
        if self._embedding in given:
            state[EMBEDDING] = finite(EMBEDDING, given[self._embedding])
        if self._action.parts:
            rows = self._action.encode(state.pop("action")).reshape(len(state["seed"]), -1)
            for part, where in self._action.columns():
                state[part.name("action")] = part.decode(rows[:, where])
        return state, from_observation_items(parts)

    def outward(self, state: State) -> State:
        state, leaves = dict(state), {}
        for part in self._action.parts:
            values = np.asarray(state.pop(part.name("action")))
            leaves[part.path] = as_text(values) if part.has_text_labels else values
        return state | {"action": nest(leaves)} if leaves else state

    def _named(self, observation: Any) -> dict[str, Any]:
        """The parts by name. Those of a table may come as its columns, also in a DataFrame."""
        if hasattr(observation, "columns"):
            observation = {name: np.asarray(observation[name]) for name in observation.columns}
        elif self._vector and getattr(observation, "shape", ())[1:] == (len(self._vector),):
            observation = dict(zip(self._vector, np.transpose(observation), strict=True))
        observation = flatten(observation) if self._is_dict or self._row else observation
        given = observation_items(observation)
        for name, columns in self._row.items() if isinstance(observation, Mapping) else ():
            if name in self._parts and all(column in observation for column in columns):
                arrays = [observation[column] for column in columns]
                given[name] = np.stack(arrays, axis=1) if len(arrays) > 1 else arrays[0]
        return given

    def _checked(self, name: str, spec: ArraySpec, values: Any) -> Any:
        array, given = np.asarray(values), spec.given
        if (array.dtype.kind in "USO") != (given.dtype == "string"):
            kind = "text" if given.dtype == "string" else "numbers"
            raise InputError(f"{name} should be {kind} ({spec}), got {array.ravel()[:3].tolist()}.")
        if array.shape[1:] != given.shape:
            if array.shape[1:] in ((), (1,)) and given.shape in ((), (1,)):
                values = array = array.reshape(-1, *given.shape)
            elif given.is_image and array.dtype == np.uint8:
                values = canonical(array)
        if given.dtype == "string":
            values = array = as_text(array)
        if spec.categories and spec.categories.labels:
            spec.categories.encode(array, name)
        elif spec.words is not None:
            for text in array.ravel().tolist():
                self._check_text(name, text)
        return finite(name, values)

    def _check_text(self, name: str, text: str) -> None:
        spec, words = self._parts[name], words_of(text)
        unread = sorted(set(words).difference(spec.words)) + words[spec.shape[0] :]
        if unread:
            warnings.warn(
                f"The policy passes over {listed(unread)} in {text!r}. It reads the first "
                f"{spec.shape[0]} words, and of those the ones that its data had.",
                stacklevel=2,
            )


def finite(name: str, values: Any) -> Any:
    if (array := np.asarray(values)).dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"The policy was given a NaN or an infinity as its {name}.")
    return values
