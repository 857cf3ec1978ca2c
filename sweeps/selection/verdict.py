"""A choice with its evidence, as plain data. This is what `best --json` prints."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sweeps.evaluation.estimates import estimates, interval_method
from sweeps.evaluation.results import ALL, SplitName
from sweeps.selection import sets
from sweeps.selection.candidates import Candidate, unmet
from sweeps.selection.choice import Choice
from sweeps.selection.risk import Certificate
from sweeps.selection.rivals import compared
from sweeps.selection.warning_signs import warnings_of
from sweeps.store.state import SweepState
from uqtrain.metrics.statistics import defined_mean

__all__ = ["verdict"]

_SPLITS: tuple[SplitName, ...] = ("validation", "test")


def verdict(
    sweep: SweepState, choice: Choice, certificate: Certificate | None = None, *, seed: int = 0
) -> dict[str, Any]:
    """If a certificate has a threshold, the winner's figures are at that one. `seed` is the exported model's."""
    winner, criteria = choice.winner, choice.criteria
    certified = certificate.threshold if certificate else None
    broken = unmet(winner, criteria, certified)
    if certified is not None:
        winner = replace(winner, position=winner.evaluation.thresholds.tolist().index(certified))
    validation, test = estimates(winner, "validation"), estimates(winner, "test")
    shown = list(dict.fromkeys([*criteria.objectives, "accuracy", "uacc", "usen", "coverage"]))

    def brief(candidate: Candidate) -> dict[str, Any]:
        config = candidate.config
        means = {m: float(defined_mean(candidate.values(m))) for m in shown}
        return {
            "config_id": config.id,
            "label": config.label,
            "name": sweep.name(config),
            "params": config.params,
            "threshold": candidate.threshold,
            "seeds": sweep.seeds(config),
            "state": sweep.state(config),
            "meets_requirements": candidate.shortfall == 0,
            "cost": config.cost,
            "validation": means,
        }

    def with_rule(candidate: Candidate) -> dict[str, Any]:
        return brief(candidate) | candidate.score_and_cut() | {"unmet": list(candidate.broken)}

    def ranked_row(candidate: Candidate) -> dict[str, Any]:
        if not sweep.manifest.fixed_comparison:
            return with_rule(candidate)
        values = {name: candidate.values(name, "test") for name in shown}
        return (
            brief(candidate)
            | {"test": {name: float(defined_mean(v)) for name, v in values.items()}}
            | with_rule(candidate)
        )

    searched = len(sweep.configurations) > 1 and not sweep.manifest.fixed_comparison
    errors = winner.values("tu", "test") + winner.values("fc", "test")
    found = brief(winner) | {
        "meets_requirements": not broken,
        "unmet": broken,
        "validation": {name: asdict(estimate) for name, estimate in validation.items()},
        "test": {name: asdict(estimate) for name, estimate in test.items()},
        "objectives": list(criteria.objectives),
        "requirements": [str(requirement) for requirement in criteria.requirements],
        "accuracy_margin": criteria.accuracy_margin,
        "tie_margin": criteria.tie_margin,
        "complete": choice.complete,
        "positive": sweep.manifest.positive_name,
        "intervals": {
            "validation": interval_method(sweep.manifest, "validation"),
            "test": interval_method(sweep.manifest, "test"),
        },
        "test_rows": sweep.manifest.role_sizes["test"],
        "test_errors": float(np.mean(errors)),
        "test_optimistic": sweep.manifest.reuses_test_rows
        and (searched or criteria.thresholds is None or len(criteria.thresholds) > 1),
        "flag_nothing": {"validation": validation["accuracy"].mean, "test": test["accuracy"].mean},
        "certificate": certificate and certificate.as_json(),
        "tied": [with_rule(candidate) for candidate in choice.tied],
        "cheapest": with_rule(choice.cheapest),
        "pareto_front": [with_rule(candidate) for candidate in choice.front],
        "leaderboard": [ranked_row(candidate) for candidate in choice.ranking],
        "behind": [with_rule(candidate) for candidate in choice.behind],
        "failed": [
            {"config_id": config.id, "name": sweep.name(config), "cause": config.cause}
            for config in sweep.configurations
            if config.failed
        ],
        **winner.score_and_cut(),
        "rules": criteria.as_json()["rules"],
        **compared(winner, choice),
        **({"findings": _by_finding(winner)} if sweep.manifest.has_findings else {}),
        "positive_guessed": sweep.manifest.positive_guessed,
        "sets": sets.figures_on_test(winner.evaluation, criteria),
        "imported": sweep.manifest.imported is not None,
    }
    return found | {"warnings": warnings_of(winner, choice, found, seed)}


def _by_finding(winner: Candidate) -> dict[str, Any]:
    views = [view for view in winner.evaluation.views if view != ALL]
    return {
        name: rule
        | {split: {m: asdict(each) for m, each in estimates(winner, split, view).items()} for split in _SPLITS}
        for view, (name, rule) in zip(views, (winner.rules_by_finding() or {}).items(), strict=True)
    }
