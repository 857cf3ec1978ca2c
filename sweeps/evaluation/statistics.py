"""Intervals and tests for seeds that share rows, and so are not independent samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, stdtr, stdtrit

from uqtrain.metrics import METRICS, Predictions
from uqtrain.metrics.predictions import ratio

__all__ = [
    "BootstrapError",
    "CorrectedError",
    "Estimate",
    "bootstrap_errors",
    "defined_mean",
    "defined_std",
    "exact_interval",
    "holm",
    "standard_error",
]

RESAMPLES = 1000
_RESCORED_ROWS = 2000  # For each resample; see `bootstrap_errors`.
_FEWEST_RESCORED_SEEDS = 5


def defined_mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, of the values that are not NaN."""
    return ratio(np.nansum(values, 0), _defined(values))


def defined_std(values: np.ndarray) -> np.ndarray:
    return np.sqrt(ratio(np.nansum((values - defined_mean(values)) ** 2, 0), np.maximum(_defined(values) - 1, 0)))


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over seeds, on this data set. It says nothing of other data."""
    return ratio(defined_std(values), np.sqrt(_defined(values)))


def _defined(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).sum(0)


@dataclass(frozen=True)
class Estimate:
    """A mean over the `seeds` in which the metric is defined, their SD, and a 95% interval for the mean."""

    mean: float
    std: float
    low: float
    high: float
    seeds: int


class CorrectedError:
    """The error of a mean over redrawn splits, by Nadeau and Bengio's corrected resampled t."""

    def __init__(self, values: np.ndarray, held_out_per_training_row: float) -> None:
        seeds = int(_defined(values))
        self._scale = float(defined_std(values)) * (1 / max(seeds, 1) + held_out_per_training_row) ** 0.5
        self._freedom = seeds - 1

    def quantile(self, level: float) -> float:
        return float(stdtrit(self._freedom, level)) * self._scale

    def p_value(self, mean: float) -> float:
        """Two-sided, against a true mean of 0."""
        if self._scale == 0:
            return float(mean == 0)
        return float(2 * stdtr(self._freedom, -abs(mean) / self._scale))


class BootstrapError:
    """The error of a mean, from its values in bootstrap resamples."""

    def __init__(self, resampled: np.ndarray) -> None:
        self._errors = (resampled - defined_mean(resampled))[~np.isnan(resampled)]

    def quantile(self, level: float) -> float:
        return float(np.quantile(self._errors, level)) if self._errors.size else np.nan

    def p_value(self, mean: float) -> float:
        if np.isnan(mean):
            return np.nan
        return float((1 + (np.abs(self._errors) >= abs(mean)).sum()) / (1 + self._errors.size))


def bootstrap_errors(predictions: Predictions, groups: np.ndarray, metrics: Sequence[str]) -> dict[str, np.ndarray]:
    """Each metric's mean over seeds, in resamples of both the seeds and the groups of a fixed test set.

    The seeds' part uses every seed. The rows' part, which seeds have in common, is averaged over the first
    few, which errs on the wide side. Resamples depend only on the shapes, so two configurations' are paired.

    Args:
        predictions: At a single threshold.
        groups: `[rows]`.
    """
    seeds, rows = predictions.labels.shape
    rng = np.random.default_rng(0)
    _, group_of_row = np.unique(groups, return_inverse=True)
    size = group_of_row.max() + 1
    weights = rng.multinomial(size, np.full(size, 1 / size), RESAMPLES).astype(np.float64)[:, group_of_row]
    drawn_seeds = rng.integers(seeds, size=(seeds, RESAMPLES))
    observed = {name: METRICS[name](predictions)[:, 0] for name in metrics}

    shifts: dict[str, list[np.ndarray]] = {name: [] for name in metrics}
    for seed in range(min(seeds, max(_FEWEST_RESCORED_SEEDS, _RESCORED_ROWS // rows))):
        resampled = replace(
            predictions,
            probabilities=predictions.probabilities[[seed]],
            labels=predictions.labels[[seed]],
            aleatoric=None if predictions.aleatoric is None else predictions.aleatoric[[seed]],
            weights=weights,
        )
        for name in metrics:
            shifts[name].append(METRICS[name](resampled)[:, 0] - observed[name][seed])
    return {name: defined_mean(observed[name][drawn_seeds]) + defined_mean(np.array(shifts[name])) for name in metrics}


def exact_interval(share: float, rows: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval, for counts that may be means over seeds.

    >>> [round(end, 3) for end in exact_interval(0, 3)]
    [0.0, 0.708]
    """
    hits, misses = share * rows, (1 - share) * rows
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits > 0 else 0.0
    return low, float(betaincinv(hits + 1, misses, 0.975)) if misses > 0 else 1.0


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment for the whole family of tests. NaN is no test.

    >>> holm(np.array([0.01, 0.04, 0.03])).tolist()
    [0.03, 0.06, 0.06]
    """
    order = p_values.argsort()
    adjusted = np.empty_like(p_values)
    remaining = _defined(p_values) - np.arange(len(order))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p_values[order] * remaining))
    return adjusted
