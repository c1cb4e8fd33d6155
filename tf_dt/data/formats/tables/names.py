"""The usual names of columns, and how a name is matched."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence

from tf_dt.data.formats import end_marks
from tf_dt.errors import InputError, unknown


def plain(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


STEMS = {
    "observation": ("observations", "observation", "obs", "states", "state"),
    "action": ("actions", "action", "acts", "act"),
    "action_mask": (
        "action_masks",
        "action_mask",
        "legal_actions",
        "valid_actions",
        "obs_action_mask",
        "observation_action_mask",
    ),
}
"""Such a column holds the whole of its role, or a part of it if a number or a name follows."""

FIRST_OF = {
    "episode": (*end_marks.HINTS["id"], "session", "session_id", "rollout", "rollout_id"),
    "time": (*end_marks.HINTS["counter"], "timestamp", "datetime", "time", "date"),
    "reward": ("reward", "rewards", "rew", "rews", "next_reward"),
    "task": ("task", "task_name", "task_id"),
    "instruction": ("instruction", "language_instruction"),
    "first": end_marks.HINTS["first"],
}
_ALL_OF = {
    "terminal": (*end_marks.FLAGS["terminated"], "next_terminated"),
    "timeout": (*end_marks.FLAGS["truncated"], "next_truncated"),
    "done": (*end_marks.FLAGS["done"], "next_done"),
    "last": end_marks.HINTS["last"],
    "lane": (*end_marks.HINTS["environment"], "agent_id", "agent_index"),
}
USUAL = {role: tuple(dict.fromkeys(map(plain, x))) for role, x in (FIRST_OF | _ALL_OF).items()}
_OF_SOMETHING_ELSE = {
    "observation": "next|action_masks?",
    "action": "next|prev|probs?|probability|propensity|logp|log_?probs?|logits|dist|masks?|values?",
    "action_mask": "next",
}


def match(wanted: str, names: Sequence[str]) -> dict[str, str]:
    """The columns that a user's name or pattern means, each with its key."""
    if wanted in names:
        return {wanted: wanted}
    if found := spelt(plain(wanted), names) * ("*" not in wanted):
        return {found[0]: wanted}
    patterns = [wanted.lower(), *(f"{wanted.lower()}{mark}*" for mark in "./")]
    found = [x for x in names if any(fnmatch.fnmatchcase(x.lower(), each) for each in patterns)]
    if not found:
        raise unknown("column", wanted, names, f"The columns are: {listed(names)}.")
    return {name: name for name in found}


def listed(names: Sequence[str], most: int = 60) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def spelt(spelling: str, names: Sequence[str]) -> list[str]:
    found = [name for name in names if plain(name) == spelling]
    if len(found) > 1:
        raise InputError(f"two columns are called '{found[0]}' and '{found[1]}'. Rename one.")
    return found


def by_stem(names: Sequence[str], role: str) -> list[str]:
    for stem in STEMS[role]:
        if whole := spelt(stem, names):
            return whole
        pattern = re.compile(rf"{stem}(?:_(.+)|(\d+))")
        rests = {x: found[1] or found[2] for x in names if (found := pattern.fullmatch(plain(x)))}
        other = re.compile(rf"(^|_)({_OF_SOMETHING_ELSE[role]})(_|$)")
        if parts := [name for name, rest in rests.items() if not other.search(rest)]:
            return sorted(parts, key=lambda x: int(rests[x]) if rests[x].isdecimal() else -1)
    return []
