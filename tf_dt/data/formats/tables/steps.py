"""From a table's cells to its episodes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tf_dt.data import limits
from tf_dt.data.formats import flat
from tf_dt.data.formats.columns import Converted, Table
from tf_dt.data.formats.tables import values
from tf_dt.data.formats.tables.arrangement import Arrangement, arrange
from tf_dt.data.formats.tables.cells import Cells, distinct, missing
from tf_dt.data.formats.tables.masks import legal_actions
from tf_dt.data.formats.tables.roles import Columns, Roles
from tf_dt.data.formats.tables.values import Values
from tf_dt.data.source import Block, Finding, Item
from tf_dt.errors import InputError
from tf_dt.ops.canonical import canonical
from tf_dt.spaces import Part
from tf_dt.specs import ACTION_MASK, ActionSpec, Task, map_observation, observation_items

_MANY_CHOICES = 50


@dataclass(frozen=True)
class Steps:
    """A table as arrays in the order of its rows, which are put in order only as they are read."""

    table: Table
    arrangement: Arrangement
    task: Task
    findings: list[Finding]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.table.arrays().values())

    def read(self, name: str) -> Iterator[Item]:
        """`name` is that of the file."""
        yield from self.findings
        arranged = self.arrangement
        edges = [0, *np.flatnonzero(np.diff(arranged.task)) + 1, len(arranged.rows)]
        for span in map(slice, edges, edges[1:]):
            table = _in_order(self.table, arranged.rows[span])
            table = replace(table, marks={key: x[span] for key, x in arranged.marks.items()})
            layout, task = flat.lay_out(table, name), self.task
            task = replace(
                task,
                name=arranged.tasks[arranged.task[span.start]] or layout.task.name,
                environment=layout.task.environment,
                action=task.action or layout.task.action,
            )
            layout = replace(layout, task=task, identified=arranged.identified)
            closing = arranged.closing[span]
            for item in flat.split(table, layout, range(len(table))):
                if isinstance(item, Block):
                    finals = closing[np.cumsum(item.lengths) - 1]
                    closing = closing[len(item.steps) :]
                    if (finals >= 0).any():
                        final = _taken(self.table.observations, finals[finals >= 0])
                        item = replace(item, has_final=finals >= 0, final=canonical(final))
                yield item


def make_steps(
    cells: Cells,
    roles: Roles,
    following: Mapping[str, str],
    extras: Mapping[str, str],
    declared: Collection[str],
) -> Steps:
    """It takes each observed column out of `cells` once it has its array, to spare memory.

    Args:
        following: The column of the next observation for each of the observation's, if any.
        extras: The column of each further field.
        declared: The keys of `spaces`.
    """
    findings = list[Finding]()
    arrangement = arrange(cells, roles, findings)
    is_step = np.zeros(len(cells), bool)
    is_step[arrangement.rows] = True
    further = {key: values.numbers(cells, name, is_step) for key, name in extras.items()}
    rewards = [_per_step(cells, name, is_step) for name in roles["reward"]]
    action = _parts(roles, "action", lambda x: values.values(cells, x, is_step, findings))
    actions, space = _action(action, is_step)
    findings += _many_choices(action, declared)
    beside = {}
    if roles["action_mask"]:
        beside[ACTION_MASK] = legal_actions(cells, roles, action, is_step)
    if roles["instruction"]:
        beside["instruction"] = values.texts(cells, *roles["instruction"])
    labels = {}

    def observed(name: str) -> Values:
        found = values.values(cells, name, True, findings)
        labels[name] = found.labels
        del cells.columns[name]
        pa.default_memory_pool().release_unused()
        return found

    seen, upcoming = _parts(roles, "observation", observed), None
    observations = {key: _quantities(key, x) for key, x in seen.items()}
    if following and not beside:
        after = _parts(roles, "observation", lambda x: _or_nan(cells, following[x], labels[x]))
        upcoming = _whole({key: part.array for key, part in after.items()})
    whole = "observation" if beside else ""  # The key of what would be the only part.
    observations = {key or whole: array for key, array in observations.items()}
    table = Table(
        _whole(observations | beside),
        actions,
        np.sum(rewards, axis=0, dtype=np.float32) if rewards else None,
        upcoming,
        extras=further,
        unread=frozenset(following.values() if upcoming is None else ()),
    )
    task = Task(
        "",
        action=space,
        spaces=tuple(Part.labelled(key or whole, x.labels) for key, x in seen.items() if x.labels),
        unrewarded=not rewards,
        columns=roles.as_named(),
        row=_row(roles, seen, whole),
    )
    return Steps(table, arrangement, task, findings)


def _row(roles: Roles, seen: Collection[str], whole: str) -> Columns:
    """See `Task.row`."""
    parts = {key or whole: x for key, x in roles.parts("observation").items() if key in seen}
    if roles["instruction"]:
        parts["instruction"] = roles["instruction"]
    pairs = (
        (name, tuple(roles.keys[x] for x in ([columns] if isinstance(columns, str) else columns)))
        for name, columns in observation_items(_whole(parts)).items()
    )
    return tuple((name, keys) for name, keys in pairs if name != f"observation/{keys[0]}")


def _parts(roles: Roles, role: str, read: Callable[[str], Values]) -> dict[str, Values]:
    parts = {}
    for key, names in roles.parts(role).items():
        if isinstance(names, str):
            parts[key] = read(names)
            continue
        found = list(map(read, names))
        if not any(x.labels or x.array.ndim > 1 for x in found):
            parts[key] = Values(np.stack([x.array for x in found], axis=1))
        else:  # They form no vector after all.
            parts |= {roles.keys[name]: x for name, x in zip(names, found, strict=True)}
    return parts


def _or_nan(cells: Cells, name: str, labels: tuple[Any, ...]) -> Values:
    """No observation need follow an episode's last step, nor one that any step has."""
    if labels:
        places, found = distinct(cells.columns[name])
        codes = {label: code for code, label in enumerate(labels)}
        known = [codes.get(label, np.nan) for label in found.to_pylist()]
        return Values(np.array([*known, np.nan], np.float32)[places], labels)
    array, absent = values.numbers(cells, name, needed=False), missing(cells.columns[name])
    return Values(np.where(absent, np.nan, array.T).T if absent.any() else array)


def _per_step(cells: Cells, name: str, needed: np.ndarray) -> np.ndarray:
    array = values.numbers(cells, name, needed)
    if array.size != len(array):
        raise cells.fault(name, 0, f"a reward is one number, but this is {list(array.shape[1:])}.")
    return array.reshape(len(array))


def _quantities(key: str, part: Values) -> np.ndarray:
    """Whole numbers under a name of their own, such as a stock, are amounts and not ids."""
    array = part.array
    if part.labels or not key or array.ndim > 1 or array.dtype.kind == "f":
        return array
    exact = np.abs(array.astype(np.float64)).max() < 2**24
    return array.astype(np.float32 if exact else np.float64)


def _many_choices(parts: Mapping[str, Values], declared: Collection[str]) -> Iterator[Finding]:
    """Whole numbers with a wide range are more often an amount than a choice."""
    for key, (array, labels) in parts.items():
        name = f"action/{key}".rstrip("/")
        if labels or array.dtype.kind == "f" or {key, name, "action"}.intersection(declared):
            continue
        count = int(array.max()) - min(0, int(array.min())) + 1
        reason = f"choices in {name} (if it is an amount, pass `--space {name}=continuous`)"
        if count > limits.DISCRETE_ACTIONS:
            raise InputError(f"has {count:,} {reason}, and the limit is 65,536.")
        yield Finding(reason, count * (count > _MANY_CHOICES), dropped=False)


def _action(parts: Mapping[str, Values], is_step: np.ndarray) -> tuple[Any, ActionSpec | None]:
    declared, arrays = [], {}
    for key, (array, labels) in parts.items():
        arrays[key], shape = array, array.shape[1:] * (bool(key) or array.size > len(array))
        if labels:
            declared.append(Part.labelled(key, labels))
        elif array.dtype.kind == "f":
            declared.append(Part.number(key, shape if key else array.shape[1:] or (1,)))
        else:
            taken = array[is_step].astype(np.int64)
            declared.append(
                Part.choice(key, start=(start := min(0, int(taken.min()))), shape=shape)
            )
            arrays[key] = array.astype(np.int64) - start
    (first, *others) = declared
    is_plain = not (others or first.path or first.labels or first.starts[0])
    return _whole(arrays), None if is_plain else ActionSpec.of(*declared)


def _whole(parts: dict[str, Any]) -> Any:
    return parts.get("", parts)


def _taken(nest: Any, rows: np.ndarray) -> Any:
    return map_observation(lambda array: array[rows], nest)


def _in_order(table: Table, rows: np.ndarray) -> Table:
    def lazily(array: np.ndarray | None) -> Converted | None:
        return None if array is None else Converted(rows, array.__getitem__)

    names = "observations", "actions", "rewards", "next_observations", "extras"
    return replace(table, **{x: map_observation(lazily, getattr(table, x)) for x in names})
