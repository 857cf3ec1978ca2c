"""A configuration's figures with intervals, and its paired differences from another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sweeps.evaluation.results import ALL, Setup, SplitName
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
from sweeps.store.records import Manifest
from uqtrain.metrics import METRICS

__all__ = ["Difference", "differences", "estimates", "interval_method", "paired_error"]

FEW_EVENTS = 5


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


def interval_method(manifest: Manifest, split: SplitName) -> str:
    """What an interval on this split covers, as a phrase."""
    if _is_redrawn(manifest, split):
        return "seeds and rows (Nadeau-Bengio corrected t over redrawn splits)"
    return "seeds and rows (bootstrap over seeds and over the fixed test set's groups)"


def estimates(
    setup: Setup, split: SplitName, task: str = ALL, metrics: Sequence[str] = tuple(METRICS)
) -> dict[str, Estimate]:
    manifest = setup.evaluation.sweep.manifest
    values = {name: setup.values(name, split, task) for name in metrics}
    errors: dict[str, CorrectedError | BootstrapError]
    if _is_redrawn(manifest, split):
        errors = {name: CorrectedError(values[name], _overlap(manifest, split)) for name in metrics}
    else:
        resampled = _resampled(setup, setup.evaluation.seeds, task, metrics)
        errors = {name: BootstrapError(resampled[name]) for name in metrics}
    found = {name: _estimate(values[name], errors[name], METRICS[name].bounds) for name in metrics}
    for name, estimate in found.items():
        if (out_of := METRICS[name].out_of) is not None and estimate.seeds:
            counts = out_of(setup.evaluation.predictions(split, task))
            rows = float((counts if counts.ndim == 1 else counts[:, setup.position]).mean())
            few = min(estimate.mean, 1 - estimate.mean) * rows < FEW_EVENTS
            # Resampling shows no doubt about an event that it never meets, such as a missed error.
            if not estimate.std > 0 if _is_redrawn(manifest, split) else few:
                low, high = exact_interval(estimate.mean, rows)
                found[name] = replace(estimate, low=min(low, estimate.low), high=max(high, estimate.high))
    return found


def differences(first: Setup, second: Setup, split: SplitName, metrics: Sequence[str]) -> dict[str, Difference]:
    manifest = first.evaluation.sweep.manifest
    pairs = {name: _paired_values(first, second, name, split) for name in metrics}
    errors: dict[str, CorrectedError | BootstrapError]
    if _is_redrawn(manifest, split):
        errors = {name: CorrectedError(a - b, _overlap(manifest, split)) for name, (a, b) in pairs.items()}
    else:
        seeds = min(first.evaluation.seeds, second.evaluation.seeds)
        one, other = (_resampled(setup, seeds, ALL, metrics) for setup in (first, second))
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


def paired_error(first: Setup, second: Setup, metric: str) -> tuple[float, CorrectedError]:
    """The mean of the first minus the second on validation, and its error."""
    manifest = first.evaluation.sweep.manifest
    one, other = _paired_values(first, second, metric, "validation")
    return float(defined_mean(one - other)), CorrectedError(one - other, _overlap(manifest, "validation"))


def _is_redrawn(manifest: Manifest, split: SplitName) -> bool:
    return split == "validation" or manifest.spec.split.test_per_seed


def _overlap(manifest: Manifest, split: SplitName) -> float:
    """Held-out rows for each training row."""
    sizes = manifest.role_sizes
    return sizes[split] / (sizes["train"] + sizes["temperature"])


def _paired_values(first: Setup, second: Setup, metric: str, split: SplitName) -> tuple[np.ndarray, np.ndarray]:
    one, other = (setup.values(metric, split) for setup in (first, second))
    return one[: len(other)], other[: len(one)]


def _resampled(setup: Setup, seeds: int, task: str, metrics: Sequence[str]) -> dict[str, np.ndarray]:
    whole = setup.evaluation.predictions("test", task)
    arrays = {
        name: getattr(whole, name)[:seeds]
        for name in ("probabilities", "labels", "weights", "aleatoric")
        if getattr(whole, name) is not None
    }
    predictions = replace(whole, thresholds=setup.evaluation.thresholds[[setup.position]], **arrays)
    return bootstrap_errors(predictions, setup.evaluation.sweep.groups[setup.evaluation.rows("test")[0]], metrics)


def _estimate(values: np.ndarray, error: CorrectedError | BootstrapError, bounds: tuple[float, float]) -> Estimate:
    mean = float(defined_mean(values))
    low, high = np.clip([mean + error.quantile(0.025), mean + error.quantile(0.975)], *bounds).tolist()
    return Estimate(mean, float(defined_std(values)), low, high, int((~np.isnan(values)).sum()))
