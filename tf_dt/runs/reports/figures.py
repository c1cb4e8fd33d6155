"""A report's figures, as PNG. A method has the same colour in all of them."""

import functools
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from tf_dt.runs.curves import Curve
from tf_dt.runs.reports import statistics
from tf_dt.runs.reports.comparisons import Comparison, Result, task_titles
from tf_dt.runs.reports.groups import Group
from tf_dt.runs.reports.statistics import Estimate

Styles: TypeAlias = Mapping[str, dict[str, Any]]
Pictures: TypeAlias = Iterator[tuple[str, bytes]]

SECTIONS = ["score", "normalised_score", "train", "validation", "throughput"]
PALETTE = [str(colour) for colour in TABLEAU_COLORS.values()]
LINES = ["solid", "dashed", "dotted"]
LOGS: dict[str, Any] = {"color": "#444", "linestyle": "dashed", "linewidth": 1}
MOST_POINTS = 500


def styles_for(methods: Iterable[str]) -> Styles:
    places = {name: divmod(n, len(PALETTE)) for n, name in enumerate(dict.fromkeys(methods))}
    return {
        name: {"color": PALETTE[place], "linestyle": LINES[turn % len(LINES)]}
        for name, (turn, place) in places.items()
    }


def learning_curves(groups: Sequence[Group], styles: Styles) -> Pictures:
    """For each data set, each tag that some run has logged more than once, and the loss."""
    for data in dict.fromkeys(group.data for group in groups):
        own = [group for group in groups if group.data == data]
        records = [record for group in own for record in group.records]
        tags = {t for r in records for t, x in r.curves.items() if len(x) > 1 or t == "train/loss"}
        for section in SECTIONS:
            chosen = [tag for tag in tags if tag.startswith(f"{section}/")]
            for tag in sorted(chosen, key=lambda tag: (not tag.endswith("/loss"), tag)):
                axes = _axes(height=2.6)
                for group in own:
                    if curves := [r.curves[tag] for r in group.records if tag in r.curves]:
                        _draw_curves(axes, curves, styles[group.method])
                if section == "score" and (logged := records[0].logged):
                    name = tag.removeprefix("score/")
                    _mark_logs(axes, logged.mean_in(name, name), vertical=False)
                axes.set_xlabel("Step")
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
                yield tag + f", trained on {data}" * bool(data), _png(axes)


def score_intervals(results: Sequence[Result], styles: Styles) -> Pictures:
    """For each task: every method's seeds, or a single run's episodes, and their mean."""
    for task, title in task_titles(results).items():
        if rows := [x for x in results if x.task == task and x.swept is None]:
            axes = _intervals({x.method: x.mean for x in rows}, styles)
            for row, x in enumerate(rows):
                marks = x.means if len(x.games) > 1 else x.games[0].returns
                colour = styles[x.method]["color"]
                axes.plot(marks, [row] * len(marks), "|", color=colour, alpha=0.5, markersize=11)
            _mark_logs(axes, rows[0].logs, vertical=True)
            axes.set_xlabel("Raw score")
            yield title, _png(axes)


def sweeps(results: Sequence[Result], styles: Styles) -> Pictures:
    """For each task, the score against the target return."""
    for task, title in task_titles(results).items():
        points = [x for x in results if x.task == task and x.swept is not None]
        if not points:
            continue
        axes, points = _axes(height=3), sorted(points, key=lambda x: x.swept or 0)
        for method in dict.fromkeys(x.method for x in points):
            own = [x for x in points if x.method == method]
            columns = zip(*(_bounded(x.mean) for x in own), strict=True)
            _band(axes, [x.swept for x in own], Estimate(*map(np.array, columns)), styles[method])
        ends = [points[0].swept or 0, points[-1].swept or 0]
        axes.plot(ends, ends, color="#999", linewidth=1, linestyle="dotted", label="Target")
        _mark_logs(axes, points[0].logs, vertical=False)
        axes.legend(frameon=False, fontsize=8)
        axes.set(xlabel="Target return, in training's units", ylabel="Raw score")
        yield title, _png(axes)


def comparison_figures(comparison: Comparison, styles: Styles) -> Pictures:
    bars = _intervals({name: x["iqm"] for name, x in comparison.aggregates.items()}, styles)
    profiles = _axes(height=2.8)
    every = np.concatenate([table.ravel() for table in comparison.scores.values()])
    margin = 0.05 * (np.ptp(every) or abs(every[0]) or 1)
    thresholds = np.linspace(every.min() - margin, every.max() + margin, 200)
    for method, table in comparison.scores.items():
        above = functools.partial(statistics.profile, thresholds=thresholds)
        _band(profiles, thresholds, statistics.estimate(above, table), styles[method])
    profiles.set_ylabel("Share of runs above it")
    _mark_logs(bars, comparison.logs, vertical=True)
    for title, axes in [("IQM", bars), ("Performance profile", profiles)]:
        axes.set_xlabel("Normalised score" if comparison.scale else "Raw score")
        if comparison.scale:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        yield title, _png(axes)


def _draw_curves(axes: Axes, curves: Sequence[Curve], style: dict[str, Any]) -> None:
    """The mean at the steps that all seeds have. Where some lack a step, each is drawn alone."""
    shared = sorted(set.intersection(*map(set, curves)))
    if shared:
        steps = [*shared[: -1 : max(1, len(shared) // MOST_POINTS)], shared[-1]]
        values = np.array([[curve[step] for step in steps] for curve in curves])
        _band(axes, steps, statistics.mean_curve(values), style)
    for curve in curves:
        if len(curve) > len(shared):
            axes.plot(list(curve), list(curve.values()), linewidth=0.6, alpha=0.6, **style)


def _band(axes: Axes, x: Any, estimate: Estimate, style: dict[str, Any]) -> None:
    axes.plot(x, estimate.value, marker="." if len(x) < 20 else None, **style)
    if estimate.low is not None and estimate.high is not None:
        axes.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.18, lw=0)


def _intervals(estimates: Mapping[str, Estimate], styles: Styles) -> Axes:
    axes = _axes(height=1.1 + 0.3 * len(estimates))
    for row, (method, estimate) in enumerate(estimates.items()):
        (value, *ends), colour = _bounded(estimate), styles[method]["color"]
        axes.plot(ends, [row, row], color=colour, lw=3)
        axes.plot(value, row, "o", color=colour, markeredgecolor="white", zorder=3)
    labels = [name if len(name) <= 28 else f"{name[:10]}…{name[-17:]}" for name in estimates]
    axes.set_yticks(range(len(labels)), labels, parse_math=False, fontsize=8)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return axes


def _bounded(estimate: Estimate) -> list[float]:
    """The value and its bounds, which are the value again if there are none."""
    return [float(estimate.value if x is None else x) for x in estimate]


def _mark_logs(axes: Axes, value: float | None, vertical: bool) -> None:
    if value is None:
        return
    (axes.axvline if vertical else axes.axhline)(value, **LOGS)
    place = (value, 1.0) if vertical else (1.0, value)
    along = axes.get_xaxis_transform() if vertical else axes.get_yaxis_transform()
    align = "center" if vertical else "right"
    axes.text(*place, "Logs", transform=along, ha=align, va="bottom", fontsize=8, color="#444")


def _axes(height: float) -> Axes:
    axes = Figure((4.4, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: Axes) -> bytes:
    picture = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()
