"""What a report says of the risk, on test rows and on outside data."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sweeps.evaluation.estimates import estimates
from sweeps.evaluation.results import Setup
from sweeps.evaluation.risks import RiskCurves, risk_views, risks_on_test
from sweeps.report import risk_charts
from sweeps.report.drawing import Chart
from sweeps.report.formats import Amount, Table, shown
from sweeps.report.vocabulary import unit_of
from uqtrain.metrics import METRICS, Predictions
from uqtrain.metrics.calibration import risks_and_events
from uqtrain.metrics.definitions import CALIBRATION

OF_A_RISK = ("auroc", *CALIBRATION)
_CAPTIONS = {
    "calibration": "Above the diagonal the risks are too low, and below it too high. Bars are 95% intervals.",
    "decision_curve": "Take the threshold from what acting costs. The model helps if it is above both lines there.",
    "risks": "The less the two overlap, the better. The last bar includes all higher risks.",
}


class RisksOnTest:
    """The tables and charts of a choice's risks. Their curves are computed once, when they are first needed."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._views = setup, list(risk_views(setup))

    def charts(self) -> dict[str, Chart]:
        def draw(name: str) -> Figure:
            return _charts(self._curves, "test", self._figures)[name].draw()

        return {name: Chart(partial(draw, name), caption) for name, caption in _CAPTIONS.items() if self._views}

    def tables(self) -> dict[str, Table]:
        if not self._views:
            return {}
        sweep, rows, benefits = self._setup.evaluation.sweep, [], []
        kind = "finding" if sweep.manifest.task.is_multilabel else "class"
        for view, own, figures in zip(self._views, self._curves, self._figures, strict=True):
            events = mean_events(self._setup.predictions("test", view))
            rows.append({kind: own.name, f"events in a {unit_of(sweep)}": events} | risk_cells(figures))
            named = {kind: own.name} if len(self._views) > 1 else {}
            curve = own.decision_curve
            benefits += [dict(zip(curve, values, strict=True)) | named for values in zip(*curve.values(), strict=True)]
        caption = "Test means, with 95% intervals. The slope and O/E are best at 1, and the intercept at 0."
        return {
            "calibration": Table("Calibration", caption, rows),
            "decision_curve": Table("Decision curve", "Test means of the net benefit at each threshold.", benefits),
        }

    @cached_property
    def _curves(self) -> list[RiskCurves]:
        return risks_on_test(self._setup)

    @cached_property
    def _figures(self) -> list[risk_charts.Figures]:
        return [estimates(self._setup, "test", view, OF_A_RISK) for view in self._views]


def outside_charts(record: Mapping[str, Any]) -> dict[str, Chart]:
    """Return those of what `validate` stored. Without labels, or from an earlier release, it has none."""
    if not (stored := record.get("risks")):
        return {}
    curves = [RiskCurves(*(each[field] for field in RiskCurves._fields)) for each in stored]
    return _charts(curves, "outside data", [each["metrics"] for each in stored])


def risk_cells(figures: risk_charts.Figures) -> dict[str, Any]:
    return {METRICS[name].title: shown(name, figures[name]) for name in OF_A_RISK}


def mean_events(predictions: Predictions) -> Amount:
    """Return how many rows of a seed have the positive class, or how many findings they have."""
    return Amount(sum(np.mean((part.weights * risks_and_events(part)[1]).sum(1)) for part in predictions.parts))


def _charts(curves: Sequence[RiskCurves], where: str, figures: Sequence[risk_charts.Figures]) -> dict[str, Chart]:
    drawn = {
        "calibration": partial(risk_charts.calibration, curves, where, figures),
        "decision_curve": partial(risk_charts.decision_curve, curves, where),
        "risks": partial(risk_charts.by_outcome, curves, where),
    }
    return {name: Chart(drawn[name], caption) for name, caption in _CAPTIONS.items()}
