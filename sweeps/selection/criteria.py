"""What makes a configuration good, and its best threshold by that measure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sweeps.definition.requirement import Requirement, metric_name
from sweeps.definition.spec import Search
from sweeps.evaluation.results import Evaluation, Setup
from sweeps.evaluation.statistics import defined_mean, standard_error
from uqtrain.metrics import METRICS, Counts

__all__ = ["Candidate", "Criteria", "assess", "merits", "shortfalls", "unmet"]

_NEED_ERRORS = {"usen", "upre", "uf1", "riu", "uauroc"}
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Criteria:
    objectives: tuple[str, ...]
    requirements: tuple[Requirement, ...]
    accuracy_margin: float
    tie_margin: float

    @classmethod
    def of(cls, search: Search, by: Sequence[str] | None = None, require: Sequence[str] | None = None) -> Self:
        """The sweep's own, with other objectives or other requirements in their place if given."""
        return cls(
            objectives=tuple(map(metric_name, by or search.objective)),
            requirements=tuple(map(Requirement.parse, search.require if require is None else require)),
            accuracy_margin=search.accuracy_margin,
            tie_margin=search.tie_margin,
        )


@dataclass(frozen=True)
class Candidate(Setup):
    """A configuration at its own threshold, on validation.

    Attributes:
        merits: Each objective's mean, signed so that more is better; minus infinity if undefined.
        shortfall: The summed distance from the requirements; 0 if all are met.
    """

    merits: tuple[float, ...]
    shortfall: float
    accuracy: float


def assess(evaluation: Evaluation, criteria: Criteria, seeds: int | None = None) -> Candidate:
    """At the best threshold that meets the requirements, or else the nearest. UAcc settles ties."""
    short = shortfalls(evaluation, criteria, seeds)
    values = merits(evaluation, [*criteria.objectives, "uacc"], seeds)
    position = int(np.lexsort([*-values[::-1].round(12), short])[0])
    accuracy = float(evaluation.values("accuracy")[:seeds, 0].mean())
    return Candidate(evaluation, position, tuple(values[:-1, position].tolist()), float(short[position]), accuracy)


def merits(evaluation: Evaluation, metrics: Sequence[str], seeds: int | None = None) -> np.ndarray:
    """`[metrics, thresholds]`: validation means, signed so that more is better."""
    means = [METRICS[name].sign * defined_mean(evaluation.values(name)[:seeds]) for name in metrics]
    return np.nan_to_num(means, nan=-np.inf)


def shortfalls(
    evaluation: Evaluation,
    criteria: Criteria,
    seeds: int | None = None,
    *,
    leeway: float = 0,
) -> np.ndarray:
    """`[thresholds]`: how far the requirements are missed, given the benefit of `leeway` standard errors.

    Ratios of counts are pooled over seeds, since one seed may have two errors or none.
    """
    pooled = Counts(*(count[:seeds].mean(0) for count in evaluation.counts()))
    total = np.zeros(len(evaluation.thresholds))
    for requirement in criteria.requirements:
        if requirement.metric in _NEED_ERRORS and not (pooled.tu + pooled.fc).any():
            continue
        by_seed = evaluation.values(requirement.metric)[:seeds]
        of_counts = METRICS[requirement.metric].of_counts
        value = defined_mean(by_seed) if of_counts is None else of_counts(pooled)
        missed = requirement.bound - value if requirement.operator[0] == ">" else value - requirement.bound
        missed += -_ROUNDING if requirement.operator.endswith("=") else _ROUNDING
        missed -= leeway * np.nan_to_num(standard_error(by_seed))
        total += np.nan_to_num(np.maximum(missed, 0), nan=1)
    return total


def unmet(candidate: Candidate, criteria: Criteria, threshold: float) -> list[str]:
    """The rules that it breaks at this threshold, which need not be its own or one of the sweep's."""
    there = candidate.evaluation.at(threshold).evaluation
    broken = [
        str(requirement)
        for requirement in criteria.requirements
        if shortfalls(there, replace(criteria, requirements=(requirement,)))[0]
    ]
    if candidate.shortfall > shortfalls(candidate.evaluation, criteria)[candidate.position]:
        broken.append(f"accuracy within {criteria.accuracy_margin:g} of the best")
    return broken
