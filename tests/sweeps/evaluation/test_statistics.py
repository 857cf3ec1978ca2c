"""Seeded simulations in which the truth is known."""

import numpy as np
import pytest
from scipy import stats

from sweeps.evaluation.statistics import BootstrapError, CorrectedError, bootstrap_errors, exact_interval
from sweeps.selection.risk import certify_threshold
from uqtrain.metrics import Predictions

REPEATS = 300


def test_equally_good_learners_on_redrawn_splits_are_seldom_called_different():
    """Each learns a cut on one of two features that are equally informative."""
    rng, corrected, naive = np.random.default_rng(0), [], []
    for _ in range(1000):
        labels = np.arange(200) % 2
        features = rng.normal(size=(200, 2)) + 1.5 * labels[:, None]
        orders = rng.permuted(np.tile(np.arange(200), (100, 1)), axis=1)
        training, test = orders[:, :140], orders[:, 170:]
        cuts = features[training].mean(1, keepdims=True)
        accuracy = ((features[test] > cuts) == labels[test, None]).mean(1)
        lead = accuracy[:, 0] - accuracy[:, 1]
        corrected.append(CorrectedError(lead, 30 / 140).p_value(lead.mean()) < 0.05)
        naive.append(stats.ttest_1samp(lead, 0).pvalue < 0.05)
    assert np.mean(corrected) <= 0.06
    assert np.mean(naive) > 0.5


def on_a_fixed_test_set(rng, skill):
    """Forty patients of three alike rows, and a model whose seeds mostly err on the same patients."""
    margin = skill + rng.normal(size=40).repeat(3) + 0.3 * rng.normal(size=(5, 120)) + 0.1 * rng.normal(size=(5, 1))
    right = 1 / (1 + np.exp(-margin))
    predictions = Predictions(
        probabilities=np.stack([right, 1 - right], 2),
        labels=np.zeros((5, 120), int),
        weights=np.ones((5, 120)),
        thresholds=np.array([0.5]),
    )
    return (margin > 0).mean(), bootstrap_errors(predictions, np.arange(120) // 3, ["accuracy"])["accuracy"]


def test_on_a_fixed_test_set_equals_are_seldom_called_different_and_intervals_cover():
    rng, truth = np.random.default_rng(0), stats.norm.cdf(0.7 / np.sqrt(1 + 0.3**2 + 0.1**2))
    false_alarms, detections, covered = [], [], []
    for _ in range(REPEATS):
        (first, errors), equal, worse = (on_a_fixed_test_set(rng, skill) for skill in (0.7, 0.7, -0.7))
        for calls, (second, other_errors) in (false_alarms, equal), (detections, worse):
            calls.append(BootstrapError(errors - other_errors).p_value(first - second) < 0.05)
        covered.append(
            BootstrapError(errors).quantile(0.025) <= truth - first <= BootstrapError(errors).quantile(0.975)
        )
    assert np.mean(false_alarms) <= 0.06
    assert np.mean(detections) > 0.9
    assert np.mean(covered) >= 0.92


def test_the_exact_interval_is_scipys():
    assert exact_interval(0.2, 15) == pytest.approx(tuple(stats.binomtest(3, 15).proportion_ci()))


@pytest.mark.parametrize(("floor", "slope"), [(0, 0.4), (0.1001, 0)], ids=["rising risk", "just too risky"])
def test_the_risk_bound_holds_as_often_as_it_claims(floor, slope):
    rng, thresholds = np.random.default_rng(0), np.linspace(0.05, 0.95, 19)

    def cases():
        entropy = rng.random(500)
        return entropy, rng.random(500) < floor + slope * entropy

    certified = np.array([certify_threshold(cases(), cases(), thresholds, 0.1, 0.95) for _ in range(3000)], float)
    true_risk = floor + slope * certified / 2
    assert (true_risk > 0.1 + 1e-9).mean() <= 0.05
    assert not slope or (certified > 0).mean() > 0.5  # So that it does not hold by certifying nothing.
