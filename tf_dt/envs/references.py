"""The returns of random and of expert play, between which a score is normalised."""

import csv
from pathlib import Path
from typing import NamedTuple

SCALES = {
    "human": "random play is 0% and a human 100% (DQN Zoo's table, with 1 to 30 no-ops)",
    "d4rl": "random play is 0% and D4RL's expert 100% (measured on older MuJoCo versions)",
    "data": "0% and 100% are the reference scores that the training data gives",
}


class Reference(NamedTuple):
    """The returns that count as 0% and 100%, on one of the `SCALES`."""

    scale: str
    scores: tuple[float, float]


with Path(__file__).with_name("reference_scores.csv").open(encoding="utf-8") as _table:
    _PUBLISHED = {
        (row["scale"], row["task"]): (float(row["random"]), float(row["reference"]))
        for row in csv.DictReader(_table)
    }


def published_reference(scale: str, task: str) -> Reference | None:
    """A row of the table. A name proves nothing, so the caller vouches that it is that task."""
    return Reference(scale, _PUBLISHED[scale, task]) if (scale, task) in _PUBLISHED else None
