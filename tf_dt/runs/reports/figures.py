"""A report's figures, as PNG. A run has the same colour in all of them."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tf_dt.runs.reports.records import Record

GROUPS = ["score", "normalised_score", "train", "validation", "throughput"]
PALETTE = [str(colour) for colour in TABLEAU_COLORS.values()]
LINES = ["solid", "dashed", "dotted"]


def style(number: int) -> dict[str, Any]:
    turn, place = divmod(number, len(PALETTE))
    return {"color": PALETTE[place], "linestyle": LINES[turn % len(LINES)]}


def learning_curves(records: Sequence[Record]) -> Iterator[tuple[str, bytes]]:
    """One for each tag that some run has logged more than once, or that is its loss."""
    tags = {
        tag for r in records for tag, x in r.curves.items() if len(x) > 1 or tag == "train/loss"
    }
    for group in GROUPS:
        for tag in sorted(tags, key=lambda tag: (not tag.endswith("/loss"), tag)):
            if tag.startswith(f"{group}/"):
                axes = _axes(height=2.6)
                for number, record in enumerate(records):
                    if curve := record.curves.get(tag):
                        marker = "." if len(curve) < 20 else None
                        axes.plot(list(curve), list(curve.values()), marker=marker, **style(number))
                axes.set_xlabel("Step")
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
                yield tag, _png(axes)


def score_intervals(records: Sequence[Record]) -> Iterator[tuple[str, bytes]]:
    """One for each environment: every run's episodes, their mean and its interval."""
    games = [record.main_scores for record in records]
    for name in dict.fromkeys(name for scored in games for name in scored):
        numbers = [number for number, scored in enumerate(games) if name in scored]
        axes = _axes(height=0.8 + 0.3 * len(numbers))
        for row, number in enumerate(numbers):
            game, colour = games[number][name], style(number)["color"]
            axes.plot(game["returns"], [row] * len(game["returns"]), "|", color=colour, alpha=0.3)
            axes.plot(game["interval"] or [game["mean"]] * 2, [row, row], color=colour, lw=3)
            axes.plot(game["mean"], row, "o", color=colour, markeredgecolor="white")
        labels = [_shortened(records[number].name) for number in numbers]
        axes.set_yticks(range(len(numbers)), labels, parse_math=False, fontsize=8)
        axes.set(xlabel="Raw score", ylim=(len(numbers) - 0.5, -0.5))
        yield name, _png(axes)


def _shortened(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:10]}…{name[-17:]}"


def _axes(height: float) -> Axes:
    axes = Figure((4.4, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: Axes) -> bytes:
    picture = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()
