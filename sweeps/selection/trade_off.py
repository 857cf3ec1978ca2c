"""What would be chosen with each referral budget, share of errors to catch, or aim of a triage. No test row is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeps.definition.spec import DEFAULT_THRESHOLDS, RuleChanges
from sweeps.evaluation.results import Results
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.choice import Choice, ranked
from sweeps.selection.criteria import Criteria
from sweeps.selection.guarantees import with_guarantee

BUDGETS = tuple(percent / 100 for percent in [*range(1, 41), *range(45, 100, 5)])
CATCHES = tuple(percent / 100 for percent in [*range(5, 100, 5), 98, 99])
BOUNDS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.99)


@dataclass(frozen=True)
class Step:
    """The winner for one `share`. The criteria's `changes` are from the sweep file's rules, whatever is saved."""

    share: float
    criteria: Criteria
    winner: Candidate


TradeOff = dict[str, list[Step]]  # By what varies: `budgets` and `catches`, or a triage's `rule_out` and `rule_in`.


def trade_off(results: Results, choice: Choice) -> TradeOff:
    """A triage is varied by its own aims, since a budget weighs an overlooked case and a false alarm alike."""
    varied = _limits(results, choice) if choice.criteria.aims else _thresholds(results, choice)
    asked = [(kind, share, criteria) for kind, by_share in varied.items() for share, criteria in by_share.items()]
    # One finalist at a time, so that its predictions are read once.
    assessed = [[assess(results.of(each.config), criteria) for *_, criteria in asked] for each in choice.ranking]
    found: TradeOff = {kind: [] for kind in varied}
    for (kind, share, criteria), field in zip(asked, zip(*assessed, strict=True), strict=True):
        winner = with_guarantee(ranked(field, criteria)[0], criteria, results.manifest.design.default_seed)
        found[kind].append(Step(share, criteria, winner))
    return found


def cases_referred(winners: Sequence[Candidate]) -> list[float]:
    """Return the share of validation cases that each refers for at least one of several findings."""
    is_referred: list[Any] = [False] * len(winners)
    is_case = is_referred.copy()
    # One finding at a time, since neighbouring steps mostly differ only in their thresholds.
    for of_one_finding in zip(*(winner.findings for winner in winners), strict=True):
        for number, finding in enumerate(of_one_finding):
            predictions = finding.evaluation.predictions("validation")
            is_referred[number] |= predictions.thresholds_reached > finding.position
            is_case[number] |= predictions.weights > 0
    return [float(np.mean(own, 1, where=cases).mean()) for own, cases in zip(is_referred, is_case, strict=True)]


def _limits(results: Results, choice: Choice) -> dict[str, dict[float, Criteria]]:
    """Each step moves one aim, and keeps the other."""
    kept = choice.criteria.changes.model_dump(exclude_none=True, exclude=set(choice.criteria.changes.on_thresholds))
    found = {}
    for aim in choice.criteria.aims:
        side = "rule_out" if aim.rules_out else "rule_in"
        changes = {bound: kept | {side: str(aim._replace(bound=bound))} for bound in sorted({*BOUNDS, aim.bound})}
        found[side] = {
            bound: Criteria.current(results, RuleChanges(**own), reset=True) for bound, own in changes.items()
        }
    return found


def _thresholds(results: Results, choice: Choice) -> dict[str, dict[float, Criteria]]:
    """A step takes the place of the choice's objective, budget and overall USen. Its other rules are kept."""
    replaced = {"by", "refer", "require", "thresholds", "rule_out", "rule_in", "guarantee", "confidence"}
    kept = choice.criteria.changes.model_dump(exclude_none=True, exclude=replaced)
    others = [str(each) for each in choice.criteria.requirements if (each.metric, each.class_name) != ("usen", None)]
    # Unless requirements were given, a budget sets aside those of the sweep file on flagging, as `--refer` does.
    given = {"require": others} if others and choice.criteria.changes.require is not None else {}
    return {
        "budgets": {share: _criteria(results, choice, kept | given | {"refer": share}) for share in BUDGETS},
        "catches": {
            share: _criteria(results, choice, kept | {"by": ["coverage"], "require": [f"usen>={share:g}", *others]})
            for share in CATCHES
        },
    }


def _criteria(results: Results, choice: Choice, changes: dict[str, Any]) -> Criteria:
    """With fine thresholds, unless the sweep file lists several of its own and those are in use."""
    criteria, listed = Criteria.current(results, RuleChanges(**changes), reset=True), results.spec.thresholds
    keeps_its_own = listed != DEFAULT_THRESHOLDS and len(listed) > 1 and choice.criteria.changes.thresholds is None
    if not criteria.aims and (criteria.thresholds is None or keeps_its_own):
        return criteria
    return Criteria.current(results, RuleChanges(**changes, thresholds="auto"), reset=True)
