"""The charts of one model under its rule, which the report and MLflow's runs share."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.figure import Figure

from sweeps.evaluation.results import Setup, SplitName
from sweeps.report import charts, curve_charts, finding_charts


class ModelChart(NamedTuple):
    """A chart of one model under its rule, and the rows that the report draws it from."""

    draw: Callable[[Setup, SplitName], Figure]
    split: SplitName
    caption: str


# A chart over all thresholds is of validation rows, or one could pick a threshold from it by test figures.
CHARTS = {
    "roc": ModelChart(curve_charts.roc, "test", "Nearer the top left is better. The diagonal is chance."),
    "precision_recall": ModelChart(
        curve_charts.precision_recall, "test", "Nearer the top right is better. For a rare class it tells the most."
    ),
    "uncertainty_confusion_matrix": ModelChart(
        charts.uncertainty_confusion, "test", "The red cell is the errors that nobody checks."
    ),
    "confusion_matrix": ModelChart(charts.confusion, "test", "Which class is taken for which, before any referral."),
    "reliability": ModelChart(charts.reliability, "test", "Points under the diagonal are overconfident."),
    "entropy": ModelChart(
        charts.entropy_densities, "validation", "Wrong answers should lie to the right of the threshold."
    ),
    "thresholds": ModelChart(charts.against_threshold, "validation", "How the figures change with the threshold."),
    "risk_coverage": ModelChart(
        charts.risk_coverage, "validation", "The error rate among the cases that it answers, as it answers more."
    ),
    "findings": ModelChart(finding_charts.rates, "test", "Each finding's test means. The dotted line is chance."),
    "outcomes": ModelChart(finding_charts.outcomes, "test", "The cases that are right or wrong, and kept or referred."),
    "loss": ModelChart(
        charts.loss_curves, "validation", "If the validation loss rises while the training loss falls, it overfits."
    ),
}
