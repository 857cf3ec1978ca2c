"""Seeded simulations in which the truth is known."""

import numpy as np
from scipy import stats

from uqtrain.metrics.statistics import corrected_resampled_t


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
        corrected.append(corrected_resampled_t(lead, 30 / 140).p_value(lead.mean()) < 0.05)
        naive.append(stats.ttest_1samp(lead, 0).pvalue < 0.05)
    assert np.mean(corrected) <= 0.06
    assert np.mean(naive) > 0.5
