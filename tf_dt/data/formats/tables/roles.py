"""Which columns of a table play which role: as the user says, or else by their usual names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tf_dt.data.formats.tables.names import FIRST_OF, STEMS, USUAL, by_stem, match, plain, spelt
from tf_dt.errors import InputError, unknown

ROLES = (
    *("episode", "time", "observation", "action", "reward"),
    *("terminal", "timeout", "task", "action_mask", "instruction"),
)
Columns: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]
"""Pairs of a role and its columns' names. A role without names is not looked for."""

_ONE_COLUMN = ("task", "instruction")


@dataclass(frozen=True)
class Roles:
    """The columns of one table.

    Attributes:
        columns: By role, their names as the table spells them. Beyond `ROLES` there are `done`,
            `first` and `last` for other flags, and `lane` for the ids of parallel environments.
        keys: For each of those names, what the user called it, or else its lower case.
        given: The roles that the user named.
    """

    columns: dict[str, tuple[str, ...]]
    keys: dict[str, str]
    given: frozenset[str]

    def __getitem__(self, role: str) -> tuple[str, ...]:
        return self.columns.get(role, ())

    def as_named(self) -> Columns:
        """Every role with the keys of its columns, in a fixed order."""
        order = [role for role in dict.fromkeys([*ROLES, *USUAL]) if role in self.columns]
        order = [role for role in order if {*self[role]} <= self.keys.keys()]  # Not made-up ones.
        return tuple((role, tuple(self.keys[name] for name in self[role])) for role in order)

    def parts(self, role: str) -> dict[str, str | tuple[str, ...]]:
        """The parts of an observation or action, by key: a column, or numbered ones as a vector.

        The key is empty for the only part of an action, or for an only part with a usual name.
        """
        numbered, parts = dict[int, str](), dict[str, str | tuple[str, ...]]()
        stems = "|".join(STEMS[role])
        for name in self[role]:
            key = self.keys[name]
            found = re.fullmatch(rf"(?:{stems})_?(\d+)", plain(key))
            if not (found and numbered.setdefault(int(found[1]), name) == name):
                inner = re.sub(rf"^(?:{stems})[./]", "", key, flags=re.IGNORECASE)
                parts[key if inner in parts else inner] = name
        if numbered:
            parts[role + "_vector" * (role in parts)] = tuple(numbered[x] for x in sorted(numbered))
        (key, names), *others = parts.items()
        is_whole = not others and (role == "action" or plain(key) in STEMS[role])
        return {"": names} if is_whole else parts


def checked(columns: Mapping[str, str | Sequence[str] | None] | Columns | None) -> Columns:
    """What a user gave as `columns`, in one form."""
    try:
        given = dict(columns or {})
    except (TypeError, ValueError):
        raise InputError(f"`columns` maps each role to its columns, got {columns!r}.") from None
    for role in given:
        if role not in ROLES:
            raise unknown("role of a column", str(role), ROLES)
    pairs = []
    for role in filter(given.__contains__, ROLES):
        value = given[role]
        listed = [] if value is None else [value] if isinstance(value, str | int) else value
        names = tuple(dict.fromkeys(str(name) for name in listed if name != ""))
        if role in _ONE_COLUMN and len(names) > 1:
            raise InputError(f"The role {role} takes one column, got {', '.join(names)}.")
        pairs.append((role, names))
    return tuple(pairs)


def find(names: Sequence[str], given: Columns) -> Roles:
    """The roles that `given` names, and then the usual names among the other columns.

    A pattern for the observation takes only the columns that no other role has.
    """
    columns, keys, patterned = dict[str, tuple[str, ...]](), dict[str, str](), set[str]()
    for role, wanted in given:
        matches = {name: key for each in wanted for name, key in match(each, names).items()}
        columns[role] = tuple(matches)
        keys |= matches
        if role == "observation":
            patterned = {name for name, key in matches.items() if key not in wanted}
    taken = {
        x for role in columns for x in columns[role] if role != "observation" or x not in patterned
    }
    free = [name for name in names if name not in taken]
    usual = {role: by_stem(free, role) for role in STEMS}
    for role, spellings in USUAL.items():
        found = [name for x in spellings for name in spelt(x, free)]
        usual[role] = found[:1] if role in FIRST_OF else found
    if "episode" in columns:
        usual["lane"] = []
    if "terminal" in columns and not columns["terminal"]:
        usual["done"] = []
    for role, found in usual.items():
        if found and role not in columns:
            columns[role] = tuple(found)
            keys = {name: name.strip().lower() for name in found} | keys
    others = {x: role for role in columns if role != "observation" for x in columns[role]}
    observed = [x for x in columns.get("observation", ()) if x not in patterned or x not in others]
    for name in observed:
        if others.get(name) in ("action", "reward"):
            raise InputError(
                f"the column '{name}' is the {others[name]}, which is not known before the action "
                "and so cannot be observed. Models see the earlier ones anyway."
            )
    for name in keys:
        if names.count(name) > 1:
            raise InputError(f"two columns are called '{name}'. Rename one.")
    return Roles(columns | {"observation": tuple(observed)}, keys, frozenset(dict(given)))


def worth_remembering(columns: Columns) -> Columns:
    """Without the roles that have their usual names, of which another log may use others."""
    return tuple(
        (role, names)
        for role, names in columns
        if role in ROLES and not (names and {*map(plain, names)} <= {*USUAL.get(role, ())})
    )


def following(names: Sequence[str], roles: Roles) -> dict[str, str]:
    """For each column of the observation, that of the next one. Empty unless all have one."""
    others = {plain(name): name for name in names if name not in roles.keys}
    found = {}
    for name in roles["observation"]:
        stem, _, rest = plain(name).partition("_")
        spellings = f"next_{stem}_{rest}", f"new_{stem}_{rest}", f"{stem}_next_{rest}"
        for spelling in (*map(plain, spellings), f"{plain(name)}_next"):
            if spelling in others:
                found[name] = others[spelling]
    return found if len(found) == len(roles["observation"]) else {}
