"""The README of an exported policy, which shows how to call it."""

from pathlib import Path
from typing import Any

import jinja2

from tf_dt.envs.atari import games
from tf_dt.policies.policy import Policy
from tf_dt.policies.signatures import act_specs

TEMPLATE = Path(__file__).with_name("usage.md.jinja")


def usage(policy: Policy, card_file: str, names: dict[str, dict[str, str]], **about: Any) -> str:
    """Of the data's own words, it shows only the identifiers that the files have."""
    state, inputs = (
        {names[kind][key]: (tuple(x.shape[1:]), x.dtype.name) for key, x in specs.items()}
        for kind, specs in zip(["state", "inputs"], act_specs(policy.act_function), strict=True)
    )
    card = policy.card
    legal = games.game_task(card.game).legal_actions if card.game else ()
    template = jinja2.Template(
        TEMPLATE.read_text("utf-8"), trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        card=card,
        card_file=card_file,
        state=state,
        observation={name: x for name, x in inputs.items() if name.startswith("observation")},
        actions=[name for key, name in names["state"].items() if key.split("/")[0] == "action"],
        game_actions=[games.ACTIONS.names[action] for action in legal],
        is_atari=card.data.action.names == games.ACTIONS.names,
        **about,
    )
