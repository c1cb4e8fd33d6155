"""What `train` would do, with every check made and nothing written."""

from collections.abc import Mapping
from typing import Any

from tf_dt.runs.folder import Run
from tf_dt.runs.train import describe, prepare, warn_of_data
from tf_dt.settings import as_toml


def dry_run(preset: str | None, out: str | None, settings: Mapping[str, Any]) -> str:
    """The resolved config as TOML, under comments on the model's size, the data and the device."""
    if run := Run.at(out) if out else None:
        run.refuse_overwriting()
    prepared = prepare(preset, settings, run.unfinished_config() if run else None)
    config = prepared.plan.config
    if run:
        run.refuse_changes(config, prepared.plan.episodes)
    warn_of_data(prepared)
    tables = config.model_dump(mode="json") | ({} if config.augment else {"augment": False})
    comments = [f"# {line}\n" for line in "\n".join(describe(prepared)).splitlines()]
    return "".join([*comments, "\n", as_toml(tables)])
