"""A threshold with a guarantee: learn-then-test on rows that neither trained nor chose anything."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, betainc

from sweeps.evaluation.results import Evaluation
from uqtrain.data.splits import Role
from uqtrain.errors import InputError
from uqtrain.fitting import Outcome

__all__ = ["Certificate", "certify", "certify_threshold"]


@dataclass(frozen=True)
class Certificate:
    """Whether one seed's model errs on at most `max_risk` of its certain predictions.

    Attributes:
        threshold: The certified threshold with the most coverage, or None.
        groups: The independent cases (patients) behind it; of these, `certain` are below the threshold,
            and `errors` of those are wrong.
    """

    max_risk: float
    confidence: float
    seed: int
    threshold: float | None
    groups: int
    certain: int
    errors: int

    def __str__(self) -> str:
        claim = f"at most {self.max_risk * 100:g}% of certain predictions are wrong"
        confidence = f"{self.confidence * 100:g}% confidence"
        if self.threshold is not None:
            return (
                f"At threshold {self.threshold:g}, with {confidence}, {claim} for the model of seed {self.seed}, "
                f"on new cases like these. Of {self.groups} calibration cases, {self.certain} were certain and "
                f"{self.errors} of those wrong."
            )
        needed = math.ceil(math.log(1 - self.confidence) / math.log(1 - self.max_risk))
        if self.groups < needed:
            return (
                f"There are too few calibration rows to certify that {claim}: {self.groups} independent cases, "
                f"where {confidence} needs {needed} certain ones even with no error. Raise split.calibration."
            )
        return (
            f"No threshold is certified: {self.groups} calibration cases do not show with {confidence} that "
            f"{claim}. Raise split.calibration or the risk."
        )


def certify(
    evaluation: Evaluation,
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
    results, outcome = evaluation.sweep, outcome or evaluation.outcome(seed)
    entropy = results.manifest.score(outcome.outputs)
    wrong = outcome.outputs.probabilities.argmax(1) != results.labels[outcome.rows]

    # A patient's rows are not independent, so one of them, drawn blindly, stands for the patient.
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(outcome.roles == Role.CALIBRATION))
    cases = shuffled[np.unique(results.groups[outcome.rows[shuffled]], return_index=True)[1]]
    pilot = outcome.roles == Role.VALIDATION
    threshold = certify_threshold(
        (entropy[cases], wrong[cases]),
        (entropy[pilot], wrong[pilot]),
        evaluation.thresholds,
        max_risk,
        confidence,
    )
    certain = cases[entropy[cases] < (threshold or 0)]
    return Certificate(max_risk, confidence, seed, threshold, len(cases), len(certain), int(wrong[certain].sum()))


def certify_threshold(
    calibration: tuple[np.ndarray, np.ndarray],
    pilot: tuple[np.ndarray, np.ndarray],
    thresholds: np.ndarray,
    max_risk: float,
    confidence: float,
) -> float | None:
    """The highest threshold that passes exact binomial tests in a fixed sequence, stopping at a failure.

    Each pair is entropy and wrongness. The `pilot` rows only decide where the sequence starts: at the
    threshold most likely to pass. From there it rises. A fixed sequence needs no correction for its length.
    """
    certain, errors = _tally(*calibration, thresholds)
    pilot_certain, pilot_errors = _tally(*pilot, thresholds)
    scale = len(calibration[0]) / len(pilot[0])
    # The binomial tail, extended to the fractional counts that the pilot leads one to expect.
    expected = betainc((pilot_certain - pilot_errors) * scale + 1e-9, pilot_errors * scale + 1, 1 - max_risk)
    certified = None
    for position in range(int(expected.argmin()), len(thresholds)):
        if bdtr(errors[position], certain[position], max_risk) > 1 - confidence:
            break
        certified = float(thresholds[position])
    return certified


def _tally(entropy: np.ndarray, wrong: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    certain = entropy < thresholds[:, None]
    return certain.sum(1), (certain & wrong).sum(1)
