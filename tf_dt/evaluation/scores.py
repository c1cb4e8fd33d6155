"""Scores: raw, normalised and aggregated over games, with intervals and their protocol."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

FORMAT_VERSION = 1
RESAMPLES = 2000

SCALES = {
    "human": "random play is 0% and a human 100% (DQN Zoo's table, with 1 to 30 no-ops)",
    "d4rl": "random play is 0% and D4RL's expert 100% (measured on older MuJoCo versions)",
}

with Path(__file__).with_name("reference_scores.csv").open(encoding="utf-8") as _table:
    REFERENCES = {row["task"]: row for row in csv.DictReader(_table)}


@dataclass(frozen=True)
class GameScore:
    """The episodes played in one environment, in the order of their seeds.

    Attributes:
        task: Its name in the table of reference scores.
        returns: Sums of raw rewards.
        target_return: In the units of training. None if the model drew its own.
    """

    task: str
    returns: list[float]
    lengths: list[int]
    seeds: list[int]
    target_return: float | None
    protocol: str

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def scale(self) -> str | None:
        return REFERENCES.get(self.task, {}).get("scale")

    @property
    def normalised(self) -> np.ndarray:
        """Each return, with random play at 0 and the reference at 1."""
        random, reference = (float(REFERENCES[self.task][key]) for key in ("random", "reference"))
        return (np.array(self.returns) - random) / (reference - random)


@dataclass(frozen=True)
class Scores:
    """The result of `evaluate`. Print it for a table; `summary` is what `scores.json` holds."""

    games: dict[str, GameScore]
    policy: dict[str, Any]

    @cached_property
    def summary(self) -> dict[str, Any]:
        games = {
            name: vars(game)
            | _estimate([game.returns], lambda means: means[0], "mean")
            | {
                "normalised": float(game.normalised.mean()) if game.scale else None,
                "scale": game.scale,
            }
            for name, game in self.games.items()
        }
        aggregates = {}
        for scale in SCALES:
            if scores := [game.normalised for game in self.games.values() if game.scale == scale]:
                aggregates[scale] = {
                    "games": len(scores),
                    "iqm": _estimate(
                        scores, lambda means: scipy.stats.trim_mean(means, 0.25, axis=0)
                    ),
                    "median": _estimate(scores, lambda means: np.median(means, axis=0)),
                }
        return {
            "format_version": FORMAT_VERSION,
            "games": games,
            "aggregates": aggregates,
            "policy": self.policy,
        }

    def __str__(self) -> str:
        return "\n".join([*self._table(), "", *self._aggregates(), *self._conditions()])

    def _table(self) -> Iterator[str]:
        row = "{:" + str(max(map(len, ["Game", *self.games]))) + "}  {:>10}  {:>20}  {:>10}  {:>8}"
        yield row.format("Game", "Raw score", "95% interval", "Normalised", "Episodes")
        for name, game in self.summary["games"].items():
            normalised = "-" if game["normalised"] is None else f"{game['normalised']:.0%}"
            interval = _span(game["interval"], ",.1f")
            yield row.format(
                name, f"{game['mean']:,.1f}", interval, normalised, len(game["returns"])
            )

    def _aggregates(self) -> Iterator[str]:
        for scale, aggregate in self.summary["aggregates"].items():
            if len(self.games) > 1:
                iqm, median = (
                    f"{estimate['value']:.0%} ({_span(estimate['interval'], '.0%')})"
                    for estimate in (aggregate["iqm"], aggregate["median"])
                )
                count = f"{aggregate['games']} of {len(self.games)}"
                yield f"Over {count} games: IQM {iqm}, median {median}"
            yield f"Normalised: {SCALES[scale]}"

    def _conditions(self) -> Iterator[str]:
        units = "clipped" if self.policy["clips_rewards"] else "raw"
        for name, game in self.games.items():
            if game.target_return is not None:
                yield f"Target return for {name}: {game.target_return:,.6g}, in {units} rewards"
        jpeg = ", frames through JPEG" * self.policy["jpeg"]
        yield from dict.fromkeys(
            f"Protocol: {game.protocol}{jpeg}, seeds {game.seeds[0]} to {game.seeds[-1]}"
            for game in self.games.values()
        )


def _estimate(
    games: Sequence[Any], aggregate: Callable[[np.ndarray], Any], key: str = "value"
) -> dict[str, Any]:
    """A statistic of the games' means. Its 95% interval resamples the episodes within each game."""

    def statistic(*samples: Any, axis: int = -1) -> Any:
        return aggregate(np.array([np.mean(sample, axis=axis) for sample in samples]))

    interval = None
    if min(map(len, games)) > 1:
        result = scipy.stats.bootstrap(
            games, statistic, n_resamples=RESAMPLES, method="percentile", rng=0
        )
        interval = [float(bound) for bound in result.confidence_interval]
    return {key: float(statistic(*games)), "interval": interval}


def _span(interval: Sequence[float] | None, style: str) -> str:
    return " to ".join(format(bound, style) for bound in interval) if interval else "-"
