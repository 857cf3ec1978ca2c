"""Charts of one configuration with several findings a row."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps.evaluation.results import Setup, SplitName
from sweeps.report.drawing import BLUE, GREY, ORANGE, PALETTE, chart, new_axes, wrapped
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import defined_mean

_INCHES_A_LINE = 0.16


@chart
def rates(setup: Setup, split: SplitName) -> Figure:
    figure, axes, views = _row_for_each_finding(setup, f"Each finding, {split}")
    for metric, colour, marker in zip(("auroc", "sensitivity", "specificity"), PALETTE, "o^v", strict=False):
        means = [defined_mean(setup.values(metric, split, view)) for view in views]
        axes.plot(means, range(len(views)), marker, color=colour, label=METRICS[metric].title)
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set_xlim(0, 1)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@chart
def outcomes(setup: Setup, split: SplitName) -> Figure:
    """Each finding's uncertainty confusion matrix, as one bar."""
    figure, axes, views = _row_for_each_finding(setup, f"What becomes of 1,000 cases, {split}")
    cells = {"fc": ("wrong, kept", ORANGE), "tu": ("wrong, referred", PALETTE[4])}
    cells |= {"fu": ("right, referred", PALETTE[5]), "tc": ("right, kept", BLUE)}
    counts = np.array([[setup.values(cell, split, view).sum() for view in views] for cell in cells])
    shares = 1000 * counts / np.maximum(counts.sum(0), 1)
    for (label, colour), own, end in zip(cells.values(), shares, shares.cumsum(0), strict=True):
        axes.barh(range(len(views)), own, left=end - own, color=colour, label=label)
    axes.set_xlim(0, 1000)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _row_for_each_finding(setup: Setup, title: str) -> tuple[Figure, Axes, list[str]]:
    views = setup.evaluation.class_views
    figure, axes = new_axes(title, fitted=True)
    names = [wrapped(view, 24) for view in views]
    lines = 1.4 + max(name.count("\n") for name in names)
    figure.set_figheight(max(figure.get_figheight(), 1 + _INCHES_A_LINE * lines * len(views)))
    axes.set_yticks(range(len(views)), names)
    axes.set_ylim(len(views) - 0.4, -0.6)
    return figure, axes, views
