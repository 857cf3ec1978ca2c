"""Whether a class or finding is as common in outside data as in the sweep's."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sweeps.store.state import SweepState
from uqtrain.data import UNKNOWN
from uqtrain.metrics import Predictions
from uqtrain.metrics.calibration import risks_and_events
from uqtrain.metrics.intervals import share_estimate
from uqtrain.metrics.statistics import defined_mean, is_clearly_above
from uqtrain.metrics.variance import Design


def prevalence(sweep: SweepState, label: int, predictions: Predictions, design: Design) -> dict[str, Any]:
    """Return the class's share of the outside rows and of all the sweep's, and its mean risk outside, as JSON."""
    risks, events = risks_and_events(predictions)
    outside = share_estimate(events[:1], design, predictions.weights[:1])
    own = sweep.labels[:, label] if sweep.manifest.task.is_multilabel else np.where(sweep.labels == label, 1, 0)
    internal = share_estimate(own[None] == 1, Design(sweep.groups), own != UNKNOWN)
    return {
        "outside": asdict(outside),
        "internal": asdict(internal),
        "differs": is_clearly_above(outside, internal) or is_clearly_above(internal, outside),
        "mean_risk": float(defined_mean(predictions.mean(risks))),
    }


def majority(sweep: SweepState, labels: np.ndarray | None) -> dict[str, Any] | None:
    """Return the commonest outside class and its share, which is the accuracy of always naming it."""
    if labels is None or sweep.manifest.task.is_multilabel:
        return None
    counts = np.bincount(labels)
    return {"class": sweep.classes[counts.argmax()], "share": float(counts.max() / len(labels))}
