"""What `validate` and `stress` found of a run's model: the main figures as metrics, and all of them as tables."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from sweeps.evaluation.results import ALL, Setup
from sweeps.report.formats import markdown_text
from sweeps.report.robustness_tables import subject
from sweeps.report.site_texts import site_text
from sweeps.selection.checks import Check, Checks, Record
from sweeps.selection.criteria import Criteria
from sweeps.selection.transfer import Transfer
from sweeps.tracking.runs import Series
from sweeps.tracking.view import headline_metrics
from uqtrain.data.spreadsheets import write_csv

OUTSIDE_FILE, STRESS_FILE = "outside.csv", "stress.csv"
CHECK_TAGS = re.compile(r"outside\..+\.(outcome|judged)$|stress\.judged$")

# A stored `missed` of `stress` counts the guard. Here it is the model's own, as every other `missed` is.
_RENAMED = {"missed": "missed_with_guard", "missed_without_guard": "missed"}
_OF_STRESS = ("accuracy", "referred", "missed", "missed_with_guard")


@dataclass(frozen=True)
class RunChecks:
    """The checks of one configuration. They stay when its rule changes, and say which rule they judged."""

    criteria: Criteria
    outside: list[Check]
    stress: Check | None

    @classmethod
    def of(cls, checks: Checks, setup: Setup, criteria: Criteria) -> Self:
        return cls(criteria, checks.outside(setup), checks.stress(setup))

    @property
    def all(self) -> list[Check]:
        return [*self.outside, *([self.stress] if self.stress else [])]

    def tags(self) -> dict[str, str]:
        tags = {"stress.judged": _judged(self.stress)} if self.stress else {}
        for check in self.outside:
            tags[f"outside.{check.name}.outcome"] = self._transfer(check).outcome
            tags[f"outside.{check.name}.judged"] = _judged(check)
        return tags

    def markdown(self) -> str:
        """Return a line for each site."""
        return "".join(f"- {markdown_text(site_text(self._transfer(check)))}\n" for check in self.outside)

    def series(self) -> Series:
        """The step of a stress test's figure is the severity, with clean rows at 0."""
        series: Series = {}
        for check in self.outside:
            series |= {f"outside.{check.name}.{key}": {0: float(value)} for key, value in self._figures(check).items()}
        if self.stress:
            clean, *shifts = map(_renamed, self.stress.record["shifts"])
            for shift in shifts:
                for figure in _OF_STRESS:
                    steps = series.setdefault(f"stress.{shift['name']}.{figure}", {0: clean[figure]})
                    steps[shift["severity"]] = shift[figure]
        return series

    def write_tables(self, folder: Path) -> None:
        if self.outside:
            write_csv(map(_outside_table, self.outside), folder / OUTSIDE_FILE)
        if self.stress:
            write_csv([_stress_table(self.stress)], folder / STRESS_FILE)

    def _transfer(self, check: Check) -> Transfer:
        return Transfer(check, self.criteria.aimed_rates)

    def _figures(self, check: Check) -> dict[str, float]:
        record = check.record
        figures: dict[str, float] = {}
        for metric in filter(record["metrics"].__contains__, headline_metrics(self.criteria)):
            estimate = record["metrics"][metric]
            figures |= {metric: estimate["mean"], f"{metric}.low": estimate["low"], f"{metric}.high": estimate["high"]}
        figures |= {key: record[key] for key in ("rows", "batch_differs", "overlap")}
        figures["unfamiliar"] = record["metrics"]["unfamiliar"]["mean"]
        if risks := check.stored.get("risks"):
            figures["prevalence_differs"] = any(each["prevalence"]["differs"] for each in risks)
            if len(risks) == 1:
                figures["prevalence"] = risks[0]["prevalence"]["outside"]["mean"]
        return figures


def _judged(check: Check) -> str:
    return f"{'Its present' if check.is_current else 'An earlier'} rule: {subject(check.record)}"[:2000]


def _renamed(figures: Record) -> Record:
    return {_RENAMED.get(key, key): value for key, value in figures.items()}


def _outside_table(check: Check) -> pd.DataFrame:
    tasks = {ALL: check.record["metrics"]} | check.record.get("findings", {})
    rows = [
        {"site": check.name, "task": task, "metric": metric} | {part: own[part] for part in ("mean", "low", "high")}
        for task, metrics in tasks.items()
        for metric, own in metrics.items()
    ]
    return pd.DataFrame(rows).assign(judged=_judged(check))


def _stress_table(check: Check) -> pd.DataFrame:
    rows = []
    for shift in map(_renamed, check.record["shifts"]):
        intervals = _renamed(shift.pop("intervals", {}))  # An earlier release's record has none.
        about = {"corruption": shift.pop("name"), "severity": shift.pop("severity"), "level": shift.pop("level", "")}
        for metric, mean in shift.items():
            low, high = intervals.get(metric, (None, None))
            rows.append(about | {"metric": metric, "mean": mean, "low": low, "high": high})
    return pd.DataFrame(rows).assign(judged=_judged(check))
