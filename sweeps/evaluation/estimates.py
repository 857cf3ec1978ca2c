"""A configuration's figures with intervals, and its paired differences from another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sweeps.evaluation.results import ALL, Results, SplitName
from sweeps.evaluation.statistics import (
    BootstrapError,
    CorrectedError,
    Estimate,
    bootstrap_errors,
    defined_mean,
    defined_std,
    exact_interval,
    holm,
)
from sweeps.store.records import Configuration
from uqtrain.data.splits import Role
from uqtrain.metrics import METRICS

__all__ = ["Difference", "Setup", "differences", "estimates", "interval_method", "paired_error"]

FEW_EVENTS = 5


@dataclass(frozen=True)
class Setup:
    """A configuration at one of the sweep's thresholds, by its position among them."""

    config: Configuration
    position: int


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


def interval_method(results: Results, split: SplitName) -> str:
    """What an interval on this split covers, as a phrase."""
    if _is_redrawn(results, split):
        return "seeds and rows (Nadeau-Bengio corrected t over redrawn splits)"
    return "seeds and rows (bootstrap over seeds and over the fixed test set's groups)"


def estimates(
    results: Results, setup: Setup, split: SplitName, task: str = ALL, metrics: Sequence[str] = tuple(METRICS)
) -> dict[str, Estimate]:
    values = {name: results.values(setup.config, name, split, task)[:, setup.position] for name in metrics}
    errors: dict[str, CorrectedError | BootstrapError]
    if _is_redrawn(results, split):
        errors = {name: CorrectedError(values[name], _overlap(results, split)) for name in metrics}
    else:
        resampled = _resampled(results, setup, results.seeds(setup.config), task, metrics)
        errors = {name: BootstrapError(resampled[name]) for name in metrics}
    found = {name: _estimate(values[name], errors[name], METRICS[name].bounds) for name in metrics}
    for name, estimate in found.items():
        if (out_of := METRICS[name].out_of) is not None and estimate.seeds:
            counts = out_of(results.predictions(setup.config, split, task))
            rows = float((counts if counts.ndim == 1 else counts[:, setup.position]).mean())
            few = min(estimate.mean, 1 - estimate.mean) * rows < FEW_EVENTS
            # Resampling shows no doubt about an event that it never meets, such as a missed error.
            if not estimate.std > 0 if _is_redrawn(results, split) else few:
                low, high = exact_interval(estimate.mean, rows)
                found[name] = replace(estimate, low=min(low, estimate.low), high=max(high, estimate.high))
    return found


def differences(
    results: Results, first: Setup, second: Setup, split: SplitName, metrics: Sequence[str]
) -> dict[str, Difference]:
    pairs = {name: _paired_values(results, first, second, name, split) for name in metrics}
    errors: dict[str, CorrectedError | BootstrapError]
    if _is_redrawn(results, split):
        errors = {name: CorrectedError(a - b, _overlap(results, split)) for name, (a, b) in pairs.items()}
    else:
        seeds = min(results.seeds(first.config), results.seeds(second.config))
        one, other = (_resampled(results, setup, seeds, ALL, metrics) for setup in (first, second))
        errors = {name: BootstrapError(one[name] - other[name]) for name in metrics}
    p_values = np.array([errors[name].p_value(float(defined_mean(a - b))) for name, (a, b) in pairs.items()])
    return {
        name: Difference(
            first=float(defined_mean(a)),
            second=float(defined_mean(b)),
            difference=_estimate(a - b, errors[name], (-np.inf, np.inf)),
            p_value=float(p_value),
            p_holm=float(p_holm),
            probability_of_improvement=float(defined_mean((1 + np.sign(a - b) * METRICS[name].sign) / 2)),
        )
        for (name, (a, b)), p_value, p_holm in zip(pairs.items(), p_values, holm(p_values), strict=True)
    }


def paired_error(results: Results, first: Setup, second: Setup, metric: str) -> tuple[float, CorrectedError]:
    """The mean of the first minus the second on validation, and its error."""
    one, other = _paired_values(results, first, second, metric, "validation")
    return float(defined_mean(one - other)), CorrectedError(one - other, _overlap(results, "validation"))


def _is_redrawn(results: Results, split: SplitName) -> bool:
    return split == "validation" or results.spec.split.test_per_seed


def _overlap(results: Results, split: SplitName) -> float:
    """Held-out rows for each training row."""
    held_out, training = results.role_sizes[Role[split.upper()]], results.role_sizes[: Role.VALIDATION].sum()
    return float(held_out / training)


def _paired_values(
    results: Results, first: Setup, second: Setup, metric: str, split: SplitName
) -> tuple[np.ndarray, np.ndarray]:
    one, other = (results.values(setup.config, metric, split)[:, setup.position] for setup in (first, second))
    return one[: len(other)], other[: len(one)]


def _resampled(results: Results, setup: Setup, seeds: int, task: str, metrics: Sequence[str]) -> dict[str, np.ndarray]:
    whole = results.predictions(setup.config, "test", task)
    arrays = {name: getattr(whole, name)[:seeds] for name in ("probabilities", "labels", "weights", "aleatoric")}
    predictions = replace(whole, thresholds=results.thresholds[[setup.position]], **arrays)
    return bootstrap_errors(predictions, results.groups[results.rows(setup.config, "test")[0]], metrics)


def _estimate(values: np.ndarray, error: CorrectedError | BootstrapError, bounds: tuple[float, float]) -> Estimate:
    mean = float(defined_mean(values))
    low, high = np.clip([mean + error.quantile(0.025), mean + error.quantile(0.975)], *bounds).tolist()
    return Estimate(mean, float(defined_std(values)), low, high, int((~np.isnan(values)).sum()))
