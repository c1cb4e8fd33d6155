"""Calls a converted policy as `Policy` calls a graph function, with NumPy arrays."""

import os
import threading
from collections.abc import Mapping
from typing import Any, ClassVar

import joblib
import numpy as np

from tf_dt.errors import InputError
from tf_dt.policies.lookups import Lookups, as_numbers
from tf_dt.policies.signatures import Names
from tf_dt.specs import ArraySpec, State, observation_items

_BYTES_A_THREAD = 2**20
_STEPS_A_THREAD = 16
"""Weights are read from memory once for a batch, so a thread multiplies them this many times."""


class Array(np.ndarray):
    """An entry of the state. It has `numpy()` as a tensor does, so callers suit any runtime."""

    def numpy(self) -> np.ndarray:
        return np.asarray(self)


class Runner:
    """A subclass loads one format's files, and gives `open`, `start` and `step`.

    Attributes:
        specs: One row of each input of `act`, by its name in the files.
        lookups: Those that it makes for the files' graphs.
    """

    runtime: ClassVar[str]
    files: ClassVar[tuple[str, ...]]
    specs: dict[str, ArraySpec]

    def __init__(self, files: Mapping[str, bytes], names: Names) -> None:
        self.names, self._files = names, files
        self.lookups: Lookups = {}
        allowed = os.environ.get("OMP_NUM_THREADS", "")
        self._cores = int(allowed) if allowed.isdigit() and int(allowed) else joblib.cpu_count()
        self._bytes, self._lock = sum(map(len, files.values())), threading.Lock()
        self.threads = self._threads_for(1)
        self.open(files)

    def open(self, files: Mapping[str, bytes]) -> None:
        """Loads them for `threads` threads, and sets `specs`."""
        raise NotImplementedError

    def start(self, batch_size: np.ndarray, seed: np.ndarray) -> Mapping[str, np.ndarray]:
        """The initial state, by its names in the files."""
        raise NotImplementedError

    def step(self, inputs: dict[str, np.ndarray], batch_size: int) -> list[np.ndarray]:
        """The next state, in the order of `names.state`."""
        raise NotImplementedError

    def initial_state(self, batch_size: int, seed: int) -> State:
        with self._lock:
            state = self.start(np.array(batch_size, np.int32), np.array(seed, np.int32))
        return self._state([state[name] for name in self.names.state.values()])

    def __call__(self, state: State, observation: Any, reward: Any, is_first: Any) -> State:
        if state.keys() != self.names.state.keys():
            odd = ", ".join(sorted(state.keys() ^ self.names.state.keys()))
            raise InputError(f"The state must keep its entries, but differs in {odd}.")
        others = observation_items(observation) | {"reward": reward, "is_first": is_first}
        batch, inputs = np.shape(state["seed"])[:1], {}
        for given, names in ((state, self.names.state), (others, self.names.inputs)):
            for key, name in names.items():
                spec, array = self.specs[name], np.asarray(given[key])
                if key in self.lookups:
                    array = as_numbers(key, self.lookups[key], array)
                if array.dtype != spec.dtype or array.shape != batch + spec.shape:
                    array = _fitted(array, ArraySpec(batch + spec.shape, spec.dtype), name)
                inputs[name] = array
        steps = np.size(state["window/valid" if "window/valid" in state else "seed"])
        with self._lock:
            if (threads := self._threads_for(steps)) > self.threads:
                self.threads = threads
                self.open(self._files)
            return self._state(self.step(inputs, batch[0]))

    def _threads_for(self, steps: int) -> int:
        """Handing a small product to another thread takes longer than the product."""
        work = self._bytes * max(1, steps // _STEPS_A_THREAD)
        return min(self._cores, 1 + work // _BYTES_A_THREAD)

    def _state(self, outputs: list[np.ndarray]) -> State:
        state = {key: x.view(Array) for key, x in zip(self.names.state, outputs, strict=True)}
        for key in self.lookups.keys() & state.keys():
            state[key] = np.array(self.lookups[key]["labels"])[state[key]].view(Array)
        return state


def _fitted(array: np.ndarray, spec: ArraySpec, name: str) -> np.ndarray:
    """Any numbers become floats, but nothing becomes an integer that it is not."""
    if array.dtype.kind in "biuf" and array.shape == spec.shape:
        cast = array.astype(spec.dtype)
        if cast.dtype.kind == "f" or np.array_equal(cast, array):
            return cast
    raise InputError(
        f"Expected `{name}` to be {spec.dtype} of shape {spec.shape}, "
        f"got {array.dtype} of shape {array.shape}."
    )
