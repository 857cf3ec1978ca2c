"""Choosing a configuration and its threshold, on validation alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from sweeps.evaluation.estimates import paired_error
from sweeps.evaluation.results import Results
from sweeps.selection.candidates import Candidate, assess, by_each_score, objective_values, shortfalls
from sweeps.selection.criteria import Criteria
from sweeps.selection.guarantees import with_guarantee
from sweeps.selection.memo import Memo
from uqtrain.metrics import METRICS
from uqtrain.metrics.variance import group_influence

_MAX_FINE_THRESHOLDS = 12
_RESAMPLES = 2000


@dataclass(frozen=True)
class Choice:
    """The winner, and how the others stand to it.

    Attributes:
        ranking: The finalists, best first. Shortfalls include any in accuracy.
        behind: Those that were stopped early or are unfinished, and so cannot win.
        tied: The runners-up that are shown, with 95% confidence, to be within the tie margin.
        front: With several objectives, the qualifying pairs of configuration and threshold that none beats.
        complete: Whether the finalists have all the seeds that the sweep asks for.
        named: A model that the user named. It takes the place of the winner, and the ranking stays as it is.
    """

    criteria: Criteria
    ranking: list[Candidate]
    behind: list[Candidate]
    tied: list[Candidate]
    front: list[Candidate]
    complete: bool
    results: Results
    named: Candidate | None = None

    def about(self, name: str | None) -> Self:
        """Return the choice with the configuration of this id or name in the winner's place, if one is given."""
        if name is None or (config := self.results.find(name)) is self.ranking[0].config:
            return self
        return replace(self, named=assess(self.results.of(config), self.criteria))

    @property
    def is_named(self) -> bool:
        return self.named is not None

    @cached_property
    def leader(self) -> Candidate:
        """The best, or the nearest if none meets the requirements. Its test figures allow for the whole choice."""
        return self.named or replace(self.ranking[0], chosen_without=cache(self._winners_without_each_part))

    @cached_property
    def winner(self) -> Candidate:
        """The leader, with any limits that reserved rows guarantee for the model that is exported by default."""
        return with_guarantee(self.leader, self.criteria, self.results.manifest.design.default_seed)

    def _winners_without_each_part(self) -> list[Candidate]:
        """Racing saw every patient too, so the configurations that it stopped compete again."""
        results = self.results
        if ids := self._memo.read():
            winners = (results.of(next(each for each in results.configurations if each.id == key)) for key in ids)
            return [assess(each.without_each_part[part], self.criteria) for part, each in enumerate(winners)]
        whole = min(results.manifest.design.folds, self.ranking[0].evaluation.seeds)
        field = [results.of(each.config) for each in [*self.ranking, *self.behind] if each.evaluation.seeds >= whole]
        if whole < results.manifest.design.folds:  # Only those that have the same folds can be compared.
            field = field[: len(self.ranking)]
        assessed = [[assess(each, self.criteria) for each in evaluation.without_each_part] for evaluation in field]
        return [ranked(rivals, self.criteria)[0] for rivals in zip(*assessed, strict=True)]

    def keep(self) -> None:
        """Write down who wins without each part, if there is no test set, so that only those are judged again."""
        if self.results.manifest.design.tests_out_of_fold and self.leader.chosen_without and not self.is_named:
            self._memo.write([each.config.id for each in self.leader.chosen_without()])

    @property
    def _memo(self) -> Memo:
        return Memo("winners", self.results, self.criteria)

    def share_of_wins(self) -> float:
        """Return the share of resamples of the patients in which the winner still leads the qualifying finalists.

        Each keeps its own rule, and its figure moves to first order with the patients' weights.
        """
        finalists = [self.leader, *(each for each in self.ranking[1:] if each.shortfall == 0)]
        objective, groups = self.criteria.objectives[0], self.results.groups
        influence = np.array([group_influence(objective, each.predictions("validation"), groups) for each in finalists])
        # A bootstrap's sums are as good as normal, with this covariance.
        means, covariance = [each.objective_values[0] for each in finalists], influence @ influence.T
        draws = np.random.default_rng(0).multivariate_normal(np.zeros(len(means)), covariance, _RESAMPLES)
        return float(((means + draws.round(9)).argmax(1) == 0).mean())

    @property
    def meets_requirements(self) -> bool:
        return self.winner.shortfall == 0

    @property
    def in_order_of_proposal(self) -> list[Candidate]:
        """The finalists as the sweep file lists them, for a comparison of named methods."""
        order = self.winner.evaluation.sweep.configurations
        return sorted(self.ranking, key=lambda candidate: order.index(candidate.config))

    @cached_property
    def baselines(self) -> list[Candidate]:
        seed = self.results.manifest.design.default_seed
        return [with_guarantee(each, self.criteria, seed) for each in self.in_order_of_proposal if each.config.baseline]

    @property
    def cheapest(self) -> Candidate:
        """Of the winner and those tied with it."""
        return min(
            [self.ranking[0] if self.named else self.winner, *self.tied], key=lambda candidate: candidate.config.cost
        )


def choose(results: Results, criteria: Criteria | None = None) -> Choice:
    """Only configurations with all seeds can win; while there is none, those with the most."""
    criteria = criteria or Criteria.current(results)
    evaluations = results.evaluations()
    most = max(evaluation.seeds for evaluation in evaluations)
    ranking = ranked([assess(each, criteria) for each in evaluations if each.seeds == most], criteria)
    others = [assess(each, criteria) for each in evaluations if each.seeds < most]
    qualified = [candidate for candidate in ranking if candidate.shortfall == 0]
    return Choice(
        criteria=criteria,
        ranking=ranking,
        behind=sorted(others, key=lambda c: c.objective_values, reverse=True),
        tied=[other for other in qualified[1:] if _is_tied(ranking[0], other, criteria)],
        front=_pareto_front(results, qualified, criteria) if len(criteria.objectives) > 1 else [],
        complete=most == results.spec.seeds,
        results=results,
    )


def ranked(candidates: Sequence[Candidate], criteria: Criteria) -> list[Candidate]:
    """Best first. A model that is always wrong and always uncertain has UAcc 1, hence the accuracy margin."""
    floor = max(candidate.accuracy for candidate in candidates) - criteria.accuracy_margin - 1e-12
    rule = f"accuracy within {criteria.accuracy_margin:g} of the best"
    judged = [
        c if c.accuracy >= floor else replace(c, shortfall=c.shortfall + (floor - c.accuracy), broken=(*c.broken, rule))
        for c in candidates
    ]
    return sorted(
        judged,
        key=lambda c: (
            c.shortfall,
            [-objective_value for objective_value in c.objective_values],
            -c.uacc if criteria.aims else 0,  # Several good models may refer nobody.
            c.config.cost,
            c.config.id,
        ),
    )


def _is_tied(winner: Candidate, other: Candidate, criteria: Criteria) -> bool:
    objective = criteria.objectives[0]
    lead, error = paired_error(winner, other, objective)
    return METRICS[objective].sign * lead + error.quantile(0.95) <= criteria.tie_margin


def _pareto_front(results: Results, qualified: Sequence[Candidate], criteria: Criteria) -> list[Candidate]:
    options = []
    for candidate in (each for best in qualified for each in by_each_score(results.of(best.config), criteria)):
        values = objective_values(candidate.evaluation, criteria.objectives)
        allowed = np.flatnonzero(shortfalls(candidate.evaluation, criteria) == 0).tolist()
        if (
            len(allowed) > _MAX_FINE_THRESHOLDS and criteria.thresholds is None
        ):  # Fine thresholds would put hundreds on the front.
            allowed = sorted(
                {*allowed[:: len(allowed) // _MAX_FINE_THRESHOLDS + 1], *allowed[-1:]}
                | ({candidate.position} & {*allowed})
            )
        for position in sorted(allowed, key=lambda position: position != candidate.position):
            options.append(replace(candidate, position=position, objective_values=tuple(values[:, position].tolist())))
    front: list[Candidate] = []
    for option in sorted(options, key=lambda option: option.objective_values, reverse=True):
        if not any(np.greater_equal(kept.objective_values, option.objective_values).all() for kept in front):
            front.append(option)
    return front
