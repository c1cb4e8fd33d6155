"""The presets, as `tf-dt presets` shows them."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from tf_dt.models import registry
from tf_dt.models.presets import preset
from tf_dt.settings import as_toml, dotted


def list_presets() -> str:
    """By algorithm. A variant of another preset says what it changes in the model."""
    width, listed = max(map(len, registry.presets())), dict[type, list[str]]()
    for name, own in sorted(registry.presets().items()):
        tables, note = preset(name), ""
        if base := own.get("extends"):
            changes = _changes(preset(base).get("model", {}), tables.get("model", {}))
            note = textwrap.shorten(f"{base}, with {changes or 'other training'}", 70)
        kind = registry.family_of(tables.get("model", {}))
        listed.setdefault(kind, []).append(f"  {name:{width}}  {note}".rstrip())
    return "\n\n".join("\n".join([_summary(kind), *rows]) for kind, rows in listed.items())


def describe_preset(name: str) -> str:
    """Its settings as TOML, and then what changes for each kind of data."""
    tables = preset(name)
    lines = [
        f"# {_summary(registry.family_of(tables.get('model', {})))}",
        "# Other settings have defaults or come from the data. `train --dry-run` prints them all.",
        "",
        as_toml({"preset": name, **tables}),
    ]
    for condition, case in dict(_cases(name)).items():
        if "instead" in case:
            lines.append(f"# On {condition}: the preset {case['instead']}")
        elif changes := _changes(tables, preset(name, condition)):
            lines.append(f"# On {condition}: {changes}")
    return "\n".join(lines).rstrip()


def _cases(name: str) -> Iterator[tuple[str, dict]]:
    """Its `when` tables, after those of the presets that it extends."""
    own = registry.presets()[name]
    if "extends" in own:
        yield from _cases(own["extends"])
    yield from own.get("when", {}).items()


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    usual = dotted(old)
    return ", ".join(f"{k}={json.dumps(x)}" for k, x in dotted(new).items() if usual.get(k) != x)


def _summary(kind: type) -> str:
    module = kind.__module__.removeprefix("tf_dt.algorithms.").removesuffix(".model")
    return f"{module} ({kind.__name__})"
