"""The legal actions of each row."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tf_dt.data.formats.tables import values
from tf_dt.data.formats.tables.cells import Cells, distinct, is_list, is_text, missing, to_numpy
from tf_dt.data.formats.tables.names import plain
from tf_dt.data.formats.tables.roles import Roles
from tf_dt.data.formats.tables.values import Values
from tf_dt.data.limits import DISCRETE_ACTIONS
from tf_dt.errors import InputError


def legal_actions(
    cells: Cells, roles: Roles, action: Mapping[str, Values], needed: np.ndarray
) -> np.ndarray:
    """`[rows, actions]`, from a column for each action, or a list of flags or of actions."""
    names, (first, *_) = roles["action_mask"], action.values()
    labels = [str(x) for x in first.labels] if len(action) == 1 else []
    column = cells.columns[names[0]]
    if labels and len(names) == 1 and (is_text(column.type) or is_list(column.type)):
        return _listed_labels(cells, names[0], labels, needed)
    if labels:
        names = tuple(_column_of(label, names, labels) for label in labels)
    elif all(re.search(r"\d+$", plain(name)) for name in names):
        names = tuple(sorted(names, key=lambda name: int(re.findall(r"\d+", name)[-1])))
    if len(names) == 1 and is_list(column.type):
        is_choice = len(action) == 1 and first.array.dtype.kind in "iu" and first.array.ndim == 1
        if is_choice and (listed := _listed_numbers(column, first.array, needed)) is not None:
            return listed
        mask = values.numbers(cells, names[0], needed)
        wrong = ~np.isin(mask, (0, 1)).reshape(len(mask), -1).all(axis=1)
        cells.refuse(names[0], wrong, "{} should have a 1 or a 0 for each action.")
        return mask.astype(np.float32)
    return np.stack([values.flags(cells, x, needed) for x in names], axis=1).astype(np.float32)


def _listed_numbers(column: Any, taken: np.ndarray, needed: np.ndarray) -> np.ndarray | None:
    """The mask if the lists hold actions, as `[0, 2]` does. None if they hold flags."""
    entries, rows = to_numpy(pc.list_flatten(column)), to_numpy(pc.list_parent_indices(column))
    if entries.dtype.kind not in "iu" or not 0 <= entries.min() <= entries.max() < DISCRETE_ACTIONS:
        return None
    mask = np.zeros((len(taken), entries.max() + 1), np.float32)
    mask[rows, entries] = 1
    repeats = mask.sum() < len(entries)
    if repeats or not 0 <= taken.min() <= taken.max() <= entries.max():
        return None
    if not mask[needed, taken[needed]].all():
        return None
    # Rows of [0, 1] and [1, 0] are flags, unless an action that they would forbid was taken.
    if len(entries) == 2 * needed.sum() == 2 * len(taken) and entries.max() == 1:
        return None if entries.reshape(-1, 2)[np.arange(len(taken)), taken].all() else mask
    return mask


def _column_of(label: str, names: Sequence[str], labels: Sequence[str]) -> str:
    """The column whose name ends in this label, and in no longer one."""

    def ending(name: str) -> str | None:
        fitting = [x for x in labels if f"_{plain(name)}".endswith(f"_{plain(x)}")]
        return max(fitting, key=len, default=None)

    if len(found := [name for name in names if ending(name) == label]) != 1:
        raise InputError(
            f"the action '{label}' needs one column of the mask whose name ends in it, such as "
            f"'can_{label}'. The mask's columns are: {', '.join(names)}."
        )
    return found[0]


def _listed_labels(cells: Cells, name: str, labels: list[str], needed: np.ndarray) -> np.ndarray:
    column = cells.columns[name]
    cells.refuse(name, missing(column) & needed, values.MISSING)
    if is_list(column.type):
        if not is_text(column.type.value_type):
            reason = "{} does not say which action each entry is for. List the legal labels."
            cells.refuse(name, needed, reason)
        column = pc.binary_join(column, "|")
    places, found = distinct(column)
    rows = [{plain(word) for word in re.split(r"[,;|]", text)} for text in found.to_pylist()]
    mask = np.array(
        [*([plain(label) in row for label in labels] for row in rows), [1] * len(labels)]
    )
    cells.refuse(name, ~mask[places].any(axis=1), "{} lists none of the actions.")
    return mask[places].astype(np.float32)
