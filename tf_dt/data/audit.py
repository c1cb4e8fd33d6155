"""What to know about a data set before training on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_dt.data.episodes import Episodes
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
        dropped = "".join(f" + {count:,} dropped ({why})" for why, count in data["dropped"].items())
        lines = [
            f"Episodes     {data['episodes']:,}, of which {data['terminal_episodes']:,} terminal",
            f"Steps        {data['steps']:,}",
            f"Rows read    {data['rows_read']:,} = {data['steps']:,} kept{dropped}",
            f"Reward sum   {data['reward_sum']:,.2f}",
            f"Observation  {data['observation']}",
            f"Action       {data['action']}",
        ]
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
    """Counts, returns and oddities. Dropped rows and oddities are those of the whole source."""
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
            "fingerprint": episodes.fingerprint,
            "tasks": {name: _describe_task(task) for name, task in episodes.by_task().items()},
            "suspicious": _suspicions(episodes),
        }
    )


def _describe_task(episodes: Episodes) -> dict[str, Any]:
    returns = episodes.returns()
    counts, edges = np.histogram(
        returns.astype(np.float32).astype(float), BINS if np.ptp(returns) else 1
    )
    return {
        "environment": episodes.spec.tasks[0].environment,
        "episodes": len(episodes),
        "steps": episodes.steps,
        "clipped_rewards": any(task.clipped_rewards for task in episodes.spec.tasks),
        "mean_return": float(returns.mean()),
        "return_percentiles": {str(p): float(np.percentile(returns, p)) for p in PERCENTILES},
        "top_10_percent_from": float(episodes.top_fraction(0.1).returns().min()),
        "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
    }


def _suspicions(episodes: Episodes) -> list[str]:
    index = episodes.index
    found = [*index.faults.values(), *(f"{kind}: {n:,}" for kind, n in index.suspicious.items())]
    for key, moments in index.moments.items():
        if constant := np.flatnonzero(np.equal(moments.low, moments.high)).tolist():
            listed = ", ".join(map(str, constant[:10])) + ", …" * (len(constant) > 10)
            found.append(
                f"{key} is constant in {len(constant)} of {len(moments.low)} features: {listed}"
            )
    for name, task in episodes.by_task().items():
        if not task.returns().any():
            found.append(
                f"{name} has no reward: every return is 0, so a target return means nothing"
            )
    return found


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
