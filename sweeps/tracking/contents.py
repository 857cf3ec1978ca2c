"""What the MLflow run of a configuration should hold."""

import hashlib
import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from sweeps.evaluation.estimates import estimates
from sweeps.evaluation.results import ALL, Evaluation, Setup, SplitName
from sweeps.report.brief import Brief
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.checks import Checks
from sweeps.selection.criteria import Criteria
from sweeps.selection.verdict import Verdict
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from sweeps.tracking.checks import RunChecks
from sweeps.tracking.parameters import parameters, run_name
from sweeps.tracking.runs import Series
from sweeps.tracking.view import Eligibility, main_metrics
from uqtrain.metrics import METRICS
from uqtrain.metrics.definitions import CALIBRATION
from uqtrain.metrics.statistics import defined_mean, defined_std

# How the keys of `validation_series` and `test_series` begin. Any other metric of a run is left alone.
VALIDATION_KEYS = re.compile(r"(val|seed|loss)\.|compare/|(threshold|seeds|cut|refers_(from|to)_risk)$")
TEST_KEYS = re.compile(r"(test|outside|stress)\.")

_EDITION = 5  # Raise it when the same predictions give other contents, so that stored runs are written again.
_MAX_CURVE_POINTS = 1000
_OF_EACH_FINDING = ["auroc", "auprc", "sensitivity", "specificity", "uacc", "usen", "coverage", "tc", "tu", "fc", "fu"]
_OF_EACH_FINDING += [*CALIBRATION, "overlooked", "false_alarms"]

Figures = dict[str, float]


@dataclass(frozen=True)
class RunContents:
    """A configuration's parameters, tags and metrics.

    Attributes:
        leads: Whether it is among the few that are worth every metric's seeds and interval.
        won: The verdict, if this configuration is its winner.
        checks: All that `validate` and `stress` have stored in the folder.
        varied: The settings that have several values in the sweep.
    """

    evaluation: Evaluation
    criteria: Criteria
    eligibility: Eligibility
    leads: bool
    won: Verdict | None
    checks: Checks
    varied: list[str]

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
        """A loser's test figures are left out, since showing them invites choosing on them."""
        return self.has_figures and bool(self.won or self.config.baseline or self.sweep.manifest.fixed_comparison)

    @property
    def is_in_full(self) -> bool:
        """Whether it has a table, and intervals and seeds for more than the main metrics."""
        return self.has_figures and (self.leads or self.config.baseline)

    @property
    def has_charts(self) -> bool:
        """They take longer than all else in a run, and one that was raced out cannot be chosen."""
        return self.is_in_full and self.sweep.state(self.config) != "raced_out"

    @property
    def training_seconds(self) -> float:
        return sum(block.provenance.seconds for block in self.sweep.blocks(self.config))

    @cached_property
    def setup(self) -> Candidate:
        return self.won.winner if self.won else assess(self.evaluation, self.criteria)

    @cached_property
    def validation_digest(self) -> str:
        """Changes whenever the validation figures would."""
        rules = [getattr(self.criteria, each.name) for each in fields(Criteria) if each.compare]
        seeds, manifest = self.evaluation.seeds, self.sweep.manifest
        rules += [bool(self.won), len(self.sweep.configurations)] if self.criteria.guarantee else []
        return digest(_EDITION, seeds, self.has_figures, manifest.spec.entropy, manifest.positive, rules)

    @cached_property
    def own_checks(self) -> RunChecks:
        if not self.has_figures:
            return RunChecks(self.criteria, [], None)
        return RunChecks.of(self.checks, self.setup, self.criteria)

    @property
    def test_digest(self) -> str:
        choice = self.won.choice if self.won else None
        rivals = choice and [each.config.id for each in choice.baselines]
        if choice and self.sweep.manifest.design.tests_out_of_fold:  # The whole field is in its test figures.
            rivals = [f"{each.config.id} {each.evaluation.seeds}" for each in [*choice.ranking, *choice.behind]]
        return digest(self.validation_digest, self.shows_test, rivals, self.own_checks.series())

    def params(self) -> dict[str, str]:
        return parameters(self.config, self.varied)

    def description(self) -> str:
        """Return it as Markdown. Only the winner has one, and a run that has been judged at another site."""
        return Brief.of(self.won).markdown() if self.won else self.own_checks.markdown()

    def tags(self) -> dict[str, str | None]:
        """None for a tag that the run should not have."""
        sweep, manifest = self.sweep, self.sweep.manifest
        sources = [block.provenance for block in sweep.blocks(self.config)]
        versions = manifest.versions | (sources[0].versions if sources else {})
        tags = {
            "mlflow.runName": run_name(sweep, self.config)[:250],
            "config_id": self.config.id,
            "label": self.config.label,
            "state": sweep.state(self.config),
            "winner": "true" if self.won else None,
            "eligible": self.eligibility.eligible[:2000],
            "baseline": "true" if self.config.baseline else None,
            "score": self.setup.rule.score.name if self.has_figures else None,
            "rules": str(self.criteria),
            "warnings": self.won and "\n".join(self.won.warnings)[:4000],
            "cause": self.config.cause and self.config.cause[:2000],
            **self.own_checks.tags(),
            "data.fingerprint": manifest.fingerprint,
            "data.positive": manifest.positive_name,
            "data.positive_guessed": "true" if manifest.positive_guessed else None,
            "data.backbone": self.config.params.get("backbone") or manifest.encoder.backbone,
            "data.weights_sha256": None
            if sweep.representation(self.config).backbone
            else manifest.encoder.weights_sha256,
            "device": ", ".join(sorted({source.device for source in sources})),
            **{f"version.{package}": version for package, version in versions.items()},
        }
        return {key: value or None for key, value in tags.items()}

    def validation_series(self) -> Series:
        if not self.has_figures:
            return {}
        setup, main = self.setup, main_metrics(self.criteria)
        detailed = list(METRICS) if self.is_in_full else main
        means = _summary(setup, "validation", "val", detailed) | _finding_figures(setup, "validation", "val")
        # MLflow's pages for comparing runs open on the first metric, by name or as logged.
        figures = {f"compare/val.{name}": means[f"val.{name}"] for name in main}
        figures |= {"seeds": self.evaluation.seeds}
        figures |= {} if math.isnan(setup.threshold) else {"threshold": setup.threshold}
        figures |= {"cut": setup.rule.cut.probability} if setup.rule.cut else {}
        if self.sweep.manifest.positive_name is not None and (risks := setup.rule.referred_risks()):
            figures |= {"refers_from_risk": risks[0], "refers_to_risk": risks[1]}
        series = _at_step_0(figures | means)
        series |= {f"seed.{name}": _by_step(setup.values(name).tolist()) for name in detailed}
        for name, curves in self.evaluation.loss_curves().items():
            series[f"loss.{name}"] = _by_step(curves.mean(0)[:_MAX_CURVE_POINTS].tolist())
        return series

    def test_series(self) -> Series:
        figures: Figures = {}
        if self.shows_test:
            figures = _summary(self.setup, "test", "test", list(METRICS)) | _finding_figures(self.setup, "test", "test")
        if self.won:
            for zone, share in self.won.zones[ALL]._asdict().items() if self.criteria.aims else ():
                figures |= {f"test.{zone}": share.mean, f"test.{zone}.low": share.low, f"test.{zone}.high": share.high}
            rivals = {each.name: each for each in self.won.baselines if not each.is_winner}
            for name, rival in (rivals | {"majority": self.won.majority}).items():
                for metric, lead in rival.difference.items():
                    key = "test.minus_" + re.sub(r"[^\w .-]", "_", name.replace(":", ".")) + f".{metric}"
                    figures |= {key: lead.mean, f"{key}.low": lead.low, f"{key}.high": lead.high}
        return self.own_checks.series() | _at_step_0(figures)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:8]


def _at_step_0(figures: Figures) -> Series:
    return {key: {0: float(value)} for key, value in figures.items()}


def _by_step(values: Iterable[float]) -> dict[int, float]:
    """An undefined step is left out, since MLflow hides a metric whose last value is NaN."""
    return {step: value for step, value in enumerate(values) if not math.isnan(value)}


def _summary(setup: Setup, split: SplitName, prefix: str, with_intervals: list[str]) -> Figures:
    figures: Figures = {}
    values, intervals = {m: setup.values(m, split) for m in METRICS}, estimates(setup, split, metrics=with_intervals)
    for metric, by_seed in values.items():
        key = f"{prefix}.{metric}"
        figures |= {key: float(defined_mean(by_seed)), f"{key}.std": float(defined_std(by_seed))}
        if metric in intervals:
            figures |= {f"{key}.low": intervals[metric].low, f"{key}.high": intervals[metric].high}
        if (defined := np.count_nonzero(~np.isnan(by_seed))) < len(by_seed):
            figures[f"{key}.seeds"] = int(defined)
    return figures


def _finding_figures(setup: Setup, split: SplitName, prefix: str) -> Figures:
    """Each finding's means, as `val.finding.<name>.<metric>`. MLflow's keys take only some characters."""
    figures: Figures = {}
    for label, (name, rule) in enumerate((setup.rules_by_finding() or {}).items()):
        key = f"{prefix}.finding." + re.sub(r"[^\w -]", "_", name)[:100]
        key += f"_{label}" if f"{key}.auroc" in figures else ""
        view = list(setup.evaluation.views)[1 + label]
        figures |= {f"{key}.{m}": float(defined_mean(setup.values(m, split, view))) for m in _OF_EACH_FINDING}
        figures |= {f"{key}.{part}": value for part, value in rule.items() if split == "validation"}
    return figures
