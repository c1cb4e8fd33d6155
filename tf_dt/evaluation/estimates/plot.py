"""Predicted against logged actions."""

import io
import math

from matplotlib.figure import Figure

from tf_dt.errors import InputError
from tf_dt.evaluation.estimates.results import Estimates

MOST_PANELS, MOST_POLICIES, COLUMNS = 32, 6, 4


def plot_actions(estimates: Estimates) -> bytes:
    """A panel for each dimension of each policy's actions, along the first episode."""
    if not estimates.traces:
        raise InputError("Estimates that were read from a file have no actions to plot.")
    shown = list(zip(estimates.policies, estimates.traces, strict=True))[:MOST_POLICIES]
    panels = min(MOST_PANELS, shown[0][1].logged.shape[1])
    columns = min(COLUMNS, panels)
    rows = math.ceil(panels / columns)
    size = max(6.0, 3.0 * columns), (0.6 + 1.7 * rows) * len(shown)
    figure = Figure(size, layout="constrained")
    parts = figure.subfigures(len(shown), squeeze=False).flat
    for part, (policy, trace) in zip(parts, shown, strict=True):
        part.suptitle(policy.name, parse_math=False, fontsize=10)
        part.supxlabel("Step of one episode", fontsize=9)
        for at, dimension in enumerate(policy.action_errors.dimensions[:panels]):
            axes = part.add_subplot(rows, columns, at + 1)
            axes.plot(trace.logged[:, at], color="0.6", lw=2, label="logged")
            axes.plot(trace.predicted[:, at], color="tab:blue", lw=1, label="predicted")
            axes.set_title(dimension.name, parse_math=False, fontsize=9)
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8)
        part.legend(*axes.get_legend_handles_labels(), loc="upper right", ncols=2, fontsize=8)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
