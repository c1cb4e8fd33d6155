"""Each method's scores over its seeds, in each task and over all that share a scale."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tf_dt.evaluation.scores import GameScore
from tf_dt.runs.evaluations import main_evaluation
from tf_dt.runs.reports import statistics
from tf_dt.runs.reports.groups import Group
from tf_dt.runs.reports.privacy import numbered, without_folders
from tf_dt.runs.reports.records import Record
from tf_dt.runs.reports.statistics import Estimate

MOST_IN_PAIRS = 12
"""Methods whose probability of improvement is given, from the highest IQM down."""


class Task(NamedTuple):
    """Scores are pooled or compared only if all three are equal."""

    data: str
    environment: str
    protocol: str


@dataclass(frozen=True)
class Result:
    """One method in one task.

    Attributes:
        method: With the checkpoint and inference settings, if they are not the run's own.
        swept: The target return, if this is a point of a sweep.
        games: One for each seed.
        logs: The mean return of the data.
    """

    method: str
    task: Task
    swept: float | None
    games: list[GameScore]
    logs: float | None

    @property
    def means(self) -> np.ndarray:
        return np.array([game.mean for game in self.games])

    @functools.cached_property
    def mean(self) -> Estimate:
        """Its interval is over the seeds or, for a single run, over that run's episodes."""
        samples = self.means if len(self.games) > 1 else np.array(self.games[0].returns)
        return statistics.estimate(statistics.mean, samples[:, None])

    def normalised(self, scores: Any) -> Any:
        """None without a reference."""
        ends = self.games[0].reference
        return None if ends is None or scores is None else (scores - ends[0]) / (ends[1] - ends[0])


@dataclass(frozen=True)
class Comparison:
    """Methods in the same tasks.

    Attributes:
        scale: What several tasks are normalised by. A single task has raw scores.
        scores: By method, `[seeds, tasks]`, from the highest IQM down.
        logs: The IQM of the logs' returns.
    """

    title: str
    scale: str | None
    scores: dict[str, np.ndarray]
    logs: float | None

    @functools.cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        kinds = [statistics.iqm, statistics.mean] + [statistics.median] * bool(self.scale)
        return {
            method: {kind.__name__: statistics.estimate(kind, table) for kind in kinds}
            for method, table in self.scores.items()
        }

    @functools.cached_property
    def improvements(self) -> dict[str, dict[str, Estimate]]:
        """For each method, the probability that it beats each other one."""
        best = list(self.scores)[:MOST_IN_PAIRS]
        found: dict[str, dict[str, Estimate]] = {method: {} for method in best}
        for place, ours in enumerate(best):
            for theirs in best[place + 1 :]:
                tables = self.scores[ours], self.scores[theirs]
                value, low, high = statistics.estimate(statistics.improvement, *tables)
                found[ours][theirs] = Estimate(value, low, high)
                bounds = (None, None) if low is None or high is None else (1 - high, 1 - low)
                found[theirs][ours] = Estimate(1 - value, *bounds)
        return found if len(best) > 1 else {}


def results_of(groups: Sequence[Group]) -> list[Result]:
    found: dict[tuple[str, Task, float | None], Result] = {}
    for group in groups:
        for record in group.records:
            for variant, environment, game in _main_games(record):
                swept = variant.get("target_return")
                method = group.method + variant_name(variant, without="target_return")
                task = Task(group.data, *map(without_folders, (environment, game.protocol)))
                logs = record.logged.mean_in(environment, game.task) if record.logged else None
                empty = Result(method, task, swept, [], logs)
                found.setdefault((method, task, swept), empty).games.append(game)
    return list(found.values())


def variant_name(variant: dict[str, Any], without: str = "") -> str:
    """Such as `@best,kappa=0`, to follow a method's name."""
    checkpoint = f"@{variant['checkpoint']}" if "checkpoint" in variant else ""
    others = [f",{key}={x}" for key, x in variant.items() if key not in ("checkpoint", without)]
    return without_folders(checkpoint + "".join(others))


def task_titles(results: Sequence[Result]) -> dict[Task, str]:
    tasks = list(dict.fromkeys(result.task for result in results))
    names = [x.environment + f", trained on {x.data}" * bool(x.data) for x in tasks]
    return dict(zip(tasks, numbered(names), strict=True))


def comparisons_of(results: Sequence[Result]) -> Iterator[Comparison]:
    """One for each set of tasks on one scale, and one for each task that has no such company."""
    cells = {(x.method, x.task): x for x in results if x.swept is None}
    pools: dict[tuple[str, Any], list[Task]] = {}
    for (method, task), result in cells.items():
        game = result.games[0]
        pools.setdefault((method, game.scale if game.reference else task), []).append(task)
    titles, methods = task_titles(results), dict.fromkeys(method for method, _ in cells)
    for tasks in {frozenset(tasks): tasks for tasks in pools.values()}.values():
        rows = {
            method: [cells[method, task] for task in tasks]
            for method in methods
            if all((method, task) in cells for task in tasks)
        }
        comparison = _compare(rows, "; ".join(titles[task] for task in tasks))
        if max(map(len, comparison.scores.values())) > 1 or (len(tasks) > 1 and len(rows) > 1):
            yield comparison


def _compare(rows: dict[str, list[Result]], title: str) -> Comparison:
    first = next(iter(rows.values()))
    scale = first[0].games[0].scale if len(first) > 1 else None

    def scaled(result: Result, scores: Any) -> Any:
        return result.normalised(scores) if scale else scores

    tables = {}
    for method, row in rows.items():
        seeds = min(len(result.games) for result in row)  # So that the tasks weigh the same.
        tables[method] = np.stack([scaled(x, x.means[:seeds]) for x in row], axis=1)
    ranked = sorted(tables, key=lambda method: -statistics.iqm(tables[method]))
    logs = [scaled(result, result.logs) for result in first]
    logs_iqm = None if None in logs else float(statistics.iqm(np.array([logs])))
    return Comparison(title, scale, {method: tables[method] for method in ranked}, logs_iqm)


def _main_games(record: Record) -> Iterator[tuple[dict[str, Any], str, GameScore]]:
    """For each variant and environment, its score in the main one of the evaluations with both."""
    seen = {
        (json.dumps(scores.variant, sort_keys=True), name): scores.variant
        for scores in record.evaluations
        for name in scores.games
    }
    for (_, name), variant in seen.items():
        main = main_evaluation([x for x in record.evaluations if name in x.games], variant)
        assert main is not None
        yield dict(sorted(variant.items())), name, main.games[name]
