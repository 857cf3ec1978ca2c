"""Which tables and charts a report has. Each has a line here, and its place in `page.html.jinja`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from sweeps.evaluation.columns import Columns
from sweeps.report import (
    case_tables,
    choice_tables,
    overview_charts,
    rule_table,
    trade_off_chart,
)
from sweeps.report.check_sections import Section, outside_sites, site_sections, stress_section
from sweeps.report.drawing import Chart
from sweeps.report.effects import effect_charts, effect_tables
from sweeps.report.files import file_name
from sweeps.report.formats import Table
from sweeps.report.inputs_alone import InputsAlone, inputs_alone
from sweeps.report.model_charts import CHARTS
from sweeps.report.predictors import predictor_charts, predictor_tables
from sweeps.report.risks import RisksOnTest
from sweeps.report.subgroups import forest_plots, subgroups
from sweeps.report.trade_off import Sliders
from sweeps.report.vocabulary import unit_of, vocabulary_of
from sweeps.selection.verdict import Verdict

_FEW_CLASSES = 4


class Contents:
    """The tables and charts of one verdict, by the names of their files. A chart is computed when it is drawn.

    Attributes:
        columns: Those of the source that get subgroups.
        cases: Whether single cases may be shown.
    """

    def __init__(self, verdict: Verdict, columns: Sequence[str], *, cases: bool = True) -> None:
        self.verdict, self.columns, self.cases = verdict, columns, cases
        self._risks = RisksOnTest(verdict.winner)
        self.sites, self.stress = site_sections(verdict, cases=cases), stress_section(verdict)

    @cached_property
    def sliders(self) -> Sliders:
        return Sliders(self.verdict.choice)

    @cached_property
    def subgroups(self) -> dict[str, Table]:
        """Each column's table."""
        source = Columns(self.verdict.sweep)
        return {column: subgroups(self.verdict.winner, column, source.groups(column)) for column in self.columns}

    @cached_property
    def inputs_alone(self) -> InputsAlone | None:
        return inputs_alone(self.verdict.winner)

    def tables(self) -> dict[str, Table]:
        verdict, sweep, choice, winner = self.verdict, self.verdict.sweep, self.verdict.choice, self.verdict.winner
        side_by_side = sweep.manifest.fixed_comparison and len(choice.ranking) > 1
        on_test = choice.in_order_of_proposal if side_by_side else [winner]
        has_many_classes = sweep.manifest.task.n_outcomes > _FEW_CLASSES
        made = {
            "finding_outcomes": choice_tables.finding_outcomes(verdict),
            "findings": choice_tables.findings(verdict, with_intervals=True),
            "triage": choice_tables.triage(verdict, with_intervals=True),
            **({"inputs_alone": self.inputs_alone.table} if self.inputs_alone else {}),
            "baselines": choice_tables.baselines(verdict, with_intervals=True),
            "sites": choice_tables.sites(verdict, with_intervals=True),
            "outside": outside_sites(verdict),
            "rules": rule_table.rules(choice),
            "prediction_sets": choice_tables.prediction_sets(verdict),
            "leaderboard": _leaderboard(verdict),
            "pareto_front": choice_tables.front(verdict),
            **({"methods": choice_tables.methods_on_test(choice)} if side_by_side else {}),
            "runners_up": choice_tables.runners_up(choice),
            "figures": choice_tables.figures(verdict),
            "by_class": case_tables.breakdown(winner, None),
            **({"mistakes": case_tables.common_mistakes(winner)} if has_many_classes else {}),
            "per_class": case_tables.per_class(on_test, case_tables.ORDINARY, "Per class: ordinary metrics"),
            "per_class_uncertainty": case_tables.per_class(
                on_test, case_tables.UNCERTAINTY, "Per class: uncertainty metrics"
            ),
            "percentage_uncertainty": case_tables.percentage_uncertainty(on_test),
            **({"confidently_wrong": case_tables.confidently_wrong(winner)} if self.cases else {}),
            **effect_tables(choice),
            **predictor_tables(choice, cases=self.cases),
            **self._risks.tables(),
            **{name: table for section in self._checks for name, table in section.tables.items()},
            "trade_off": self.sliders.table(),
        }
        for column, table in self.subgroups.items():
            made[file_name(f"subgroups {column}", made)] = table
            made[file_name(f"breakdown {column}", made)] = case_tables.breakdown(winner, column, binned=True)
        return {name: table for name, table in made.items() if table.rows}

    def charts(self) -> dict[str, Chart]:
        sweep, choice, winner = self.verdict.sweep, self.verdict.choice, self.verdict.winner
        names = ["roc", "precision_recall", "uncertainty_confusion_matrix", *vocabulary_of(sweep).charts]
        if choice.criteria.aims:  # A triage has no threshold to vary.
            names = [name for name in names if name not in {"entropy", "thresholds"}]
        names += ["loss"] if winner.evaluation.loss_curves() else []
        found = {
            name: Chart(partial(CHARTS[name].draw, winner, CHARTS[name].split), CHARTS[name].caption) for name in names
        }
        objective = choice.criteria.objectives[0]
        found["spread"] = Chart(
            partial(overview_charts.spread_over_seeds, choice.ranking, objective),
            f"The first of the leaderboard. A box holds half of the {unit_of(sweep, 'validation')}s.",
        )
        found["accuracy_uacc"] = Chart(
            partial(overview_charts.accuracy_against_uacc, choice.ranking, choice.behind),
            "Each point is a configuration. Nearer the top right is better.",
        )
        found |= {name: Chart(*each) for name, each in (effect_charts(choice) | predictor_charts(choice)).items()}
        found["trade_off"] = Chart(
            lambda: trade_off_chart.printed(self.sliders), "Each point is the best model and rule for one aim."
        )
        found |= forest_plots(sweep, lambda: self.subgroups) if self.columns else {}
        return found | self.charts_of_checks() | self._risks.charts()

    def charts_of_checks(self) -> dict[str, Chart]:
        """Return the only charts that `validate` and `stress` change."""
        return {name: chart for section in self._checks for name, chart in section.charts.items()}

    @property
    def _checks(self) -> list[Section]:
        return [*self.sites, *([self.stress] if self.stress else [])]


def _leaderboard(verdict: Verdict) -> Table:
    """With pooled USen if a requirement is judged by it, since a mean may seem to miss what is met."""
    table, choice = choice_tables.leaderboard(verdict), verdict.choice
    required = choice.criteria.requirements
    if choice.winner.findings or not any((each.metric, each.class_name) == ("usen", None) for each in required):
        return table
    candidates = zip(table.rows, [*choice.ranking, *choice.behind], strict=True)
    return replace(table, rows=[row | {"USen, pooled": rule_table.pooled(each, "usen")} for row, each in candidates])
