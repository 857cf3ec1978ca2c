"""The chart of a stress test: what the damage costs in referrals, beside the errors that are still missed."""

import numpy as np
from matplotlib.figure import Figure

from sweeps.report.drawing import BLUE, ORANGE, WIDTH, chart, wrapped
from sweeps.selection.checks import Record

_SERIES = {"without the guard": ("_without_guard", ORANGE, -0.17), "with the guard": ("", BLUE, 0.17)}


@chart
def stress_chart(record: Record) -> Figure:
    """Return a row for each level of each corruption. A record of an earlier release has no intervals."""
    shifts = record["shifts"]
    names = [f"{each['name']}\n{wrapped(each['level'], 24)}".strip() for each in shifts]
    lines = 1.3 + max(name.count("\n") for name in names)
    figure = Figure(figsize=(WIDTH, 1.2 + 0.13 * lines * len(shifts)), layout="constrained")
    figure.suptitle("Referrals and missed errors as the damage grows", x=0.01, ha="left", size=10, weight="bold")
    panels, places = figure.subplots(1, 2, sharey=True), np.arange(len(shifts))
    for axes, name in zip(panels, ("referred", "missed"), strict=True):
        for label, (suffix, colour, offset) in _SERIES.items():
            means = [1000 * each[name + suffix] for each in shifts]
            axes.plot(means, places + offset, "o", color=colour, markersize=3.5, label=label, clip_on=False)
            if "intervals" in shifts[0]:
                ends = 1000 * np.array([each["intervals"][name + suffix] for each in shifts], float)
                axes.hlines(places + offset, *ends.T, color=colour, linewidth=1)
        for place in places[1:]:
            if shifts[place]["name"] != shifts[place - 1]["name"]:
                axes.axhline(place - 0.5, color="#cccccc", linewidth=0.8)
        axes.set_title(f"{name.capitalize()} per 1,000", size=9, weight="normal")
        axes.set_xlim(left=0)
        axes.locator_params("x", nbins=3)
        axes.grid(axis="x")
    panels[0].set_yticks(places, names, size=8)
    panels[0].set_ylim(len(shifts) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
