"""Charts across a sweep's configurations."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from sweeps.report.drawing import BLUE, GREY, ORANGE, PALETTE, chart, new_axes, wrapped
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


@chart
def stress_chart(record: dict[str, Any]) -> Figure:
    """A panel for each corruption, from clean rows to the worst."""
    names = list(dict.fromkeys(shift["name"] for shift in record["shifts"][1:]))
    rows = math.ceil(len(names) / 3)
    figure = Figure(figsize=(10.5, 0.9 + 2.1 * rows), layout="constrained")
    panels = list(figure.subplots(rows, 3, sharey=True, squeeze=False).flat)
    for axes, name in zip(panels, names, strict=False):
        own = _course(record, name)
        axes.plot([1 - shift["accuracy"] for shift in own], ":", color=GREY, label="wrong")
        axes.plot(
            [shift["missed_without_guard"] for shift in own], "o-", color=ORANGE, label="missed without the guard"
        )
        axes.plot([shift["missed"] for shift in own], "o-", color=BLUE, label="missed with the guard", zorder=3)
        for rank, (other, colour) in enumerate(zip(record["runners_up"], PALETTE[2:], strict=False), 2):
            label = wrapped(f"the same for {rank}. {other['configuration']}", 30)
            axes.plot([shift["missed"] for shift in _course(other, name)], color=colour, linewidth=1, label=label)
        axes.set_xticks(range(len(own)), ["clean", *(wrapped(shift["level"], 13) for shift in own[1:])], size=8)
        axes.set_title(name)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(True)
    for unused in panels[len(names) :]:
        unused.remove()
    panels[0].set_ylim(bottom=0)
    figure.supylabel("share of rows", size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _kind(candidate: Candidate) -> str:
    """A blend's label lists its parts, which the leaderboard has room for."""
    return "blend" if candidate.config.blend else wrapped(candidate.config.label, 18)


def _course(record: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [shift for shift in record["shifts"] if shift["name"] in {"clean", name}]
