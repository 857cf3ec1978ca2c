"""The choice's test figures within groups of rows, with the same intervals as the whole."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sweeps.evaluation.estimates import design_of
from sweeps.evaluation.results import Setup
from sweeps.report.drawing import BLUE, GREY, WIDTH, Chart, chart, wrapped
from sweeps.report.formats import Amount, Table, complement, in_thousands, per_thousand
from sweeps.report.risks import OF_A_RISK, mean_events, risk_cells
from sweeps.report.vocabulary import unit_of, vocabulary_of
from sweeps.store.state import SweepState
from uqtrain.metrics import METRICS
from uqtrain.metrics.intervals import interval_estimates, metric_values

_GROUP, _MISSED = "group", "Missed per 1,000"
_CAPTION = "With 95% intervals. The dotted line is everyone."


def subgroups(setup: Setup, column: str, groups: pd.Categorical) -> Table:
    evaluation, whole, design = setup.evaluation, setup.predictions("test"), design_of(setup, "test")
    rates = [vocabulary_of(evaluation.sweep).overall]
    has_risk, unit = evaluation.sweep.manifest.task.n_outcomes == 2, unit_of(evaluation.sweep)
    rates += ["sensitivity", "specificity"] if has_risk else []
    metrics = [*rates, "coverage", "usen", "missed", *(OF_A_RISK if has_risk else ())]
    codes = groups.codes[evaluation.rows("test")]

    def row(name: str, is_member: np.ndarray | bool) -> dict[str, Any]:
        own = replace(whole, weights=whole.weights * is_member)
        found = interval_estimates(own, design, metric_values(own, list(dict.fromkeys(metrics))))
        return (
            {_GROUP: name, f"rows in a {unit}": Amount(own.size.mean())}
            | {METRICS[metric].title: found[metric] for metric in rates}
            | {"Referred": complement(found["coverage"]), "USen": found["usen"]}
            | {_MISSED: per_thousand(found["missed"])}
            | ({f"events in a {unit}": mean_events(own)} | risk_cells(found) if has_risk else {})
        )

    tested = np.unique(codes[whole.weights > 0])
    rows = [row(str(groups.categories[code]), codes == code) for code in tested]
    everyone = "all rows" if evaluation.sweep.manifest.design.tests_out_of_fold else "all test rows"
    return Table(f"By {column}", "Test means, with 95% intervals.", [*rows, row(everyone, True)])


def in_two(table: Table) -> list[Table]:
    """Return one of `subgroups` as a page has room for it: its decisions, and then any figures of its risks."""
    end = table.columns.index(_MISSED) + 1
    parts = {table.title: table.columns[1:end], f"{table.title}: the risks": table.columns[end:]}
    return [
        Table(title, table.caption, [{name: row[name] for name in [_GROUP, *columns]} for row in table.rows])
        for title, columns in parts.items()
        if columns
    ]


def forest_plots(sweep: SweepState, tables: Callable[[], dict[str, Table]]) -> dict[str, Chart]:
    """Return charts of the `subgroups` of each column, with two figures in each, so that a phone has room for it."""
    pairs = {"subgroups": ("Accuracy", "USen"), "subgroups_referrals": ("Referred per 1,000", _MISSED)}
    if sweep.manifest.task.n_outcomes == 2:
        pairs |= {"subgroups": ("Sensitivity", "Specificity"), "subgroups_risks": ("AUROC", "O/E")}
    captions = {"subgroups_referrals": f"Of {vocabulary_of(sweep).decisions}. {_CAPTION}"}
    return {
        name: Chart(partial(_forest_plot, tables, pair), captions.get(name, _CAPTION)) for name, pair in pairs.items()
    }


@chart
def _forest_plot(by_column: Callable[[], dict[str, Table]], metrics: tuple[str, str]) -> Figure:
    tables = {column: in_thousands(table) for column, table in by_column().items()}
    rows = [(f"{column}: {row[_GROUP]}", row) for column, table in tables.items() for row in table.rows[:-1]]
    first = next(iter(tables.values()))
    names = [wrapped(name, 24) for name, _ in rows]
    lines = 1.6 + max(name.count("\n") for name in names)
    figure = Figure(figsize=(WIDTH, 0.9 + 0.13 * lines * len(rows)), layout="constrained")
    figure.suptitle("By subgroup, test", x=0.01, ha="left", size=10, weight="bold")
    panels = figure.subplots(1, len(metrics), sharey=True)
    for axes, metric in zip(panels, metrics, strict=True):
        found = [row[metric] for _, row in rows]
        axes.hlines(range(len(rows)), [each.low for each in found], [each.high for each in found], color=BLUE)
        axes.plot([each.mean for each in found], range(len(rows)), "o", color=BLUE)
        axes.axvline(first.rows[-1][metric].mean, color=GREY, linestyle=":")
        for end in np.cumsum([len(table.rows) - 1 for table in tables.values()])[:-1]:
            axes.axhline(end - 0.5, color="#cccccc", linewidth=0.8)
        axes.set_title(metric, size=9, weight="normal")
        axes.locator_params("x", nbins=3)
        if metric == "O/E":  # A small group's interval has no upper bound, and would squeeze all others.
            axes.set_xlim(right=min(axes.get_xlim()[1], 2 * np.nanmax([1, *(each.mean for each in found)])))
    panels[0].set_yticks(range(len(rows)), names, size=8)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    return figure
