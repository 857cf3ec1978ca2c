"""A choice with its evidence. The terminal, the report, MLflow and the model card all read it."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sweeps.evaluation.estimates import design_of, estimates
from sweeps.evaluation.results import ALL, SplitName
from sweeps.selection.baselines import Comparison, Standing, as_json, beside_baselines, beside_majority, standing
from sweeps.selection.candidates import Candidate, unmet
from sweeps.selection.caveats import Caveat, caveats_of
from sweeps.selection.checks import Check, Checks
from sweeps.selection.choice import Choice
from sweeps.selection.criteria import Criteria
from sweeps.selection.guarantees import Certificate, certify, figures_on_test, with_guarantee
from sweeps.selection.transfer import Transfer
from sweeps.store.state import SweepState
from uqtrain.metrics import METRICS
from uqtrain.metrics.intervals import interval_estimates, metric_values, share_estimate
from uqtrain.metrics.statistics import Estimate, defined_mean


class Finding(NamedTuple):
    """One of several findings: its rule and its figures."""

    threshold: float
    cut: float
    validation: dict[str, Estimate]
    test: dict[str, Estimate]


class Zones(NamedTuple):
    """The shares of test rows in each zone of a triage."""

    ruled_out: Estimate
    referred: Estimate
    ruled_in: Estimate


class Site(NamedTuple):
    name: str
    rows: int
    metrics: dict[str, Estimate]


@dataclass(frozen=True)
class Verdict:
    """Each piece of evidence is computed when it is first asked for.

    Attributes:
        winner: The model that is judged: the choice's winner, perhaps at another threshold, or one that was named.
        unmet: The rules that it breaks.
        seed: The seed whose model is meant, or None for the final model.
    """

    choice: Choice
    winner: Candidate
    unmet: list[str]
    certificate: Certificate | None = None
    seed: int | None = 0

    @classmethod
    def of(cls, choice: Choice, certificate: Certificate | None = None, seed: int | None = None) -> Self:
        """Return the winner's. If a certificate has a threshold, the figures are at that one."""
        default_seed = choice.results.manifest.design.default_seed
        certified = certificate.threshold if certificate else None
        seed = default_seed if seed is None else seed
        winner = choice.winner if seed == default_seed else with_guarantee(choice.leader, choice.criteria, seed)
        broken = unmet(winner, choice.criteria, certified)
        return cls(choice, winner if certified is None else winner.with_threshold(certified), broken, certificate, seed)

    @property
    def sweep(self) -> SweepState:
        return self.winner.evaluation.sweep

    @property
    def criteria(self) -> Criteria:
        return self.choice.criteria

    @property
    def seeds(self) -> int:
        return self.winner.evaluation.seeds

    @cached_property
    def validation(self) -> dict[str, Estimate]:
        return estimates(self.winner, "validation")

    @cached_property
    def test(self) -> dict[str, Estimate]:
        return estimates(self.winner, "test")

    @cached_property
    def baselines(self) -> list[Comparison]:
        return beside_baselines(self.winner, [*map(self._under_the_same_bound, self.choice.baselines)], self.choice)

    @property
    def is_certified(self) -> bool:
        return self.certificate is not None and self.certificate.threshold is not None

    @property
    def overall(self) -> str:
        """What judges it before referral. A cut gives up accuracy on purpose, and a triage answers only for some."""
        return "auroc" if self.criteria.aims else "balanced_accuracy" if self.criteria.has_cut else "accuracy"

    @property
    def weighed(self) -> list[str]:
        """The metrics by which it is set against a baseline, with the objective first."""
        objective = "coverage" if self.is_certified else self.criteria.objectives[0]
        return list(dict.fromkeys([objective, "auroc" if self.criteria.has_cut else "accuracy", "missed"]))

    @cached_property
    def standings(self) -> list[tuple[Comparison, Standing]]:
        """How it stands to each baseline other than itself."""
        return [(each, standing(each.difference, self.weighed)) for each in self.baselines if not each.is_winner]

    def _under_the_same_bound(self, baseline: Candidate) -> Candidate:
        """Return it at its own certified threshold, if the winner is at one. Without one, it must refer every case."""
        if (asked := self.certificate) is None or asked.threshold is None:
            return baseline
        own = certify(baseline.evaluation, asked.max_risk, confidence=asked.confidence, seed=self.seed).threshold
        return baseline.with_threshold(min(0, baseline.evaluation.thresholds[0]) if own is None else own)

    @property
    def zones(self) -> dict[str, Zones]:
        """Those of a triage: of `ALL` cases, and then of each finding."""
        return self._zones if self.criteria.aims else {}

    @property
    def case_zones(self) -> Zones | None:
        """Those of whole cases, under a triage or with findings. A case is referred if any of its findings is."""
        return self._zones[ALL] if self.criteria.aims or self.winner.findings else None

    @cached_property
    def _zones(self) -> dict[str, Zones]:
        parts, design = self.winner.predictions("test").parts, design_of(self.winner, "test")
        referred = np.array([part.thresholds_reached > 0 for part in parts])
        ruled_in = np.array([part.predicted == part.positive for part in parts]) & ~referred

        def zones(referred: Any, ruled_in: Any, weights: np.ndarray) -> Zones:
            flags = [~referred & ~ruled_in, referred, ~referred & ruled_in]
            return Zones(*(share_estimate(each, design, weights > 0) for each in flags))

        found = {ALL: zones(referred.any(0), ruled_in.any(0), self.winner.predictions("test").weights)}
        views = self.winner.evaluation.class_views if self.winner.findings else []
        return found | {view: zones(referred[n], ruled_in[n], parts[n].weights) for n, view in enumerate(views)}

    @cached_property
    def majority(self) -> Comparison:
        return beside_majority(self.winner)

    @cached_property
    def findings(self) -> dict[str, Finding]:
        winner, views = self.winner, self.winner.evaluation.class_views
        return {
            name: Finding(
                rule["threshold"], rule["cut"], estimates(winner, "validation", view), estimates(winner, "test", view)
            )
            for view, (name, rule) in zip(views, (winner.rules_by_finding() or {}).items(), strict=False)
        }

    @cached_property
    def sites(self) -> list[Site]:
        """Each site that was held out, as it is judged by a choice that was made without it."""
        if not (design := self.sweep.manifest.design).sites:
            return []
        site_of_row = self.winner.evaluation.part_of_row
        whole, sampling, found = self.winner.corrected(), design_of(self.winner, "validation"), []
        for site, name in enumerate(design.sites):
            if rows := int((site_of_row == site).sum()):
                own = replace(whole, weights=whole.weights * (site_of_row == site))
                found.append(Site(name, rows, interval_estimates(own, sampling, metric_values(own, list(METRICS)))))
        return found

    @cached_property
    def share_of_wins(self) -> float | None:
        """How often resamples of the patients pick the winner. It is known only where every patient is validated on."""
        is_known = self.sweep.manifest.design.folds > 1 and not self.choice.is_named
        return self.choice.share_of_wins() if is_known else None

    @property
    def test_rows(self) -> float:
        """How many there are in a seed, or in a repeat of folds."""
        if self.sweep.manifest.design.tests_out_of_fold:
            return float(self.winner.predictions("test").size.mean())
        return self.sweep.manifest.role_sizes["test"]

    @property
    def patients(self) -> int:
        """How many the test figures rest on."""
        tested = self.winner.evaluation.rows("test")[self.winner.predictions("test").weights > 0]
        return len(np.unique(self.sweep.groups[tested]))

    @cached_property
    def sets(self) -> list[dict[str, Any]]:
        return figures_on_test(self.winner.evaluation, self.criteria)

    @cached_property
    def checks(self) -> Checks:
        return Checks.of(self.sweep)

    @cached_property
    def outside(self) -> list[Check]:
        """What each outside site showed of this model."""
        return self.checks.outside(self.winner)

    @property
    def stress(self) -> Check | None:
        return self.checks.stress(self.winner)

    @cached_property
    def transfers(self) -> list[Transfer]:
        """Whether it held at each outside site."""
        return [Transfer(check, self.criteria.aimed_rates) for check in self.outside]

    @cached_property
    def caveats(self) -> list[Caveat]:
        """All that should give a reader pause, worst first."""
        return caveats_of(self)

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.caveats))

    @property
    def test_errors(self) -> float:
        """The mean number in a seed."""
        return float(np.mean(self.winner.values("tu", "test") + self.winner.values("fc", "test")))

    @property
    def is_test_optimistic(self) -> bool:
        """Whether test rows had a say in something that was chosen."""
        manifest, thresholds = self.sweep.manifest, self.criteria.thresholds
        is_search = len(self.sweep.configurations) > 1 and not manifest.fixed_comparison
        return manifest.design.reuses_test_rows and (is_search or thresholds is None or len(thresholds) > 1)

    def means(self, candidate: Candidate, split: SplitName = "validation") -> dict[str, float]:
        """Return the few figures by which any candidate is listed."""
        shown = dict.fromkeys([*self.criteria.objectives, "accuracy", "uacc", "usen", "coverage"])
        return {name: float(defined_mean(candidate.values(name, split))) for name in shown}

    def as_json(self) -> dict[str, Any]:
        """Return what `best --json` prints. Its keys keep their order from release to release."""
        sweep, manifest, choice, criteria = self.sweep, self.sweep.manifest, self.choice, self.criteria
        findings = {
            name: own._asdict() | {"validation": as_json(own.validation), "test": as_json(own.test)}
            for name, own in self.findings.items()
        }
        sites = [{"name": each.name, "rows": each.rows, "metrics": as_json(each.metrics)} for each in self.sites]
        return self._brief(self.winner) | {
            "meets_requirements": not self.unmet,
            "unmet": self.unmet,
            "validation": as_json(self.validation),
            "test": as_json(self.test),
            "objectives": list(criteria.objectives),
            "requirements": [str(requirement) for requirement in criteria.requirements],
            "accuracy_margin": criteria.accuracy_margin,
            "tie_margin": criteria.tie_margin,
            "complete": choice.complete,
            "positive": manifest.positive_name,
            "intervals": {split: manifest.design.interval_method(split) for split in ("validation", "test")},
            "test_rows": self.test_rows,
            "test_errors": self.test_errors,
            "test_optimistic": self.is_test_optimistic,
            "flag_nothing": {"validation": self.validation["accuracy"].mean, "test": self.test["accuracy"].mean},
            "certificate": self.certificate and self.certificate.as_json(),
            "tied": [self._row(each) for each in choice.tied],
            "cheapest": self._row(choice.cheapest),
            "pareto_front": [self._row(each) for each in choice.front],
            "leaderboard": [self._row(each, with_test=manifest.fixed_comparison) for each in choice.ranking],
            "behind": [self._row(each) for each in choice.behind],
            "failed": [
                {"config_id": config.id, "name": sweep.name(config), "cause": config.cause}
                for config in sweep.configurations
                if config.failed
            ],
            **self.winner.score_and_cut(),
            "rules": criteria.as_json(),
            "baselines": [
                {"method": each.name, **each.figures(), "config_id": each.config_id, "is_winner": each.is_winner}
                for each in self.baselines
            ],
            "majority": {"class": self.majority.name, **self.majority.figures()},
            **({"findings": findings} if findings else {}),
            "positive_guessed": manifest.positive_guessed,
            "sets": self.sets,
            "imported": manifest.imported is not None,
            "warnings": self.warnings,
            "patients": self.patients,
            "share_of_wins": self.share_of_wins,
            **({"sites": sites} if sites else {}),
            "triage": self._triage() if criteria.aims else None,
            "referred_risks": self.winner.rule.referred_risks() if manifest.positive_name else None,
            "recalibration": [asdict(each) for each in self.winner.evaluation.recalibrations],
            "named": choice.is_named,
            "against_baselines": {each.name: {"outcome": own.outcome, **own._asdict()} for each, own in self.standings},
            "outside": [
                {"name": each.check.name, "outcome": each.outcome, "faults": each.faults}
                | {"at_this_rule": each.check.is_current, "metrics": each.check.record["metrics"]}
                for each in self.transfers
            ],
        }

    def _triage(self) -> dict[str, Any]:
        """Of several findings, each limit is by the finding's name."""
        criteria, cut, by_finding = self.criteria, self.winner.rule.cut, self.winner.rules_by_finding() or {}
        limits: dict[str, Any] = cut.limits if cut else {}
        for side in ("rule_out_below", "rule_in_above") if by_finding else ():
            limits[side] = {name: own[side] for name, own in by_finding.items()}
        guarantee = {"confidence": criteria.confidence, "exact": bool(self.sweep.spec.split.calibration)}
        zones = {view: as_json(each._asdict()) for view, each in self.zones.items()}
        found = limits | zones.pop(ALL) | {"guarantee": guarantee if criteria.guarantee else None}
        return found | ({"findings": zones} if zones else {})

    def _brief(self, candidate: Candidate) -> dict[str, Any]:
        config = candidate.config
        return {
            "config_id": config.id,
            "label": config.label,
            "name": self.sweep.name(config),
            "params": config.params,
            "threshold": candidate.threshold,
            "seeds": self.sweep.seeds(config),
            "state": self.sweep.state(config),
            "meets_requirements": candidate.shortfall == 0,
            "cost": config.cost,
            "validation": self.means(candidate),
        }

    def _row(self, candidate: Candidate, *, with_test: bool = False) -> dict[str, Any]:
        test = {"test": self.means(candidate, "test")} if with_test else {}
        return self._brief(candidate) | test | candidate.score_and_cut() | {"unmet": list(candidate.broken)}
