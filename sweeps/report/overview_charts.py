"""Charts across a sweep's configurations."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sweeps.report.drawing import BLUE, GREY, PALETTE, chart, new_axes, wrapped
from sweeps.report.vocabulary import unit_of
from sweeps.selection.candidates import Candidate
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import defined_mean

_MAX_BOXES = 8


@chart
def spread_over_seeds(ranking: Sequence[Candidate], metric: str) -> Figure:
    shown = list(enumerate(ranking[:_MAX_BOXES], 1))[::-1]
    values = [candidate.values(metric) for _, candidate in shown]
    unit = unit_of(ranking[0].evaluation.sweep, "validation")
    figure, axes = new_axes(f"Spread over {unit}s, validation", fitted=True)
    axes.boxplot(
        [each[~np.isnan(each)] for each in values],
        orientation="horizontal",
        tick_labels=[f"{rank}. {_kind(candidate)}" for rank, candidate in shown],
        showmeans=True,
        medianprops={"color": BLUE},
        meanprops={"marker": "o", "markerfacecolor": BLUE, "markeredgecolor": "none"},
        flierprops={"markersize": 3, "markeredgecolor": GREY},
    )
    axes.set_xlabel(f"{METRICS[metric].title} (the dot is the mean)")
    return figure


@chart
def accuracy_against_uacc(finalists: Sequence[Candidate], behind: Sequence[Candidate]) -> Figure:
    def point(candidate: Candidate) -> tuple[float, float]:
        return candidate.accuracy, float(defined_mean(candidate.values("uacc")))

    figure, axes = new_axes("Accuracy against UAcc, validation", fitted=True)
    kinds: dict[str, tuple[Sequence[Candidate], dict[str, Any]]] = {
        "": ([c for c in finalists if c.shortfall == 0], {"marker": "o"}),
        "falls short": ([c for c in finalists if c.shortfall > 0], {"marker": "x"}),
        "stopped early": (behind, {"marker": "o", "fillstyle": "none"}),
    }
    labels = list(dict.fromkeys(map(_kind, [*finalists, *behind])))
    for label, colour in zip(labels, cycle(PALETTE)):
        axes.plot([], [], "o", color=colour, label=f" {label}")  # A leading _ would hide it.
        for candidates, style in kinds.values():
            points = np.array([point(c) for c in candidates if _kind(c) == label]).reshape(-1, 2)
            axes.plot(*points.T, linestyle="", color=colour, **style)
    front: list[tuple[float, float]] = []
    for accuracy, uacc in sorted((point(c) for c in finalists if c.shortfall == 0), reverse=True):
        if not front or uacc > front[-1][1]:
            front.append((accuracy, uacc))
    if front:
        axes.plot(*np.transpose(front), "s-", color=GREY, markersize=10, fillstyle="none", label="the front")
    for kind, (candidates, style) in kinds.items():
        if kind and candidates:
            axes.plot([], [], linestyle="", color=GREY, label=kind, **style)
    axes.set(xlabel="accuracy", ylabel="UAcc at its own threshold")
    axes.locator_params("x", nbins=5)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _kind(candidate: Candidate) -> str:
    """A blend's label lists its parts, which the leaderboard has room for."""
    return "blend" if candidate.config.blend else wrapped(candidate.config.label, 18)
