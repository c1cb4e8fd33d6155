"""The arithmetic of choosing and weighting episodes, on the columns of their table."""

import numpy as np

from tf_dt.errors import InputError


def members_by(labels: np.ndarray) -> list[np.ndarray]:
    """The places of each label's members, by rising label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A label from 0 up for each pair of labels that occurs."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def leading(fraction: float, rank: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Marks each label's lowest-ranked members while they fit in `fraction` of it, at least one."""
    if not 0 < fraction <= 1:
        raise InputError(f"A fraction must be above 0 and at most 1, got {fraction}.")
    keep = np.zeros(len(rank), bool)
    for members in members_by(labels):
        members = members[np.argsort(rank[members], kind="stable")]
        total = np.cumsum(sizes[members])
        keep[members[: max(1, np.sum(total / total[-1] <= fraction))]] = True
    return keep


def with_one_of_each(keep: np.ndarray, rank: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`keep`, and the lowest-ranked member of each label that it lacks."""
    keep = keep.copy()
    for members in members_by(labels):
        keep[members[rank[members].argmin()]] |= not keep[members].any()
    return keep


def held_out(
    fraction: float, rank: np.ndarray, identity: np.ndarray, tasks: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Marks `fraction` of each task's episodes. Copies of an episode all go where the first does.

    Args:
        rank: Between 0 and 1.
        groups: Each is on both sides, unless it has only one episode, which is then not marked.
    """
    _, first, which, copies = np.unique(
        identity, return_index=True, return_inverse=True, return_counts=True
    )
    # An episode with more copies than the share can take is the last choice.
    rank = rank[first] + (copies > max(1, fraction * len(rank)))
    held = leading(fraction, rank, copies, tasks[first])
    if groups.any():
        held = with_one_of_each(held, rank, groups[first])
        for members in members_by(groups):
            if held[which[members]].all():
                held[which[members][rank[which[members]].argmax()]] = False
    return held[which]


def masses(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How often each label's steps are sampled, up to a factor."""
    return np.bincount(labels, table["weight"] * table["steps"])


def with_shares(table: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The table with weights that give each label its share, which later selections keep."""
    table = table.copy()
    table["group"] = cross(labels, table["group"])
    for column in ("weight", "first_weight"):
        mass = np.bincount(labels, table[column] * table["steps"])
        table[column] *= shares[labels] / mass[labels]
        table[column] /= table[column].max()
    return table


def keeping_shares(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Reweights `part`, some rows of `whole`, so that its groups are sampled as they were."""
    if whole["group"].any():
        groups = part["group"]
        growth = masses(whole, whole["group"])[groups] / masses(part, groups)[groups]
        if np.any(growth != 1):
            part["weight"] *= growth / (part["weight"] * growth).max()
    return part
