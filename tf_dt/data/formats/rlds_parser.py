"""From records to the columns of episodes, in TensorFlow operations.

The graph that streams windows and the pass that indexes a data set both read through a `Parser`.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tf_dt.data import limits
from tf_dt.data.formats import assembly
from tf_dt.data.formats.tfds_features import Feature, Features
from tf_dt.data.source import Episode, Records
from tf_dt.errors import InputError, unknown
from tf_dt.ops.canonical import canonical
from tf_dt.spaces import as_text
from tf_dt.specs import ActionSpec, Task

Columns = dict[str, Any]
"""`[rows, ...]` by name: `observation` or `observation/<key>`, `action`, `reward`,
`extras/<name>` and the flags."""

TASK, HAS_FINAL_OBSERVATION = "tf_dt_task", "has_final_observation"
"""The episode fields that we write, and that RLDS has no place for."""

_EPISODE_FIELDS = ("invalid", TASK, HAS_FINAL_OBSERVATION)
_FLAGS = ("is_last", "is_terminal")
_IMPLIED = ("is_first",)


@dataclass(frozen=True)
class Batch:
    """Consecutive records of a file, in NumPy.

    Attributes:
        steps: The rows of all of them, end to end.
        episode: The fields that have one value a record.
        edges: The row at which each record starts, and then the number of rows.
        first: The first record's place in its file.
    """

    steps: Columns
    episode: Columns
    edges: np.ndarray
    first: int

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def rows(self) -> np.ndarray:
        return self.edges[1:] - self.edges[:-1]

    def last(self, name: str) -> np.ndarray:
        """Each record's last value of a column or field, or False where it has none."""
        if name in self.episode:
            return self.episode[name]
        return _last(self.steps.get(name, np.zeros(0, bool)), self.edges)

    def part(self, start: int, stop: int) -> "Batch":
        edges = self.edges[start : stop + 1]
        return Batch(
            {name: column[edges[0] : edges[-1]] for name, column in self.steps.items()},
            {name: column[start:stop] for name, column in self.episode.items()},
            edges - edges[0],
            self.first + start,
        )


@dataclass(frozen=True)
class Parser:
    """Which features of a data set are read, and into which columns.

    Attributes:
        steps: Each column of the steps with its feature. `action/<key>` are the action's parts.
        episode: The same for what is stored once an episode.
        unused: The names of all other features.
    """

    steps: tuple[tuple[str, Feature], ...]
    episode: tuple[tuple[str, Feature], ...]
    unused: tuple[str, ...]

    @classmethod
    def of(
        cls,
        step: Features,
        episode: Features,
        observation_keys: Sequence[str] | None,
        extras: Sequence[str],
    ) -> "Parser":
        roots = dict.fromkeys(name.partition("/")[0] for name in step)
        assembly.require(roots, "observation", "action", "reward")
        readable = {name: feature for name, feature in step.items() if feature}
        numeric = {name: x for name, x in readable.items() if x.dtype != "string"}
        actions = _under("action", numeric)
        if not actions or "reward" not in numeric:
            raise InputError(f"the {'rewards' if actions else 'actions'} are not plain numbers.")
        seen = _observation([x for x in readable if x not in extras or "/" in x], observation_keys)
        steps = {name: readable[source] for name, source in seen.items()}
        steps |= {name: numeric[name] for name in [*actions, "reward", *_FLAGS] if name in numeric}
        for name in extras:
            if name not in numeric or numeric[name].is_frame:
                raise unknown("field", name, [k for k, f in numeric.items() if not f.is_frame])
            steps[f"extras/{name}"] = numeric[name]
        for feature in steps.values():
            limits.STEP_VALUES.check(math.prod(max(size, 1) for size in feature.shape))
        kept = {name: field for name in _EPISODE_FIELDS if (field := episode.get(name))}
        used = {*steps, *seen.values(), *extras, *_IMPLIED, *(["discount"] if TASK in kept else [])}
        unused = [name for name in step if name not in used]
        unused += [name for name in episode if name not in kept]
        return cls(tuple(steps.items()), tuple(kept.items()), tuple(sorted(unused)))

    def records(self, path: str, compression: str, actions: tuple[int, ...] = ()) -> Records:
        """The file for a tf.data graph. Stored actions index `actions`, if any are given."""
        layout = hashlib.sha256(repr((self.steps, actions)).encode()).hexdigest()[:16]
        return Records(path, compression, functools.partial(self._parse_one, actions), layout)

    @functools.cached_property
    def action(self) -> ActionSpec | None:
        """The parts of an action that is a dict, or several integers."""
        return self._blank_episode().task.action

    def rewards_and_flags(self) -> "Parser":
        """A parser that decodes nothing else."""
        wanted = tuple(step for step in self.steps if step[0] in ("reward", *_FLAGS))
        return Parser(wanted, self.episode, ())

    def read(self, records: tf.Tensor, first: int) -> Batch:
        columns, edges = tf.nest.map_structure(lambda x: x.numpy(), _traced(self)(records))
        return self.batch(columns, edges, first)

    def batch(self, columns: Columns, edges: Mapping[str, np.ndarray], first: int) -> Batch:
        """From assembled columns, and the rows at which each feature's records start."""
        for name, _ in self.steps:
            for at in np.flatnonzero(edges[name] != edges["reward"])[:1]:
                rows = {key: int(np.diff(edges[key])[at - 1]) for key in (name, "reward")}
                raise assembly.unequal_lengths(rows)
        for name, feature in self.steps:
            if feature.dtype == "string":
                columns[name] = as_text(columns[name])
        episode = {name: _last(columns.pop(name), edges[name]) for name, _ in self.episode}
        return Batch(columns, episode, edges["reward"], first)

    def assemble(self, decoded: Mapping[str, tf.Tensor]) -> Columns:
        """The columns in the forms that `Episode` has, from the rows of each feature by its key."""
        features = dict(self.steps + self.episode)
        columns = {name: decoded[feature.key] for name, feature in features.items()}
        # The NumPy readers' own rules give each shape and type, when applied to a row of zeros.
        blank, form = self._blank_rows(), self._blank_episode()
        parts = {name: blank[name] for name in _under("action", blank)}
        if joined := [
            tf.reshape(tf.cast(columns.pop(name), form.action.dtype), [-1, part.size])
            for name, part in parts.items()
        ]:
            columns["action"] = tf.reshape(tf.concat(joined, 1), [-1, *form.action.shape[1:]])
        columns["reward"] = tf.reshape(tf.cast(columns["reward"], form.reward.dtype), [-1])
        for name in _under("observation", blank):
            columns[name] = _in_form_of(canonical(blank[name]), columns[name])
        for name in columns.keys() & {*_FLAGS, "invalid"}:
            columns[name] = tf.reshape(tf.cast(columns[name], tf.bool), [-1])
        return columns

    def _blank_rows(self) -> Columns:
        numbers = [(name, x) for name, x in self.steps if not x.is_frame and x.dtype != "string"]
        return {name: np.zeros((1, *feature.shape), feature.dtype) for name, feature in numbers}

    def _blank_episode(self) -> Episode:
        blank, zero = self._blank_rows(), np.zeros(1)
        action = nested("action", blank) if _under("action", blank) else zero
        return assembly.make_episode(zero, action, blank["reward"], False, Task(""))

    def _parse(self, records: tf.Tensor) -> tuple[Columns, dict[str, tf.Tensor]]:
        """The rows of all `records` end to end, and the row at which each record starts."""
        named = dict(self.steps + self.episode)
        spec = {f.key: tf.io.RaggedFeature(f.stored_dtype, validate=False) for f in named.values()}
        stored = tf.io.parse_example(records, spec)
        decoded = {f.key: f.decode(stored[f.key].values) for f in named.values()}
        ends = {name: stored[f.key].row_splits // f.values_per_row for name, f in named.items()}
        return self.assemble(decoded), ends

    def _parse_one(self, actions: tuple[int, ...], record: tf.Tensor) -> dict[str, Any]:
        columns, _ = Parser(self.steps, (), ())._parse(tf.reshape(record, [1]))
        action, extras = columns["action"], nested("extras", columns)
        blank = {name: np.zeros((1, *x.shape[1:]), x.dtype.name) for name, x in extras.items()}
        forms = assembly.canonical_extras(blank, 1)
        return {
            "observation": nested("observation", columns),
            "action": tf.gather(tf.constant(actions, tf.int64), action) if actions else action,
            "reward": columns["reward"],
            "extras": {name: _in_form_of(forms[name], x) for name, x in extras.items()},
        }


def nested(root: str, columns: Columns) -> Any:
    """The column `root`, or else a dict of those below it."""
    if root in columns:
        return columns[root]
    prefix = f"{root}/"
    return {name[len(prefix) :]: x for name, x in columns.items() if name.startswith(prefix)}


@functools.lru_cache(maxsize=16)
def _traced(parser: Parser) -> Callable[[Any], Any]:
    function = tf.function(lambda records: parser._parse(records), autograph=False)
    return function.get_concrete_function(tf.TensorSpec([None], tf.string))


def _last(column: np.ndarray, edges: np.ndarray) -> np.ndarray:
    values = np.zeros((len(edges) - 1, *column.shape[1:]), column.dtype)
    if len(column):
        has_rows = edges[1:] > edges[:-1]
        values[has_rows] = column[edges[1:][has_rows] - 1]
    return values


def _under(root: str, names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.partition("/")[0] == root)


def _observation(features: Sequence[str], keys: Sequence[str] | None) -> dict[str, str]:
    """The feature for each column of the observation, some of which may lie beside it."""
    found = {name: name for name in _under("observation", features)}
    if not found:
        raise InputError("the observations hold no arrays of numbers, no images and no text.")
    beside = {f"observation/{key}": name for key, name in assembly.beside(features).items()}
    if beside and "observation" in found:
        found = {"observation/observation": "observation"}
    found = dict(sorted((beside | found).items()))
    if keys and "observation" in found:
        raise InputError(f"cannot select {list(keys)}: the observation is one array, with no keys.")
    for key in keys or ():
        if f"observation/{key}" not in found:
            raise unknown("observation key", key, nested("observation", found))
    return {name: x for name, x in found.items() if not keys or name.partition("/")[2] in keys}


def _in_form_of(form: np.ndarray, rows: tf.Tensor) -> tf.Tensor:
    if form.ndim > rows.shape.rank:
        rows = rows[..., None]
    elif rows.shape[1:] != form.shape[1:]:
        rows = tf.transpose(rows, [0, 2, 3, 1])
    return tf.cast(rows, form.dtype)
