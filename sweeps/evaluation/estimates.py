"""A configuration's figures with intervals, and its paired differences from another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from sweeps.evaluation.results import ALL, Setup, SplitName
from uqtrain.metrics import METRICS, Metric, Predictions
from uqtrain.metrics.influence import map_rows
from uqtrain.metrics.intervals import estimate_between, interval_estimates, metric_values
from uqtrain.metrics.predictions import FindingPredictions
from uqtrain.metrics.statistics import Estimate, SamplingDistribution, corrected_resampled_t, defined_mean, holm
from uqtrain.metrics.variance import Design, Variance, variances

_FEW_GROUPS = 5
_ROUNDING = 1e-9  # A standard error below this share of what one group can change is none.


@dataclass(frozen=True)
class Difference:
    """The first minus the second, over shared seeds.

    Attributes:
        p_holm: The p-value, adjusted for all the metrics that were compared together.
        probability_of_improvement: The share of seeds in which the first is better, with ties as half.
    """

    first: float
    second: float
    difference: Estimate
    p_value: float
    p_holm: float
    probability_of_improvement: float


class Allowance(NamedTuple):
    """What a difference's interval must allow for, besides the rows and the seeds.

    Attributes:
        error: Another estimate of its error, of which the wider counts.
        tilt: The most by which a choice may have moved it, in standard errors.
    """

    error: SamplingDistribution = SamplingDistribution(0, math.inf)
    tilt: float = 0


_NO_ALLOWANCE = Allowance()


class MajorityClass(NamedTuple):
    name: str
    figures: dict[str, Estimate]
    differences: dict[str, Difference]


def estimates(
    setup: Setup, split: SplitName, view: str = ALL, metrics: Sequence[str] = tuple(METRICS)
) -> dict[str, Estimate]:
    values = {name: setup.values(name, split, view) for name in metrics}
    return interval_estimates(setup.predictions(split, view), design_of(setup, split), values)


def differences(first: Setup, second: Setup, split: SplitName, metrics: Sequence[str]) -> dict[str, Difference]:
    return paired_differences(first.predictions(split), second.predictions(split), design_of(first, split), metrics)


def against_majority(setup: Setup, split: SplitName, metrics: Sequence[str]) -> MajorityClass:
    """The setup beside a model that always names the class with the most rows, and flags nothing."""
    sweep, ours, design = setup.evaluation.sweep, setup.predictions(split), design_of(setup, split)
    is_held_out = np.isin(np.arange(len(sweep.labels)), setup.evaluation.outcome(0).rows)
    if sweep.manifest.imported and not sweep.manifest.imported.lists_training_rows and sweep.manifest.design.folds == 1:
        is_held_out[setup.evaluation.rows("validation")[0]] = False  # There may be no others to tell the majority by.
    labels = sweep.labels[~is_held_out]
    unflagged: dict[str, Any] = {"aleatoric": None, "score": None, "decided": None, "thresholds": np.array([0.5])}
    theirs: Predictions
    if isinstance(ours, FindingPredictions):
        is_usual = (labels == 1).sum(0) > (labels == 0).sum(0)
        name = " and ".join(compress(sweep.classes, is_usual)) or "no finding"
        certain = np.broadcast_to(1.0 * is_usual, ours.probabilities.shape)
        theirs = replace(ours, probabilities=certain, cuts=(), own_thresholds=(), **unflagged)
    else:
        name = sweep.classes[label := int(np.bincount(labels).argmax())]
        certain = np.broadcast_to(np.eye(ours.n_classes)[label], ours.probabilities.shape)
        theirs = replace(ours, probabilities=certain, cut=None, **unflagged)
    figures = interval_estimates(theirs, design, metric_values(theirs, metrics))
    return MajorityClass(name, figures, paired_differences(ours, theirs, design, metrics))


def paired_error(first: Setup, second: Setup, metric: str) -> tuple[float, SamplingDistribution]:
    """The mean of the first minus the second on validation, and the distribution of its error."""
    one, other = first.values(metric), second.values(metric)
    leads = one[: len(other)] - other[: len(one)]
    overlap, lead = first.evaluation.sweep.manifest.design.overlap("validation"), float(defined_mean(leads))
    if overlap is not None:
        return lead, corrected_resampled_t(leads, overlap)
    # Seeds that share their rows show nothing of the rows' own luck.
    sides = first.predictions("validation"), second.predictions("validation")
    return lead, paired_distribution(*sides, design_of(first, "validation"), metric)


def design_of(setup: Setup, split: SplitName) -> Design:
    sweep = setup.evaluation.sweep
    return sweep.manifest.design.sampling(split, sweep.groups[setup.evaluation.rows(split)])


def paired_differences(
    first: Predictions,
    second: Predictions,
    design: Design,
    metrics: Sequence[str],
    allowance: Allowance = _NO_ALLOWANCE,
) -> dict[str, Difference]:
    """Of two configurations, each at a single threshold, over the seeds that both have. The design is of either."""
    seeds, rows = map(min, first.weights.shape, second.weights.shape)
    sides = [map_rows(side, lambda array: array[:seeds, :rows]) for side in (first, second)]
    ones, others = (metric_values(side, metrics) for side in sides)
    leads = {name: ones[name] - others[name] for name in metrics}
    found = variances(sides, replace(design, groups=design.groups[..., :rows]), leads)
    tests = {name: _test(METRICS[name], ones[name], others[name], found.get(name), allowance) for name in metrics}
    adjusted = holm(np.array([p_value for _, p_value in tests.values()]))
    return {
        name: Difference(
            first=float(defined_mean(ones[name])),
            second=float(defined_mean(others[name])),
            difference=estimate,
            p_value=p_value,
            p_holm=float(p_holm),
            probability_of_improvement=_share_better(METRICS[name], ones[name], others[name]),
        )
        for (name, (estimate, p_value)), p_holm in zip(tests.items(), adjusted, strict=True)
    }


def paired_distribution(first: Predictions, second: Predictions, design: Design, metric: str) -> SamplingDistribution:
    """Of the error in the mean of the first minus the second, which have the same seeds."""
    one, other = (metric_values(side, [metric])[metric] for side in (first, second))
    if (variance := variances([first, second], design, {metric: one - other}).get(metric)) is None:
        return SamplingDistribution(math.nan, math.nan)
    return _sampling_distribution(variance, sparse=_is_sparse(METRICS[metric], one, other, variance))


def _share_better(metric: Metric, one: np.ndarray, other: np.ndarray) -> float:
    return float(defined_mean((1 + np.sign(metric.merit(one) - metric.merit(other))) / 2))


def _test(
    metric: Metric, one: np.ndarray, other: np.ndarray, variance: Variance | None, allowance: Allowance
) -> tuple[Estimate, float]:
    """The interval leaves out 0 exactly when the p-value is below 0.05."""
    leads = one - other
    if variance is None:
        return estimate_between(leads, np.nan, np.nan), np.nan
    mean = float(defined_mean(leads))
    error = _sampling_distribution(variance, sparse=_is_sparse(metric, one, other, variance))
    error = max(error, allowance.error, key=lambda each: each.quantile(0.975))
    tilt = allowance.tilt * error.standard_error
    # Each bias may be all there or not at all, so the unbiased lead lies between these.
    least, most = mean - variance.biases[0] - max(tilt, 0), mean + variance.biases[1] - min(tilt, 0)
    widest = metric.bounds[1] - metric.bounds[0]
    low, high = max(-widest, least + error.quantile(0.025)), min(widest, most + error.quantile(0.975))
    return estimate_between(leads, low, high), error.p_value(max(least, 0) + min(most, 0))


def _is_sparse(metric: Metric, one: np.ndarray, other: np.ndarray, variance: Variance) -> bool:
    """Whether too few groups tell the two apart for their spread to be believed."""
    floor, ceiling = variance.span
    one_group = (ceiling - floor) * variance.leverage
    if metric.discrete:
        return variance.discordant < _FEW_GROUPS or math.sqrt(variance.rows) <= _ROUNDING * one_group
    means = defined_mean(np.stack([one, other], 1))
    both_at_an_end = min(means.max() - floor, ceiling - means.min()) < one_group / 4
    return both_at_an_end or variance.leverage >= 0.5 or math.sqrt(variance.rows) <= _ROUNDING * one_group


def _sampling_distribution(variance: Variance, *, sparse: bool) -> SamplingDistribution:
    total = variance.rows + variance.seeds
    if sparse:  # After Bonett and Price, one more group is taken to favour each side.
        total += 2 * ((variance.span[1] - variance.span[0]) * variance.leverage / (1 + 2 * variance.leverage)) ** 2
    doubt = variance.rows**2 / variance.row_freedom + variance.seeds**2 / variance.seed_freedom
    return SamplingDistribution(math.sqrt(total), total**2 / doubt if doubt else math.inf)  # Satterthwaite's.
