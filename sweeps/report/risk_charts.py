"""Charts that judge the risk, with a panel for the positive class, or for each class or finding."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps.evaluation.risks import RiskCurves
from sweeps.report.drawing import BLUE, GREY, ORANGE, PALETTE, WIDTH, chart, new_axes, wrapped
from sweeps.report.formats import cell_text, shown
from uqtrain.metrics.definitions import CALIBRATION

Figures = Mapping[str, Any]  # Estimates by metric, perhaps as JSON.

_PANELS_A_ROW = 2


@chart
def calibration(risks: Sequence[RiskCurves], where: str, figures: Sequence[Figures]) -> Figure:
    def draw(axes: Axes, own: RiskCurves) -> None:
        smooth, groups = own.smooth, own.groups
        top = min(1, 1.1 * max([0.01, *smooth["risk"], *smooth["observed"], *groups["risk"], *groups["high"]]))
        axes.plot([0, 1], [0, 1], ":", color=GREY, label="calibrated")
        axes.plot(smooth["risk"], smooth["observed"], color=BLUE, label="smoothed")
        axes.vlines(groups["risk"], groups["low"], groups["high"], color="black", linewidth=0.7)
        axes.plot(groups["risk"], groups["observed"], "o", color="black", markersize=3, label="equal groups of cases")
        axes.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
        _write_figures(axes, figures[risks.index(own)], with_intervals=len(risks) == 1)

    return _panels(risks, f"Calibration, {where}", draw, "predicted risk", "observed share")


@chart
def decision_curve(risks: Sequence[RiskCurves], where: str) -> Figure:
    def draw(axes: Axes, own: RiskCurves) -> None:
        curve = own.decision_curve
        axes.plot(curve["threshold"], curve["model"], color=BLUE, label="act on the model", zorder=3)
        axes.plot(curve["threshold"], curve["all"], "--", color=ORANGE, label="on all")
        axes.plot(curve["threshold"], curve["none"], ":", color="black", label="on none")
        most = np.nanmax([0.001, curve["model"][0], curve["all"][0]])
        # Beyond its high risks the model acts on few, and beyond the prevalence acting on all does harm.
        last = min(1, max(0.05, own.by_outcome["edges"][-1], 1.2 * most))
        axes.set(xlim=(0, last), ylim=(-0.25 * most, 1.1 * most))

    return _panels(risks, f"Decision curve, {where}", draw, "threshold for acting on the risk", "net benefit")


@chart
def by_outcome(risks: Sequence[RiskCurves], where: str) -> Figure:
    def draw(axes: Axes, own: RiskCurves) -> None:
        edges = own.by_outcome["edges"]
        for outcome, colour in (("without", BLUE), ("with", ORANGE)):
            rows = np.array(own.by_outcome[outcome])
            shares = rows / (rows.sum() or 1)
            axes.stairs(shares, edges, fill=True, color=colour, alpha=0.5, label=f"cases {outcome} it")
        axes.set_xlim(0, edges[-1])

    return _panels(risks, f"Risks by outcome, {where}", draw, "predicted risk", "share of those cases")


def _write_figures(axes: Axes, figures: Figures, *, with_intervals: bool) -> None:
    """They go in the corner that the points leave free."""
    estimates = [shown(metric, figures[metric]) for metric in CALIBRATION]
    texts = [cell_text(each if with_intervals else each.mean) for each in estimates]
    text = "\n".join(map(" ".join, zip(["slope", "intercept", "O/E"], texts, strict=True)))
    x, y, across, upright = (0.98, 0.03, "right", "bottom") if estimates[2].mean > 1.1 else (0.03, 0.97, "left", "top")
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 1}
    axes.text(x, y, text, ha=across, va=upright, size=8, transform=axes.transAxes, bbox=box)


def _panels(
    risks: Sequence[RiskCurves], title: str, draw: Callable[[Axes, RiskCurves], None], x: str, y: str
) -> Figure:
    if len(risks) == 1:
        figure, axes = new_axes(title, left=0.18, legend_below=True)
        axes.set(xlabel=f"{x} of {_short(risks[0].name)}", ylabel=y)
        panels = [axes]
    else:
        figure, panels = _grid(title, [each.name for each in risks], x, y)
    entries: dict[str, Any] = {}
    for axes, own in zip(panels, risks, strict=True):
        draw(axes, own)
        if own.referred:
            axes.axvspan(*own.referred, color=PALETTE[4], alpha=0.15, linewidth=0, label="referred", zorder=0)
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), list(entries), loc="lower center", ncols=2)
    return figure


def _short(name: str) -> str:
    return f"“{name}”" if len(name) <= 20 else "the positive class"


def _grid(title: str, names: list[str], x: str, y: str) -> tuple[Figure, list[Axes]]:
    """Its margins are set in inches, since fitting them to so many panels is slow."""
    names = [wrapped(name, 24) for name in names]
    columns, rows = min(len(names), _PANELS_A_ROW), math.ceil(len(names) / _PANELS_A_ROW)
    heading = 0.15 * (1 + max(name.count("\n") for name in names))
    width, height = WIDTH, 1.1 + (1.85 + heading) * rows
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.7 / width, "right": 1 - 0.15 / width, "top": 1 - (0.45 + heading) / height}
    figure.subplots_adjust(**margins, bottom=1 / height, wspace=0.3, hspace=(0.45 + heading) / 1.45)
    figure.suptitle(title, x=0.7 / width, y=1 - 0.08 / height, ha="left", size=10, weight="bold")
    figure.supxlabel(x, y=0.5 / height, size=9)
    figure.supylabel(y, x=0.08 / width, size=9)
    panels = [figure.add_subplot(rows, columns, number) for number in range(1, len(names) + 1)]
    for axes, name in zip(panels, names, strict=True):
        axes.set_title(name, size=9, weight="normal")
        axes.locator_params(nbins=4)
        axes.grid()
    return figure, panels
