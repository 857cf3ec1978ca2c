"""The risk certificate of one seed's model in a sweep."""

import numpy as np

from sweeps.evaluation.results import Results
from sweeps.evaluation.risk_bounds import Certificate, certificate_of, certify_threshold
from sweeps.store.records import Configuration
from uqtrain.data.splits import Role
from uqtrain.errors import InputError
from uqtrain.metrics import predictive_entropy
from uqtrain.outcome import Outcome

__all__ = ["Certificate", "certify", "certify_threshold"]


def certify(
    results: Results,
    config: Configuration,
    max_risk: float,
    *,
    confidence: float = 0.95,
    seed: int = 0,
    outcome: Outcome | None = None,
) -> Certificate:
    """For one seed's model: the stored one, or the retrained one whose `outcome` is given."""
    for name, value in {"--max-risk": max_risk, "--confidence": confidence}.items():
        if not 0 < value < 1:
            raise InputError(f"{name} must be a fraction between 0 and 1, not {value:g}.")
    results.require_seed(config, seed)
    outcome = outcome or results.outcomes(config)[seed]
    scores = outcome.scores.astype(np.float64)
    entropy = predictive_entropy(scores / scores.sum(1, keepdims=True), results.spec.entropy)
    wrong = scores.argmax(1) != results.labels[outcome.rows]
    calibration, pilot = outcome.roles == Role.CALIBRATION, outcome.roles == Role.VALIDATION
    return certificate_of(
        (entropy[calibration], wrong[calibration]),
        results.groups[outcome.rows[calibration]],
        (entropy[pilot], wrong[pilot]),
        results.thresholds,
        max_risk=max_risk,
        confidence=confidence,
        largest_group=int(np.unique(results.groups, return_counts=True)[1].max()),
        seed=seed,
    )
