"""The few test figures that go with the verdict. What counts cases is per 1,000, and a rate is a fraction."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sweeps.report.formats import complement
from sweeps.report.vocabulary import vocabulary_of
from sweeps.report.wording import triage_rates
from sweeps.selection.verdict import Verdict
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import Estimate


class Figure(NamedTuple):
    """A figure as text, with its 95% interval and a few words on what it means."""

    title: str
    value: str
    interval: str
    meaning: str


def headline_figures(verdict: Verdict) -> list[Figure]:
    test, manifest = verdict.test, verdict.sweep.manifest
    ill = "findings present" if manifest.positive_name is None else f"“{manifest.positive_name}” cases"
    referred = verdict.case_zones.referred if verdict.case_zones else complement(test["coverage"])
    missed = f"{vocabulary_of(verdict.sweep).decisions} are wrong and not referred"
    counts = [
        _figure(
            "Referred per 1,000",
            referred,
            lambda share: f"{1000 * share:,.0f}",
            "cases go to a person" + ", for any finding" * bool(verdict.findings),
        ),
        _figure("Missed per 1,000", test["missed"], lambda share: f"{1000 * share:.1f}", missed),
    ]
    meanings = {"auroc": "of the risks; 0.5 is chance"}
    if verdict.criteria.aims:
        of_limits = {
            "sensitivity": f"of {ill} are not ruled out",
            "specificity": "of the others are not ruled in",
            "npv": "of those ruled out are rightly so",
            "precision": "of those ruled in are rightly so",
        }
        meanings |= {name: of_limits[name] for name in triage_rates(verdict)}
    else:
        meanings["accuracy"] = "are right, before any referral"
        if manifest.task.n_outcomes == 2:
            meanings |= {
                "sensitivity": f"of {ill} are found, referred or not",
                "specificity": "of the others are called so, referred or not",
            }
        meanings |= {"uacc": "are right and kept, or wrong and referred", "usen": "of errors are caught by referral"}
    titles = {name: METRICS[name].title for name in meanings} | {"precision": "PPV"}
    return counts + [_figure(titles[name], test[name], "{:.3f}".format, meaning) for name, meaning in meanings.items()]


def _figure(title: str, figure: Estimate, text: Callable[[float], str], meaning: str) -> Figure:
    if math.isnan(figure.mean):
        return Figure(title, "n/a", "", meaning)
    interval = "" if math.isnan(figure.low) else f"{text(figure.low)} to {text(figure.high)}"
    return Figure(title, text(figure.mean), interval, meaning)
