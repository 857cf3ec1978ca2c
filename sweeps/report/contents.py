"""Which tables and figures a report has."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

from sweeps.evaluation.results import Setup, SplitName
from sweeps.report import (
    case_tables,
    charts,
    choice_tables,
    curve_charts,
    finding_charts,
    overview_charts,
    robustness_tables,
    rule_table,
)
from sweeps.report.formats import Table
from sweeps.search.importance import importances
from sweeps.selection.choice import Choice
from sweeps.store.state import SweepState

__all__ = ["checks", "figures", "tables"]

Charts = dict[str, tuple[Callable[[Setup, SplitName], Figure], SplitName]]

_FEW_CLASSES = 4
_CHARTS: Charts = {
    "roc": (curve_charts.roc, "test"),
    "precision_recall": (curve_charts.precision_recall, "test"),
    "uncertainty_confusion_matrix": (charts.uncertainty_confusion, "test"),
}
# A chart over all thresholds is of validation rows, or one could pick a threshold from it by test figures.
_CHARTS_OF_CLASSES: Charts = {
    "confusion_matrix": (charts.confusion, "test"),
    "reliability": (charts.reliability, "test"),
    "entropy": (charts.entropy_densities, "validation"),
    "thresholds": (charts.against_threshold, "validation"),
    "risk_coverage": (charts.risk_coverage, "validation"),
}
_CHARTS_OF_FINDINGS: Charts = {
    "findings": (finding_charts.rates, "test"),
    "outcomes": (finding_charts.outcomes, "test"),
}


def tables(
    sweep: SweepState, choice: Choice, found: dict[str, Any], columns: Sequence[str], *, cases: bool
) -> dict[str, Table]:
    """By the names of their files. `found` is the verdict."""
    winner, side_by_side = choice.winner, sweep.manifest.fixed_comparison and len(choice.ranking) > 1
    on_test = choice.in_order_of_proposal if side_by_side else [winner]
    has_many_classes = len(sweep.classes) > _FEW_CLASSES and not sweep.manifest.has_findings
    made = {
        "findings": choice_tables.findings(found, with_intervals=True),
        "baselines": choice_tables.baselines(found, with_intervals=True),
        "rules": rule_table.rules(choice),
        "prediction_sets": choice_tables.prediction_sets(found),
        "leaderboard": _leaderboard(choice, found),
        "pareto_front": choice_tables.front(found),
        **({"methods": choice_tables.methods_on_test(choice)} if side_by_side else {}),
        "runners_up": choice_tables.runners_up(choice),
        "figures": choice_tables.figures(found),
        "by_class": case_tables.breakdown(winner, None),
        **{f"breakdown_{n}": case_tables.breakdown(winner, c, binned=True) for n, c in enumerate(columns, 1)},
        **({"mistakes": case_tables.common_mistakes(winner)} if has_many_classes else {}),
        "per_class": case_tables.per_class(on_test, case_tables.ORDINARY, "Per class: ordinary metrics"),
        "per_class_uncertainty": case_tables.per_class(
            on_test, case_tables.UNCERTAINTY, "Per class: uncertainty metrics"
        ),
        "percentage_uncertainty": case_tables.percentage_uncertainty(on_test),
        **({"confidently_wrong": case_tables.confidently_wrong(winner)} if cases else {}),
    }
    return {name: table for name, table in made.items() if table.rows}


def checks(sweep: SweepState, choice: Choice, *, cases: bool) -> list[dict[str, Any]]:
    """The sections for what `validate` and `stress` have stored. Their notes may name files."""
    sections = []
    for key, record in sweep.folder.read_checks().items():
        is_stress, told = key == "stress", record if cases else record | {"notes": []}
        tables = robustness_tables.stress_tables if is_stress else robustness_tables.outside_tables
        sections.append(
            {
                "key": key.replace("/", "_"),
                "command": "stress" if is_stress else "validate",
                "is_current": robustness_tables.is_of(record, choice.winner.as_json()),
                "tables": tables(record),
                "remarks": [] if is_stress else robustness_tables.outside_remarks(told),
            }
        )
    return sections


def figures(sweep: SweepState, choice: Choice) -> dict[str, Figure]:
    winner, objective = choice.winner, choice.criteria.objectives[0]
    wanted = _CHARTS | (_CHARTS_OF_FINDINGS if sweep.manifest.has_findings else _CHARTS_OF_CLASSES)
    drawn = {name: chart(winner, split) for name, (chart, split) in wanted.items()}
    if winner.evaluation.loss_curves():
        drawn["loss"] = charts.loss_curves(winner, "validation")
    drawn["spread"] = overview_charts.spread_over_seeds(choice.ranking, objective)
    drawn["accuracy_uacc"] = overview_charts.accuracy_against_uacc(choice.ranking, choice.behind)
    if weights := importances([*choice.ranking, *choice.behind]):
        drawn["importances"] = overview_charts.importance_bars(weights, objective)
    if stressed := sweep.folder.read_checks().get("stress"):
        drawn["stress"] = overview_charts.stress_chart(stressed)
    return drawn


def _leaderboard(choice: Choice, found: dict[str, Any]) -> Table:
    """With pooled USen if a requirement is judged by it, since a mean may seem to miss what is met."""
    table, required = choice_tables.leaderboard(found), choice.criteria.requirements
    if choice.winner.findings or not any((each.metric, each.class_name) == ("usen", None) for each in required):
        return table
    candidates = zip(table.rows, [*choice.ranking, *choice.behind], strict=True)
    return replace(table, rows=[row | {"USen, pooled": rule_table.pooled(each, "usen")} for row, each in candidates])
