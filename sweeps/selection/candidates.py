"""A configuration with the score, cut and threshold that serve the criteria best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from sweeps.definition.requirement import Requirement
from sweeps.evaluation.results import Evaluation, Setup
from sweeps.selection.criteria import Criteria
from sweeps.selection.thresholds import (
    balanced_cut,
    operating_cut,
    triage_cut,
    with_fine_thresholds,
    with_recalibration,
)
from uqtrain.metrics import METRICS, Counts
from uqtrain.metrics.statistics import defined_mean, standard_error
from uqtrain.uncertainty.scores import SCORES, Score, get_score
from uqtrain.uncertainty.triage import Aim

_NEED_ERRORS = {"usen", "upre", "uf1", "riu", "uauroc"}
_ROUNDING = 1e-12
_FLOAT32_NOISE = 1e-5
_SEEDS_OWN_LUCK = 0.03  # A limit just reaches its aim over all seeds, so half of them miss it a little.
_MAX_JUDGED = 1024  # What is kept lets a configuration be judged by many criteria for little more than by one.
_recalibrated = lru_cache(20_000)(with_recalibration)


@dataclass(frozen=True)
class Candidate(Setup):
    """A configuration at its own threshold, on validation.

    Attributes:
        objective_values: Each objective's mean, signed so that more is better; minus infinity if undefined.
        shortfall: The summed distance from the requirements; 0 if all are met.
        broken: The rules that make up the shortfall.
        findings: Of several findings, each one's own candidate.
    """

    objective_values: tuple[float, ...]
    shortfall: float
    accuracy: float
    uacc: float
    broken: tuple[str, ...]
    findings: tuple["Candidate", ...] = ()

    @property
    def counts(self) -> Counts:
        """Each `[seeds]`, summed over any findings."""
        return _summed_counts(self.findings or [self])


def assess(evaluation: Evaluation, criteria: Criteria) -> Candidate:
    """By the best of the scores. Of equals, the one that is listed first."""
    best = min(
        by_each_score(evaluation, criteria),
        key=lambda c: np.round([c.shortfall, *-np.array([*c.objective_values, c.uacc])], 12).tolist(),
    )
    return replace(best, chosen_without=lambda: [assess(each, criteria) for each in evaluation.without_each_part])


@lru_cache(20_000)  # Every wave asks about every configuration again.
def by_each_score(evaluation: Evaluation, criteria: Criteria) -> tuple[Candidate, ...]:
    """A configuration whose members never disagree is not judged by their disagreement, but by entropy at least."""
    evaluation = _recalibrated(evaluation) if criteria.recalibrates else evaluation
    scores = [get_score(name, evaluation.sweep.spec.entropy) for name in criteria.scores]
    scores = [score for score in scores if not score.needs_members or _has_members(evaluation)] or [evaluation.score]
    if evaluation.findings:
        return tuple(_of_findings(evaluation, criteria, score) for score in scores)
    return tuple(_by_score(evaluation, criteria, score) for score in scores)


def objective_values(evaluation: Evaluation, metrics: Sequence[str]) -> np.ndarray:
    """`[metrics, thresholds]`: validation means, signed so that more is better."""
    means = [METRICS[name].sign * _mean(evaluation, name) for name in metrics]
    return np.nan_to_num(means, nan=-np.inf)


def shortfalls(evaluation: Evaluation, criteria: Criteria, *, leeway: float = 0) -> np.ndarray:
    """`[thresholds]`: how far the rules are missed, given the benefit of `leeway` standard errors."""
    return sum(_shortfall_by_rule(evaluation, criteria, leeway).values(), np.zeros(len(evaluation.thresholds)))


def unmet(candidate: Candidate, criteria: Criteria, threshold: float | None) -> list[str]:
    """The rules that it breaks at a threshold that need not be one of the sweep's, or else at its own."""
    if threshold is None or threshold == candidate.threshold:
        return list(candidate.broken)
    there = _shortfall_by_rule(candidate.evaluation.at(threshold).evaluation, criteria)
    return [rule for rule, short in there.items() if short[0]] + [
        rule for rule in candidate.broken if rule not in there
    ]


def missed_by_seed(setup: Setup, criteria: Criteria, seed: int) -> dict[str, float]:
    """The rules that all seeds meet together and this one misses on its own validation rows, with its values."""
    if setup.evaluation.findings:
        return {
            f"{rule} for {name}": value
            for name, own, own_criteria in _each_finding(setup.evaluation, criteria)
            for rule, value in missed_by_seed(Setup(own, setup.position), own_criteria, seed).items()
        }
    classes, together, missed = setup.evaluation.sweep.classes, _shortfall_by_rule(setup.evaluation, criteria), {}
    for rule, requirement in criteria.rules.items():
        value = setup.values(requirement.metric, label=requirement.label(classes))[seed]
        allowed = _SEEDS_OWN_LUCK if rule in map(str, criteria.aims) else 0
        if not together[rule][setup.position] and _distance(requirement, value) > allowed:
            missed[rule] = float(1 - value if rule == criteria.budget else value)
    return missed


def without_limit(evaluation: Evaluation, criteria: Criteria) -> list[Aim]:
    """Return the aims for which it has found no limit."""
    limits = evaluation.cut.limits if evaluation.cut else {}
    return [aim for aim in criteria.aims if limits["rule_out_below" if aim.rules_out else "rule_in_above"] is None]


def _by_score(evaluation: Evaluation, criteria: Criteria, score: Score) -> Candidate:
    if not criteria.aims:
        return _at_best_threshold(_under(evaluation, score, criteria.operating_point, criteria.thresholds), criteria)
    # Reserved rows guarantee the winner's limits after the choice, in which they have no part.
    has_margin = criteria.guarantee and not evaluation.sweep.spec.split.calibration
    cut = triage_cut(evaluation, criteria.aims, criteria.confidence_of_each if has_margin else None)
    judged = replace(evaluation, score=score, cut=cut, thresholds=np.array(criteria.thresholds))
    return _at_best_threshold(judged, criteria)


@lru_cache(_MAX_JUDGED)
def _under(
    evaluation: Evaluation,
    score: Score,
    point: Requirement | None,
    thresholds: tuple[float, ...] | None,
) -> Evaluation:
    """With this score, the cut that it needs, and these thresholds or fine ones."""
    cut = None
    if point:
        cut = operating_cut(evaluation, point)
    elif evaluation.finding is not None:
        cut = balanced_cut(evaluation)
    judged = evaluation if (score, cut) == (evaluation.score, None) else replace(evaluation, score=score, cut=cut)
    if thresholds is None:
        return with_fine_thresholds(judged)
    return judged if thresholds == tuple(judged.thresholds) else replace(judged, thresholds=np.array(thresholds))


def _of_findings(evaluation: Evaluation, criteria: Criteria, score: Score) -> Candidate:
    """Each finding gets its own cut and its own best threshold. Together they have no threshold left to choose."""
    names, chosen = evaluation.sweep.classes, []
    for _, finding, own in _each_finding(evaluation, criteria):
        chosen.append(_by_score(finding, own, score))
    counts = _summed_counts(chosen)

    def objective_value(name: str) -> float:
        metric = METRICS[name]
        if metric.of_counts is None:
            by_seed = defined_mean(np.array([each.values(name) for each in chosen]))
        else:
            by_seed = metric.of_counts(counts)
        return float(np.nan_to_num(metric.sign * defined_mean(by_seed), nan=-np.inf))

    together = replace(
        evaluation,
        score=score,
        thresholds=np.array([np.nan]),
        tabulated=chosen[0].evaluation.for_tables().thresholds,
        cuts=tuple(each.evaluation.cut for each in chosen if each.evaluation.cut),
        own_thresholds=tuple(each.threshold for each in chosen),
    )
    return Candidate(
        together,
        0,
        objective_values=tuple(map(objective_value, criteria.objectives)),
        shortfall=sum(each.shortfall for each in chosen),
        accuracy=objective_value("accuracy"),
        uacc=objective_value("uacc"),
        broken=tuple(f"{rule} for {name}" for name, each in zip(names, chosen, strict=True) for rule in each.broken),
        findings=tuple(chosen),
    )


def _summed_counts(setups: Sequence[Setup]) -> Counts:
    return Counts(*np.sum([[count[:, each.position] for count in each.evaluation.counts()] for each in setups], 0))


def _each_finding(evaluation: Evaluation, criteria: Criteria) -> list[tuple[str, Evaluation, Criteria]]:
    names = evaluation.sweep.classes
    return [(name, own, criteria.for_finding(names, names.index(name))) for name, own in evaluation.findings.items()]


def _at_best_threshold(evaluation: Evaluation, criteria: Criteria) -> Candidate:
    """The best that meets the requirements, or else the nearest. UAcc settles ties."""
    by_rule, values = (
        _shortfall_by_rule(evaluation, criteria),
        objective_values(evaluation, [*criteria.objectives, "uacc"]),
    )
    short = sum(by_rule.values(), np.zeros(len(evaluation.thresholds)))
    position = int(np.lexsort([*-values[::-1].round(12), short])[0])
    return Candidate(
        evaluation,
        position,
        objective_values=tuple(values[:-1, position].tolist()),
        shortfall=float(short[position]),
        accuracy=float(evaluation.values("accuracy")[:, 0].mean()),
        uacc=float(values[-1, position]),
        broken=tuple(rule for rule, each in by_rule.items() if each[position]),
    )


def _shortfall_by_rule(evaluation: Evaluation, criteria: Criteria, leeway: float = 0) -> dict[str, np.ndarray]:
    """Ratios of counts are pooled over seeds, since one seed may have two errors or none."""
    if evaluation.findings:
        return {
            f"{rule} for {name}": short
            for name, own, own_criteria in _each_finding(evaluation, criteria)
            for rule, short in _shortfall_by_rule(own, own_criteria, leeway).items()
        }
    by_rule = {}
    for rule, requirement in criteria.rules.items():
        label = requirement.label(evaluation.sweep.classes)
        pooled, mean = _pooled(evaluation, label), _mean(evaluation, requirement.metric, label)
        of_counts = METRICS[requirement.metric].of_counts
        missed = _distance(requirement, mean if of_counts is None else of_counts(pooled))
        # A fine threshold lies at the very edge of a rule, where the mean that is shown would often just miss it.
        if criteria.thresholds is None or label is not None or rule == criteria.budget:
            missed = np.maximum(missed, _distance(requirement, mean))
        if leeway:
            missed -= leeway * np.nan_to_num(standard_error(evaluation.values(requirement.metric, label=label)))
        has_nothing_to_catch = requirement.metric in _NEED_ERRORS and not (pooled.tu + pooled.fc).any()
        by_rule[rule] = np.zeros_like(missed) if has_nothing_to_catch else np.nan_to_num(np.maximum(missed, 0), nan=1)
    return by_rule | {str(aim): np.ones(1) for aim in without_limit(evaluation, criteria)}


def _distance(requirement: Requirement, value: np.ndarray) -> np.ndarray:
    """Above 0 if it is missed."""
    missed = requirement.bound - value if requirement.operator[0] == ">" else value - requirement.bound
    return missed + (-_ROUNDING if requirement.operator.endswith("=") else _ROUNDING)


@lru_cache(_MAX_JUDGED)
def _mean(evaluation: Evaluation, metric: str, label: int | None = None) -> np.ndarray:
    return defined_mean(evaluation.values(metric, label=label))


@lru_cache(_MAX_JUDGED)
def _pooled(evaluation: Evaluation, label: int | None) -> Counts:
    return Counts(*(count.mean(0) for count in evaluation.counts(label=label)))


@lru_cache(_MAX_JUDGED)
def _has_members(evaluation: Evaluation) -> bool:
    predictions = evaluation.predictions("validation").parts[0]
    if predictions.aleatoric is None:
        return False
    return bool((SCORES["mutual_information"](predictions.outputs) * predictions.weights).max() > _FLOAT32_NOISE)
