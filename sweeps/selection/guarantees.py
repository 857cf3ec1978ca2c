"""What reserved rows can guarantee of a sweep's model: prediction sets, a bound on the risk, and limits."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sweeps.evaluation.results import Evaluation
from sweeps.selection.candidates import Candidate, without_limit
from sweeps.selection.criteria import Criteria
from sweeps.selection.thresholds import risks_of
from sweeps.store.state import SweepState
from uqtrain.data.splits import Role
from uqtrain.errors import InputError, option
from uqtrain.fitting import Outcome
from uqtrain.metrics.statistics import defined_mean, defined_std
from uqtrain.uncertainty.conformal import PredictionSets, cases_needed
from uqtrain.uncertainty.risk_bounds import Certificate, certificate_of
from uqtrain.uncertainty.rules import Triage, uncertainty
from uqtrain.uncertainty.triage import Risks, guaranteed_limit, triage_of

_USUAL_COVERAGE = 0.9


def with_guarantee(
    candidate: Candidate, criteria: Criteria, seed: int | None, outcome: Outcome | None = None
) -> Candidate:
    """Return it with the limits that reserved rows guarantee, if there are such rows and that is asked for.

    They are for a seed's model, or for None the final one: as it is stored, or as its given `outcome` says.
    """
    evaluation, sweep = candidate.evaluation, candidate.evaluation.sweep
    if not (criteria.guarantee and sweep.spec.split.calibration):
        return candidate
    outcome, cuts = outcome or evaluation.outcome(seed), []
    for rows, pilot in zip(
        *(_risks(evaluation, outcome, role) for role in (Role.CALIBRATION, Role.VALIDATION)), strict=True
    ):
        limits = {aim: guaranteed_limit(rows, pilot, aim, criteria.confidence_of_each) for aim in criteria.aims}
        cuts.append(triage_of(limits, sweep.manifest.positive))
    evaluation = _with_cuts(evaluation, cuts)
    named = {f" for {name}": own for name, own in evaluation.findings.items()} or {"": evaluation}
    lacking = [f"{aim}{whose}" for whose, own in named.items() for aim in without_limit(own, criteria)]

    def without_each_part() -> list[Candidate]:
        choices: Any = candidate.chosen_without() if candidate.chosen_without else []
        return [_for_single_folds(each, criteria) for each in choices]

    findings = zip(candidate.findings, evaluation.findings.values(), strict=True)
    return replace(
        candidate,
        evaluation=evaluation,
        shortfall=candidate.shortfall + len(lacking),
        broken=tuple(dict.fromkeys([*candidate.broken, *lacking])),
        findings=tuple(replace(each, evaluation=own) for each, own in findings),
        chosen_without=cache(without_each_part),
    )


def _for_single_folds(candidate: Candidate, criteria: Criteria) -> Candidate:
    """Return it with limits at which one fold's model decides as many reserved rows as the final model does.

    The final model's risks are less extreme than a fold's, so its own limits would misstate it on out-of-fold rows.
    """
    outcome = candidate.evaluation.outcome(None)
    final = with_guarantee(candidate, criteria, None, outcome)
    evaluation, cuts = final.evaluation, []
    of_final, of_folds = _risks(evaluation, outcome, Role.CALIBRATION), evaluation.predictions("calibration")
    for rows, part in zip(of_final, of_folds.parts, strict=True):
        assert part.cut is not None
        risks, single = rows.risks[rows.weights > 0], part.probabilities[..., part.positive][part.weights > 0]
        low, high = (limit and float(np.quantile(single, (risks < limit).mean())) for limit in part.cut.limits.values())
        cuts.append(Triage.between(low, high, part.positive))
    return replace(final, evaluation=_with_cuts(evaluation, cuts))


def _with_cuts(evaluation: Evaluation, cuts: list[Triage]) -> Evaluation:
    return replace(evaluation, cuts=tuple(cuts)) if evaluation.findings else replace(evaluation, cut=cuts[0])


def lack_of_patients(winner: Candidate, criteria: Criteria, seed: int | None) -> list[str]:
    """Return a sentence for each limit that cannot be guaranteed, with what that would take."""
    evaluation, sweep = winner.evaluation, winner.evaluation.sweep
    if not criteria.guarantee:
        return []
    if sweep.spec.split.calibration:
        parts, kind = _risks(evaluation, evaluation.outcome(seed), Role.CALIBRATION), "reserved"
    else:
        groups, kind = sweep.groups[evaluation.rows("validation")], "validation"
        parts = [risks_of(part, groups) for part in evaluation.predictions("validation").parts]
    sentences = []
    for rows, (name, own) in zip(
        parts, (evaluation.findings or {sweep.classes[sweep.manifest.positive]: evaluation}).items(), strict=True
    ):
        for aim in without_limit(own, criteria):
            needed, have = aim.patients_needed(criteria.confidence_of_each), rows.patients(aim)
            claim = f"No limit guarantees {aim} with {criteria.confidence * 100:g}% confidence"
            who = f"patients {'with' if aim.rules_out else 'without'} “{name}”"
            if aim.is_predictive:
                who = f"patients ruled {'out' if aim.rules_out else 'in'} for “{name}” without a mistake"
            if have < needed:
                sentences.append(
                    f"{claim}: that takes {needed} {who}, and the {kind} rows have {have}. "
                    f"It takes {'at least ' * aim.is_predictive}{needed - have} more."
                )
            else:
                sentences.append(
                    f"{claim}: that takes {needed} {who}, or more with some mistakes, and the {have:,} in the {kind} "
                    "rows do not show it. Ask for a lower rate."
                )
    return sentences


def _risks(evaluation: Evaluation, outcome: Outcome, role: Role) -> list[Risks]:
    """Return those of each label of a row."""
    own, sweep = np.flatnonzero(outcome.roles == role)[None], evaluation.sweep
    predictions = evaluation.judge(outcome.outputs[own], sweep.labels[outcome.rows[own]], np.ones(own.shape))
    return [risks_of(part, sweep.groups[outcome.rows[own]]) for part in predictions.parts]


def calibrate(evaluation: Evaluation, outcome: Outcome, coverage: float, *, by_class: bool) -> PredictionSets:
    sweep, own = evaluation.sweep, outcome.roles == Role.CALIBRATION
    labels, groups = sweep.labels[outcome.rows[own]], sweep.groups[outcome.rows[own]]
    probabilities = evaluation.recalibrated(outcome.outputs[own]).probabilities
    return PredictionSets.calibrate(probabilities, labels, groups, coverage, by_class=by_class)


def too_few_cases(sweep: SweepState, outcome: Outcome, coverage: float, *, by_class: bool) -> str | None:
    """A sentence, if some class must be in every set for want of reserved cases."""
    rows, needed = outcome.rows[outcome.roles == Role.CALIBRATION], cases_needed(coverage)
    parts = (
        {name: rows[sweep.labels[rows] == label] for label, name in enumerate(sweep.classes)}
        if by_class
        else {"any class": rows}
    )
    few = [f"{name} ({cases})" for name, own in parts.items() if (cases := len(np.unique(sweep.groups[own]))) < needed]
    if not few:
        return None
    return (
        f"Sets for {coverage * 100:g}% of patients can never rule out {', '.join(few)}: that takes {needed} "
        f"reserved cases. {sweep.manifest.more_calibration}, or ask for less."
    )


def figures_on_test(evaluation: Evaluation, criteria: Criteria) -> list[dict[str, Any]]:
    """Of the kind of set that is asked for, and then of the other. Nothing, if the sweep has no reserved rows."""
    coverage, by_class = criteria.changes.sets or _USUAL_COVERAGE, bool(criteria.changes.sets_by_class)
    kinds = (by_class, not by_class) if evaluation.sweep.spec.split.calibration and not evaluation.findings else ()
    return [_figures(evaluation, coverage, by_class=kind) for kind in kinds]


def _figures(evaluation: Evaluation, coverage: float, *, by_class: bool) -> dict[str, Any]:
    """Each seed calibrates its own sets. Every patient weighs the same, as in the guarantee."""
    sweep, by_seed = evaluation.sweep, []
    for outcome in evaluation.outcomes():
        own = outcome.roles == Role[sweep.manifest.design.rows_behind("test").upper()]
        labels, groups = sweep.labels[outcome.rows[own]], sweep.groups[outcome.rows[own]]
        sets = calibrate(evaluation, outcome, coverage, by_class=by_class)
        in_set = sets(evaluation.recalibrated(outcome.outputs[own]).probabilities)
        covered, sizes = in_set[np.arange(len(labels)), labels], in_set.sum(1)
        overall = [_by_patient(values, groups) for values in (covered, sizes, sizes == 1, sizes == 0)]
        by_seed.append(
            overall + [_by_patient(covered[labels == c], groups[labels == c]) for c in range(len(sweep.classes))]
        )
    means, deviations = defined_mean(np.array(by_seed)), defined_std(np.array(by_seed))
    found = [{"mean": float(mean), "std": float(std)} for mean, std in zip(means, deviations, strict=True)]
    return {
        "target": coverage,
        "by_class": by_class,
        **dict(zip(("coverage", "size", "single", "empty"), found[:4], strict=True)),
        "class_coverage": dict(zip(sweep.classes, found[4:], strict=True)),
    }


def _by_patient(values: np.ndarray, groups: np.ndarray) -> float:
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return float(np.average(values, weights=1 / sizes[group_of_row]))


def certify(
    evaluation: Evaluation,
    max_risk: float,
    *,
    confidence: float = 0.95,
    seed: int | None = 0,
    outcome: Outcome | None = None,
) -> Certificate:
    """Certify a seed's model, or for None the final one: as it is stored, or as its given `outcome` says."""
    for name, value in {option("max_risk"): max_risk, option("confidence"): confidence}.items():
        if not 0 < value < 1:
            raise InputError(f"{name} must be a fraction between 0 and 1, not {value:g}.")
    (task := evaluation.sweep.manifest.task).require_one_rule("A bound on the risk")
    sweep, outcome = evaluation.sweep, outcome or evaluation.outcome(seed)
    outputs = evaluation.recalibrated(outcome.outputs)
    score = uncertainty(outputs, evaluation.score, evaluation.cut)
    wrong = task.is_wrong(task.predict(outputs, evaluation.cut), sweep.labels[outcome.rows])
    calibration, pilot = outcome.roles == Role.CALIBRATION, outcome.roles == Role.VALIDATION
    certificate = certificate_of(
        (score[calibration], wrong[calibration]),
        sweep.groups[outcome.rows[calibration]],
        (score[pilot], wrong[pilot]),
        evaluation.thresholds,
        max_risk=max_risk,
        confidence=confidence,
        largest_group=int(np.unique(sweep.groups, return_counts=True)[1].max()),
        seed=None if seed is None else sweep.manifest.seed_number(seed),
    )
    return replace(certificate, cure=sweep.manifest.more_calibration)
