"""What the MLflow run of a configuration should hold."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.evaluation.estimates import estimates
from sweeps.evaluation.results import Evaluation, Setup, SplitName
from sweeps.evaluation.tables import summary_table
from sweeps.report import charts, finding_charts
from sweeps.report.drawing import rendered
from sweeps.report.robustness_tables import is_of
from sweeps.report.spreadsheets import write_csv
from sweeps.report.wording import rules_used
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.choice import Choice
from sweeps.selection.criteria import Criteria
from sweeps.selection.rivals import compared
from sweeps.selection.warning_signs import warnings_of
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain.metrics import METRICS
from uqtrain.metrics.statistics import defined_mean

__all__ = ["RunContents", "Series"]

Series = dict[str, list[float]]  # Each metric's values, by step.

_EDITION = 3  # Raise it when the same predictions give other contents, so that stored runs are written again.
_MOST_CURVE_POINTS = 1000
_CHARTS = {
    "uncertainty_confusion_matrix": charts.uncertainty_confusion,
    "thresholds": charts.against_threshold,
    "entropy": charts.entropy_densities,
}
_CHARTS_OF_FINDINGS = {"uncertainty_confusion_matrix": charts.uncertainty_confusion, "findings": finding_charts.rates}
_OF_EACH_FINDING = ("auroc", "auprc", "sensitivity", "specificity", "uacc", "usen", "coverage", "tc", "tu", "fc", "fu")


@dataclass(frozen=True)
class RunContents:
    """`won` is the choice, if this configuration is its winner. `checks` are all that the folder holds."""

    evaluation: Evaluation
    criteria: Criteria
    won: Choice | None = None
    checks: Mapping[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def sweep(self) -> SweepState:
        return self.evaluation.sweep

    @property
    def config(self) -> Configuration:
        return self.evaluation.config

    @property
    def has_figures(self) -> bool:
        return not self.config.failed and self.evaluation.seeds > 0

    @property
    def shows_test(self) -> bool:
        return self.has_figures and bool(self.won or self.config.baseline or self.sweep.manifest.fixed_comparison)

    @property
    def training_seconds(self) -> float:
        return sum(block.provenance.seconds for block in self.sweep.blocks(self.config))

    @property
    def digest(self) -> str:
        """Changes whenever the validation figures or the files would."""
        rules = [getattr(self.criteria, each.name) for each in fields(Criteria) if each.compare]
        state = self.evaluation.seeds, self.has_figures, self.sweep.spec.entropy, self.sweep.manifest.positive, rules
        return hashlib.sha256(json.dumps([_EDITION, state], default=str).encode()).hexdigest()[:12]

    @property
    def stamp(self) -> str:
        """The digest, and then what changes whenever the test figures would."""
        rivals = "".join(f"+{each.config.id}" for each in self.won.baselines) if self.won else ""
        checked = (
            hashlib.sha256(json.dumps(series).encode()).hexdigest()[:8] if (series := self._check_series()) else ""
        )
        return self.digest + ("+test" if self.shows_test else "") + (f"+winner{rivals}" if self.won else "") + checked

    def params(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.config.params.items()}

    def tags(self) -> dict[str, str]:
        sweep, manifest = self.sweep, self.sweep.manifest
        sources = [block.provenance for block in sweep.blocks(self.config)]
        versions = manifest.versions | (sources[0].versions if sources else {})
        tags = {
            "mlflow.runName": sweep.name(self.config)[:250],
            "config_id": self.config.id,
            "label": self.config.label,
            "state": sweep.state(self.config),
            "winner": "true" if self.won else None,
            "baseline": "true" if self.config.baseline else None,
            "score": self._setup().rule.score.name if self.has_figures else None,
            "rules": rules_used(self.criteria.as_json()),
            "warnings": self.won and "\n".join(warnings_of(self.won.winner, self.won, self._compared, 0))[:4000],
            "cause": self.config.cause and self.config.cause[:2000],
            "data.fingerprint": manifest.fingerprint,
            "data.positive": manifest.positive_name,
            "data.positive_guessed": "true" if manifest.positive_guessed else None,
            "data.backbone": manifest.encoding.get("backbone"),
            "data.weights_sha256": manifest.encoding.get("weights_sha256"),
            "device": ", ".join(sorted({source.device for source in sources})),
            **{f"version.{package}": version for package, version in versions.items()},
        }
        return {key: value for key, value in tags.items() if value}

    def validation_series(self) -> Series:
        if not self.has_figures:
            return {}
        setup = self._setup()
        series: Series = {
            "threshold": [setup.threshold],
            "seeds": [self.evaluation.seeds],
            **({"cut": [setup.rule.cut.probability]} if setup.rule.cut else {}),
        }
        series |= self._summary(setup, "validation", "val") | _finding_series(setup, "validation", "val")
        series |= {f"seed.{m}": setup.values(m).tolist() for m in METRICS}
        for name, curves in self.evaluation.loss_curves().items():
            series[f"loss.{name}"] = curves.mean(0)[:_MOST_CURVE_POINTS].tolist()
        return series

    def test_series(self) -> Series:
        series = self._summary(self._setup(), "test", "test") if self.shows_test else {}
        series |= _finding_series(self._setup(), "test", "test") if self.shows_test else {}
        if self.won:
            rivals = {each["method"]: each for each in self._compared["baselines"] if not each["is_winner"]}
            for name, rival in (rivals | {"majority": self._compared["majority"]}).items():
                for metric, lead in rival["difference"].items():
                    key = "test.minus_" + re.sub(r"[^\w .-]", "_", name.replace(":", ".")) + f".{metric}"
                    series |= {key: [lead["mean"]], f"{key}.low": [lead["low"]], f"{key}.high": [lead["high"]]}
        return series | self._check_series()

    def write_charts(self, folder: Path) -> None:
        if self.has_figures:
            setup = self._setup()
            for name, chart in (_CHARTS_OF_FINDINGS if self.sweep.manifest.has_findings else _CHARTS).items():
                (folder / f"{name}.png").write_bytes(rendered(chart(setup, "validation"), "png"))

    def write_summary(self, folder: Path) -> None:
        """A loser's test figures are left out, since showing them invites choosing on them."""
        if self.has_figures:
            splits: list[SplitName] = ["validation", "test"] if self.shows_test else ["validation"]
            write_csv([summary_table(self._setup().evaluation, splits)], folder / "summary.csv")

    def _check_series(self) -> Series:
        """What `validate` and `stress` found of this configuration. They are left out once its rule is another."""
        series: Series = {}
        for key, record in self.checks.items():
            for found in [record, *record.get("baselines", ()), *record.get("runners_up", ())]:
                if self.has_figures and found["config_id"] == self.config.id and is_of(found, self._setup().as_json()):
                    series |= _stress_series(found) if key == "stress" else _outside_series(record, found)
        return series

    @cached_property
    def _compared(self) -> dict[str, Any]:
        assert self.won is not None
        return compared(self.won.winner, self.won)

    def _setup(self) -> Candidate:
        return assess(self.evaluation, self.criteria)

    def _summary(self, setup: Setup, split: SplitName, prefix: str) -> Series:
        series: Series = {}
        for metric, estimate in estimates(setup, split).items():
            key = f"{prefix}.{metric}"
            series |= {key: [estimate.mean]} | {f"{key}.{p}": [getattr(estimate, p)] for p in ("std", "low", "high")}
            if estimate.seeds < self.evaluation.seeds:
                series[f"{key}.seeds"] = [estimate.seeds]
        return {key: np.array(values, float).tolist() for key, values in series.items()}


def _finding_series(setup: Setup, split: SplitName, prefix: str) -> Series:
    """Each finding's means, as `val.finding.<name>.<metric>`. MLflow's keys take only some characters."""
    series: Series = {}
    for label, (name, rule) in enumerate((setup.rules_by_finding() or {}).items()):
        key = f"{prefix}.finding." + re.sub(r"[^\w -]", "_", name)[:100]
        key += f"_{label}" if f"{key}.auroc" in series else ""
        view = list(setup.evaluation.views)[1 + label]
        series |= {f"{key}.{m}": [float(defined_mean(setup.values(m, split, view)))] for m in _OF_EACH_FINDING}
        series |= {f"{key}.{part}": [value] for part, value in rule.items() if split == "validation"}
    return series


def _outside_series(record: dict[str, Any], found: dict[str, Any]) -> Series:
    prefix = f"outside.{record['name']}"
    series = {f"{prefix}.{key}": [float(record[key])] for key in ("rows", "batch_differs", "overlap")}
    for metric, estimate in found["metrics"].items():
        series |= {f"{prefix}.{metric}": [estimate["mean"]]}
        series |= {f"{prefix}.{metric}.{end}": [estimate[end]] for end in ("low", "high")}
    return series


def _stress_series(found: dict[str, Any]) -> Series:
    """The step is the severity, with clean rows at 0."""
    series: Series = {}
    clean, *shifts = found["shifts"]
    for shift in shifts:
        for figure in ("accuracy", "referred", "missed", "missed_without_guard"):
            series.setdefault(f"stress.{shift['name']}.{figure}", [clean[figure]]).append(shift[figure])
    return series
