"""With many rows, seeds are judged a few at a time. That changes no figure, and bounds the memory."""

import json
import tracemalloc

import numpy as np

import sweeps
from sweeps.evaluation import results
from uqtrain.metrics import METRICS, Predictions, predictions


def test_batches_change_no_figure(clinic, monkeypatch):
    def verdict():
        return json.dumps(sweeps.load(clinic.folder.path).best(score="margin"))

    at_once = verdict()
    monkeypatch.setattr(predictions, "_ROWS_AT_ONCE", 700)
    monkeypatch.setattr(results, "_MANY_ROWS", 700)
    assert verdict() == at_once


def test_a_metric_holds_less_than_the_predictions_themselves(monkeypatch):
    monkeypatch.setattr(predictions, "_ROWS_AT_ONCE", 2000)
    rng = np.random.default_rng(0)
    judged = Predictions(
        probabilities=rng.dirichlet([1, 1], (40, 1000)),
        labels=rng.integers(2, size=(40, 1000)),
        weights=np.ones((40, 1000)),
        thresholds=np.array([0.5]),
    )
    tracemalloc.start()
    for metric in METRICS.values():
        metric(judged)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < judged.probabilities.nbytes
