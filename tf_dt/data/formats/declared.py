"""Applies the spaces that a user declares to what any reader gives."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_dt.data.formats.assembly import with_parts
from tf_dt.data.source import Block, Episode
from tf_dt.envs.spaces import declared_parts
from tf_dt.errors import InputError, unknown
from tf_dt.spaces import Part, nest
from tf_dt.specs import ACTION_MASK, ActionSpec, Task, from_observation_items, observation_items


class Declared:
    """`spaces` is by `action`, `observation`, `action/<key>`, `observation/<key>` or `<key>`.

    Attributes:
        masks: The further field that is declared to be the mask of legal actions, if one is.
    """

    def __init__(self, spaces: Mapping[str, Any]) -> None:
        self.masks = [key for key, space in spaces.items() if space == "mask"]
        if len(self.masks) > 1:
            raise InputError(f"Only one array can be the mask, not {' and '.join(self.masks)}.")
        self._parts = {k: declared_parts(x) for k, x in spaces.items() if k not in self.masks}

    def __call__(self, item: Episode | Block) -> Episode | Block:
        if self.masks:
            item = _with_mask(item, self.masks[0])
        if not self._parts:
            return item
        steps = item.steps if isinstance(item, Block) else item
        task, action, wanted = steps.task, steps.action, self._by_name(steps)
        old = {part.name("observation"): part for part in task.spaces}
        new = {
            name: _observed(name, wanted[name], rows)
            for name, rows in observation_items(steps.observation).items()
            if name in wanted
        }
        # Labels are discrete already.
        new |= {k: old[k] for k, x in new.items() if k in old and old[k].labels and _is_open(x)}

        def converted(observation: Any) -> Any:
            parts = observation_items(observation)
            changed = {name: _rows(name, parts[name], old.get(name), x) for name, x in new.items()}
            return from_observation_items(parts | changed)

        task = dataclasses.replace(task, spaces=tuple((old | new).values()))
        if len(wanted) > len(new):
            space, action = _action(_stored_space(steps), action, wanted)
            task = dataclasses.replace(task, action=space)
        observation = converted(steps.observation)
        steps = dataclasses.replace(steps, observation=observation, action=action, task=task)
        if isinstance(item, Episode):
            return steps
        final = None if item.final is None else converted(item.final)
        return dataclasses.replace(item, steps=steps, final=final)

    def _by_name(self, steps: Episode) -> dict[str, Part]:
        """Each declared array under its full name."""
        known = [*observation_items(steps.observation)]
        known += [part.name("action") for part in _stored_space(steps).leaves]
        found: dict[str, Part] = {}
        for key, parts in self._parts.items():
            for part in parts:
                name = part.name(key)
                spellings = name, f"observation/{name}", f"action/{name}"
                if matches := [x for x in known if x in spellings or x.startswith(f"{name}/")]:
                    found |= dict.fromkeys(matches, part)
                elif key == "action" and "action" in known:  # It divides one array among its parts.
                    found[name] = part
                else:
                    raise unknown("key in `spaces`", name, known)
        return found


def _is_open(part: Part) -> bool:
    return part.kind == "choice" and not part.counts


def joined_labels(tasks: Sequence[Task]) -> dict[str, list[Any]]:
    """To declare: all labels of each array whose labels differ between parts of the data."""
    found = collections.defaultdict(set)
    for task in tasks:
        for root, parts in (
            ("observation", task.spaces),
            ("action", task.action.parts if task.action else ()),
        ):
            for part in filter(lambda part: part.has_text_labels, parts):
                found[part.name(root)].add(part.labels)
    return {name: sorted(set().union(*each)) for name, each in found.items() if len(each) > 1}


def _with_mask(item: Episode | Block, name: str) -> Episode | Block:
    """Moves a field into the observation. After an episode's last step, all actions are legal."""
    steps = item.steps if isinstance(item, Block) else item
    extras = dict(steps.extras)
    mask = extras.pop(name)

    def joined(observation: Any, known: np.ndarray) -> Any:
        rows = min(map(len, observation_items(observation).values()))
        rest = np.ones((rows - len(known), *mask.shape[1:]), mask.dtype)
        return with_parts(observation, {ACTION_MASK: np.concatenate([known, rest])})

    steps = dataclasses.replace(steps, observation=joined(steps.observation, mask), extras=extras)
    if isinstance(item, Episode):
        return steps
    final = None if item.final is None else joined(item.final, mask[:0])
    return dataclasses.replace(item, steps=steps, final=final)


def _stored_space(steps: Episode) -> ActionSpec:
    if (space := steps.task.action) and space.parts:
        return space
    return ActionSpec.of(Part.number("", steps.action.shape[1:]))


def _action(old: ActionSpec, action: np.ndarray, wanted: Mapping[str, Part]) -> tuple[Any, Any]:
    rows = action.reshape(len(action), -1)
    own = {part.path: part.decode(rows[:, where]) for part, where in old.columns()}
    declared = {name: part for name, part in wanted.items() if name.startswith("action")}
    if any(part.kind in ("image", "text") for part in declared.values()):
        raise InputError("an action is discrete or continuous, and cannot be an image or a text.")
    if () in own and "action" not in declared:
        space = ActionSpec.of(*declared.values())
        return space, space.encode(own[()])
    parts = []
    for part in old.leaves:
        if (name := part.name("action")) in declared:
            shape = part.shape
            if part.size == 1 and not part.path:
                shape = (1,) if declared[name].kind == "number" else ()
            new = _shaped(name, declared[name], part.path, shape)
            if new == dataclasses.replace(Part((), "choice"), path=part.path, shape=shape):
                new = part if part.counts else new
            own[part.path], part = _named_indices(name, own[part.path], new), new
        parts.append(part)
    space = ActionSpec.of(*parts)
    return space, space.encode(nest(own))


def _observed(name: str, declared: Part, rows: Any) -> Part:
    key = name.partition("/")[2]
    part = _shaped(name, declared, (key,) * bool(key), rows.shape[1:])
    return dataclasses.replace(part, low=(), high=())


def _shaped(name: str, declared: Part, path: Any, shape: tuple[int, ...]) -> Part:
    """A space of one entry holds for each entry of the array."""
    part = dataclasses.replace(declared, path=path, shape=shape)
    if declared.size not in (1, part.size):
        raise InputError(f"{name} has the shape {list(shape)}, but is declared as {declared}.")
    return declared if declared.size > 1 and not path and not declared.path else part


def _rows(name: str, rows: Any, old: Part | None, new: Part) -> Any:
    if old and old.labels:
        rows = old.decode(rows)
    if (rows.dtype.kind == "U") != (new.kind == "text") and not new.labels:
        advice = "Declare the list of its labels." if rows.dtype.kind == "U" else "It is no text."
        raise InputError(f"{name} cannot be read as {new}. {advice}")
    if new.labels:
        indices = new.encode(_named_indices(name, np.asarray(rows), new), name)
        return indices.reshape(rows.shape).astype(np.float32)
    is_exact = new.kind in ("image", "text") or rows.dtype.kind == "f"
    return rows if is_exact else np.asarray(rows).astype(np.float32)


def _named_indices(name: str, values: np.ndarray, part: Part) -> np.ndarray:
    """Text labels for stored numbers name the choices 0, 1, …."""
    if part.has_text_labels and values.dtype.kind != "U":
        return part.decode(dataclasses.replace(part, labels=()).encode(values, name))
    return values
