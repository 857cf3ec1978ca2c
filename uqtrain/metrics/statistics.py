"""Means over the seeds in which a metric is defined, Student's t, and Holm's correction."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from uqtrain.metrics.predictions import ratio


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


def is_clearly_above(first: Estimate, second: Estimate) -> bool:
    """Return whether Newcombe's interval for the difference of two independent estimates lies above 0."""
    return first.mean - second.mean > math.hypot(first.mean - first.low, second.high - second.mean)


@dataclass(frozen=True)
class SamplingDistribution:
    """Of an estimate less its true value: Student's t, scaled by the standard error."""

    standard_error: float
    freedom: float

    def quantile(self, level: float) -> float:
        return float(stdtrit(self.freedom, level)) * self.standard_error

    def p_value(self, mean: float) -> float:
        """Two-sided, against a true mean of 0."""
        if self.standard_error == 0:
            return float(mean == 0)
        return float(2 * stdtr(self.freedom, -abs(mean) / self.standard_error))


def corrected_resampled_t(values: np.ndarray, overlap: float) -> SamplingDistribution:
    """Nadeau and Bengio's, for a mean over redrawn splits with `overlap` held-out rows for each training row."""
    seeds = int(_defined(values))
    return SamplingDistribution(float(defined_std(values)) * (1 / max(seeds, 1) + overlap) ** 0.5, seeds - 1)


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
