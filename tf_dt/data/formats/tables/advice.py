"""The message for a table whose roles are not known, with a command to copy."""

import csv
import io
import re
import shlex
from collections.abc import Sequence

from tf_dt.data.formats.tables.names import listed, plain
from tf_dt.data.formats.tables.roles import Roles
from tf_dt.errors import InputError

_WORDS = {
    "time": "day|date|time|timestamp|week|month|hour|period|round|turn|tick|step",
    "episode": "id|store|shop|user|customer|patient|session|game|run|trial|machine|site|unit",
    "reward": "r|reward|profit|revenue|margin|gain|payoff|score|points|pnl|utility|outcome",
    "action": "a|action|order|ordered|decision|choice|treatment|dose|bid|offer|control|move",
}


def missing_roles(names: Sequence[str], roles: Roles, source: Sequence[str]) -> InputError:
    """`source` is what to call the table on the command line, and is empty for one in memory."""
    missing = [role for role in ("observation", "action") if not roles[role]]
    guess = _guess(names, roles)
    if not source:
        example = f"tf_dt.load_episodes(table, columns={guess!r})"
    else:
        options = [x for role in guess for x in ("--column", f"{role}={_joined(guess[role])}")]
        example = shlex.join(["tf-dt", "inspect", *source, *options])
    return InputError(
        f"cannot tell which columns hold the {' and the '.join(missing)}. The columns are: "
        f"{listed(names)}. Name their roles. This is a guess from the names, so check it, and "
        f"observe only what is known before the action:\n\n  {example}\n\n"
        "Other roles are terminal, timeout, task, action_mask and instruction."
    )


def _guess(names: Sequence[str], roles: Roles) -> dict[str, list[str]]:
    free = [name for name in names if name not in roles.keys]
    guess = {role: list(roles[role]) for role in ("episode", "time", "action", "reward")}
    for role, words in _WORDS.items():
        fitting = [name for name in free if re.search(rf"(^|_)({words})(_|$)", plain(name))]
        if fitting and not guess[role]:
            guess[role] = [free.pop(free.index(fitting[0 if role in ("time", "episode") else -1]))]
    guess["action"] = guess["action"] or ([free.pop()] if free else ["NAME"])
    guess["observation"] = list(roles["observation"]) or free or ["NAME"]
    order = "episode", "time", "observation", "action", "reward"
    return {role: guess[role] for role in order if guess[role]}


def _joined(names: Sequence[str]) -> str:
    """A name with a comma is quoted as in CSV."""
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return text.getvalue()
