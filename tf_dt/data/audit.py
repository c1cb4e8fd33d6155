"""What to know about a data set before training on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_dt.data.episodes import Episodes
from tf_dt.data.suspicions import suspicions
from tf_dt.specs import describe_observation

PERCENTILES = (0, 10, 25, 50, 75, 90, 100)
BINS = 10
BAR_WIDTH = 40


@dataclass(frozen=True)
class Audit:
    """Print it for a report; `summary` is the same as plain data."""

    summary: dict[str, Any]

    def __str__(self) -> str:
        data = self.summary
        total = data["reward_sum"]
        dropped = "".join(f" + {count:,} dropped ({why})" for why, count in data["dropped"].items())
        lines = [
            f"Episodes     {data['episodes']:,}, of which {data['terminal_episodes']:,} terminal",
            f"Steps        {data['steps']:,}",
            f"Rows read    {data['rows_read']:,} = {data['steps']:,} kept{dropped}",
            f"Reward sum   {total:{',.2f' if abs(total) >= 1 else '.3g'}}",
            f"Observation  {data['observation']}",
            f"Action       {data['action']}",
        ]
        if data["columns"]:
            roles = (f"{role}={','.join(names)}" for role, names in data["columns"].items())
            lines.append(f"Columns      {'  '.join(roles)}")
        if data["unused"]:
            lines.append(f"Unused keys  {', '.join(data['unused'])}")
        for name, task in data["tasks"].items():
            units = "clipped rewards" if task["clipped_rewards"] else "rewards"
            percentiles = "  ".join(
                f"{p}%: {x:,.6g}" for p, x in task["return_percentiles"].items()
            )
            lines += [
                "",
                f"{name}: {task['episodes']:,} episodes, {task['steps']:,} steps, "
                f"mean sum of {units} {task['mean_return']:,.6g}",
                f"  {percentiles}",
                *_draw_histogram(**task["histogram"], line=task["top_10_percent_from"]),
            ]
        findings = [f"  {finding}" for finding in data["suspicious"]]
        return "\n".join(
            [*lines, "", "Suspicious:" if findings else "Nothing suspicious.", *findings]
        )


def audit(episodes: Episodes) -> Audit:
    """Counts, returns and oddities. What the readers noted is of the whole source."""
    tasks = episodes.by_task()
    return Audit(
        {
            "episodes": len(episodes),
            "steps": episodes.steps,
            "reward_sum": float(episodes.returns().sum()),
            "terminal_episodes": int(episodes.table["terminal"].sum()),
            "rows_read": episodes.steps + episodes.index.dropped.total(),
            "dropped": dict(episodes.index.dropped),
            "observation": describe_observation(episodes.spec.observation),
            "action": str(episodes.spec.action),
            "columns": {role: list(x) for task in episodes.tasks for role, x in task.columns if x},
            "fingerprint": episodes.fingerprint,
            "tasks": {name: _describe_task(task) for name, task in tasks.items()},
            "suspicious": suspicions(episodes, tasks),
            "unused": sorted(episodes.index.unused),
        }
    )


def _describe_task(episodes: Episodes) -> dict[str, Any]:
    returns = episodes.returns()
    low, high = returns.min(), returns.max()
    edges = np.linspace(low, high, 1 + (BINS if high - low > 1e-9 * abs(high) else 1))
    counts, _ = np.histogram(returns, edges)
    return {
        "environment": episodes.tasks[0].environment,
        "episodes": len(episodes),
        "steps": episodes.steps,
        "clipped_rewards": any(task.clipped_rewards for task in episodes.tasks),
        "mean_return": float(returns.mean()),
        "return_percentiles": {str(p): float(np.percentile(returns, p)) for p in PERCENTILES},
        "top_10_percent_from": float(episodes.top_fraction(0.1).returns().min()),
        "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
    }


def _draw_histogram(counts: list[int], edges: list[float], line: float) -> list[str]:
    marked = np.clip(np.searchsorted(edges, line, side="right") - 1, 0, len(counts) - 1)
    rows = []
    for number, count in enumerate(counts):
        bar = "#" * -(-BAR_WIDTH * count // max(counts))
        mark = f"  <- top 10% from {line:,.6g}" * int(number == marked)
        rows.append(
            f"  {edges[number]:10,.5g} to {edges[number + 1]:<10,.5g} {bar} {count:,}{mark}"
        )
    return rows
