"""A run's `estimates/`: a JSON file for each time that it was estimated, and a plot beside it."""

import dataclasses
import datetime
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from tf_dt.errors import InputError
from tf_dt.evaluation.estimates.results import FORMAT_VERSION, Estimates, PolicyEstimate
from tf_dt.policies.stored import StoredPolicy
from tf_dt.runs.report_inputs import read_report_input
from tf_dt.runtime import storage

FOLDER = "estimates"

log = logging.getLogger(__name__)


def store_estimates(
    estimates: Estimates, owners: Sequence[StoredPolicy | None], inference: Mapping[str, Any]
) -> None:
    """Gives each run its own rows, under names that hold no path. `owners` has one for each row."""
    stamp = f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%f}"
    for run in dict.fromkeys(owner.run for owner in owners if owner and owner.run):
        rows = {at: owner for at, owner in enumerate(owners) if owner and owner.run == run}
        own = dataclasses.replace(
            estimates,
            policies=[_renamed(estimates.policies[at], x, inference) for at, x in rows.items()],
            traces=[estimates.traces[at] for at in rows],
        )
        path = f"{run}/{FOLDER}/{stamp}"
        try:
            with storage.new_file(f"{path}.png") as file:
                file.write_bytes(own.plot())
            storage.write_text(f"{path}.json", json.dumps(own.summary, indent=2) + "\n")
            log.info("Stored as %s.json, with a plot of the actions beside it.", path)
        except (InputError, OSError) as error:
            log.warning("The estimate is not stored in %s: %s", run, error)


def read_estimates(run: str) -> list[tuple[Estimates, bytes | None]]:
    """Oldest first, each with its plot."""
    found = []
    for name in storage.children(f"{run}/{FOLDER}"):
        if name.endswith(".json"):
            plot = f"{run}/{FOLDER}/{name.removesuffix('.json')}.png"
            picture = storage.read_bytes(plot) if storage.exists(plot) else None
            path = f"{run}/{FOLDER}/{name}"
            found.append((read_report_input(path, FORMAT_VERSION, Estimates.from_summary), picture))
    return found


def _renamed(
    row: PolicyEstimate, owner: StoredPolicy, inference: Mapping[str, Any]
) -> PolicyEstimate:
    parts = [f"checkpoint {owner.checkpoint}" if owner.checkpoint else "final policy"]
    parts += [] if row.target_return is None else [f"target {row.target_return:,.6g}"]
    parts += [f"{key}={value}" for key, value in inference.items()]
    return dataclasses.replace(row, name=", ".join(parts))
