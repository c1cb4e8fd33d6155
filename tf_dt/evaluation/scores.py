"""Scores: raw, normalised and aggregated over games, with intervals and their protocol."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from tf_dt.envs.references import SCALES, published_reference

FORMAT_VERSION = 2
RESAMPLES = 2000
_RETURNS_RESAMPLED_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class GameScore:
    """The episodes of one environment, in the order of their seeds.

    Attributes:
        returns: Sums of raw rewards.
        target_return: In the units of training. None if the model drew its own.
        scale: What the normalised scores are relative to, if there are any.
        reference_scores: The returns at 0% and 100%. Format 1 left them to the published table.
    """

    task: str
    returns: list[float]
    lengths: list[int]
    seeds: list[int]
    target_return: float | None
    protocol: str
    scale: str | None = None
    reference_scores: tuple[float, float] | None = None

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def reference(self) -> tuple[float, float] | None:
        published = published_reference(self.scale or "", self.task)
        return self.reference_scores or (published.scores if published else None)

    @property
    def normalised(self) -> np.ndarray | None:
        """Each return, with random play at 0 and the reference at 1."""
        if not (ends := self.reference):
            return None
        return (np.array(self.returns) - ends[0]) / (ends[1] - ends[0])


@dataclass(frozen=True)
class Scores:
    """The result of `evaluate`. Print it for a table; `summary` is what `scores.json` holds."""

    games: dict[str, GameScore]
    policy: dict[str, Any]

    @property
    def variant(self) -> dict[str, Any]:
        """What sets it apart from its run's own policy: a checkpoint, a swept target, settings."""
        return self.policy.get("variant", {})

    @cached_property
    def summary(self) -> dict[str, Any]:
        games = {
            name: vars(game)
            | _estimate([game.returns], lambda means: means[0], "mean")
            | {"normalised": None if (scores := game.normalised) is None else float(scores.mean())}
            for name, game in self.games.items()
        }
        aggregates = {}
        for scale in SCALES:
            on_scale = [game.normalised for game in self.games.values() if game.scale == scale]
            if normalised := [scores for scores in on_scale if scores is not None]:
                aggregates[scale] = {
                    "games": len(normalised),
                    "iqm": _estimate(
                        normalised, lambda means: scipy.stats.trim_mean(means, 0.25, axis=0)
                    ),
                    "median": _estimate(normalised, lambda means: np.median(means, axis=0)),
                }
        return {
            "format_version": FORMAT_VERSION,
            "games": games,
            "aggregates": aggregates,
            "policy": self.policy,
        }

    def __str__(self) -> str:
        return "\n".join(
            [*self._table(), "", *self._aggregates(), *self._targets(), *self.protocols()]
        )

    def _table(self) -> Iterator[str]:
        rows: list[tuple[str, ...]] = [
            ("Environment", "Raw score", "95% interval", "Normalised", "Episodes")
        ]
        return aligned(
            rows + [(x, *score_cells(game)) for x, game in self.summary["games"].items()]
        )

    def _aggregates(self) -> Iterator[str]:
        for scale, aggregate in self.summary["aggregates"].items():
            if len(self.games) > 1:
                iqm, median = (
                    f"{_percent(estimate['value'])} "
                    f"({' to '.join(map(_percent, estimate['interval'] or ())) or '-'})"
                    for estimate in (aggregate["iqm"], aggregate["median"])
                )
                count = f"{aggregate['games']} of {len(self.games)}"
                yield f"Over {count} games: IQM {iqm}, median {median}"
            yield f"Normalised: {SCALES[scale]}"

    def _targets(self) -> Iterator[str]:
        units = "clipped" if self.policy["clips_rewards"] else "raw"
        for name, game in self.games.items():
            if game.target_return is not None:
                yield f"Target return for {name}: {game.target_return:,.6g}, in {units} rewards"

    def protocols(self) -> Iterator[str]:
        jpeg = ", frames through JPEG" * self.policy["jpeg"]
        yield from dict.fromkeys(
            f"Protocol: {game.protocol}{jpeg}, seeds {game.seeds[0]} to {game.seeds[-1]}"
            for game in self.games.values()
        )


def score_cells(game: dict[str, Any]) -> tuple[str, ...]:
    """From a game's summary: its raw score, interval, normalised score and episodes."""
    style = score_format(game["mean"], game["interval"])
    normalised = "-" if game["normalised"] is None else _percent(game["normalised"])
    raw = format(game["mean"], style), _span(game["interval"], style)
    return *raw, normalised, f"{len(game['returns']):,}"


def aligned(rows: Sequence[Sequence[str]], names: int = 1) -> Iterator[str]:
    """The lines of a table, whose first `names` columns are aligned left and the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        left, right = (
            map(str.ljust, row[:names], widths),
            map(str.rjust, row[names:], widths[names:]),
        )
        yield "   ".join([*left, *right])


def score_format(mean: float, interval: Sequence[float] | None = None) -> str:
    """A format that shows a score to three digits, and tells the ends of its interval apart."""
    width = interval[1] - interval[0] if interval else 0.0
    size = max(abs(mean), width / 100)
    if not 0 < size < math.inf:
        return ",.1f"
    decimals = 2 - math.floor(math.log10(size))
    if width > size * 1e-7:  # A narrower one is only rounding.
        decimals = max(decimals, -math.floor(math.log10(width)))
    return ".2e" if size < 1e-6 else f",.{max(decimals, 1)}f"


def _percent(share: float) -> str:
    return format(share, ".1%" if 0 < abs(share) < 0.1 else ".0%")


def _estimate(
    games: Sequence[Any], aggregate: Callable[[np.ndarray], Any], key: str = "value"
) -> dict[str, Any]:
    """A statistic of the games' means. Its 95% interval resamples the episodes within each game."""

    def statistic(*samples: Any, axis: int = -1) -> Any:
        return aggregate(np.array([np.mean(sample, axis=axis) for sample in samples]))

    interval = None
    if min(map(len, games)) > 1:
        batch = max(1, _RETURNS_RESAMPLED_AT_ONCE // sum(map(len, games)))
        result = scipy.stats.bootstrap(
            games, statistic, n_resamples=RESAMPLES, batch=batch, method="percentile", rng=0
        )
        interval = [float(bound) for bound in result.confidence_interval]
    return {key: float(statistic(*games)), "interval": interval}


def _span(interval: Sequence[float] | None, style: str) -> str:
    return " to ".join(format(bound, style) for bound in interval) if interval else "-"
