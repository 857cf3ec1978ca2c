"""A threshold with a guarantee: learn-then-test on rows that neither trained nor chose anything."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr, betainc, logsumexp

from uqtrain.data.splits import one_row_a_group
from uqtrain.uncertainty.rules import flagging_thresholds

_STAKES = np.array([0.05, 0.1, 0.2, 0.4, 0.7, 0.99])  # Shares of the capital; see `row_risk_bound`.


@dataclass(frozen=True)
class Certificate:
    """Whether one seed's model errs on at most `max_risk` of its certain predictions, taking one row a group.

    Attributes:
        threshold: The certified threshold with the most coverage, or None.
        groups: The independent cases (patients) behind it; of these, `certain` are below the threshold,
            and `errors` of those are wrong.
        rows: All the rows of those groups, of which `certain_rows` are certain and `row_errors` of those wrong.
        max_row_risk: A bound on the risk among all certain rows, with the same confidence, if no group has more
            than `largest_group` rows. Without groups it is `max_risk`, and without a threshold None.
        cure: How to get more reserved rows, for the message.
    """

    max_risk: float
    confidence: float
    seed: int | None
    threshold: float | None
    groups: int
    certain: int
    errors: int
    rows: int
    certain_rows: int
    row_errors: int
    largest_group: int
    max_row_risk: float | None
    cure: str = "Raise split.calibration"

    def as_json(self) -> dict[str, Any]:
        """The keys about rows come last, after those of the first release."""
        keys = asdict(self)
        del keys["cure"]
        about_rows = {
            key: keys.pop(key) for key in ("rows", "certain_rows", "row_errors", "largest_group", "max_row_risk")
        }
        return keys | {"certified": self.threshold is not None, "message": str(self)} | about_rows

    def __str__(self) -> str:
        grouped = self.largest_group > 1
        claim = f"at most {self.max_risk * 100:g}% of certain predictions are wrong"
        if grouped:
            claim += " when one row is drawn at random from each group"
        confidence, cases = f"{self.confidence * 100:g}% confidence", "groups" if grouped else "cases"
        if self.threshold is not None:
            model = "the final model" if self.seed is None else f"the model of seed {self.seed}"
            comma, over_rows = (",", self._over_rows()) if grouped else ("", "")
            return (
                f"At threshold {self.threshold:g}, with {confidence}, {claim}{comma} for "
                f"{model}, on new {cases} like these. Of {self.groups} reserved {cases}, {self.certain} were "
                f"certain and {self.errors} of those wrong.{over_rows}"
            )
        needed = math.ceil(math.log(1 - self.confidence) / math.log(1 - self.max_risk))
        if self.groups < needed:
            return (
                f"There are too few reserved rows to certify that {claim}: {self.groups} independent {cases}, "
                f"where {confidence} needs {needed} certain ones even with no error. {self.cure}."
            )
        return (
            f"No threshold is certified: {self.groups} reserved {cases} do not show with {confidence} that "
            f"{claim}. {self.cure}, or allow more risk."
        )

    def _over_rows(self) -> str:
        assert self.max_row_risk is not None
        return (
            f" Over all rows, where large groups weigh more, the bound is {math.ceil(self.max_row_risk * 100)}% if no "
            f"group has more than {self.largest_group} rows: {self.row_errors} of {self.certain_rows} certain "
            "reserved rows were wrong."
        )


def certificate_of(
    calibration: tuple[np.ndarray, np.ndarray],
    groups: np.ndarray,
    pilot: tuple[np.ndarray, np.ndarray],
    thresholds: np.ndarray,
    *,
    max_risk: float,
    confidence: float,
    largest_group: int,
    seed: int | None = 0,
) -> Certificate:
    """Each pair is the score and wrongness, of all reserved rows and of all validation rows.

    Args:
        groups: Of the reserved rows.
        largest_group: The most rows that a group is taken to have, now or later.
        seed: The model's, only to be named.
    """
    score, wrong = calibration
    cases = one_row_a_group(groups)
    threshold = certify_threshold((score[cases], wrong[cases]), pilot, thresholds, max_risk, confidence)
    certain = np.zeros(len(groups), bool) if threshold is None else flagging_thresholds(score, [threshold]) == 0
    missed = certain & wrong

    max_row_risk = None if threshold is None else max_risk
    if threshold is not None and largest_group > 1:
        _, group_of_row = np.unique(groups, return_inverse=True)
        # These same rows chose the threshold, so the bound must hold at all of them at once.
        level = (1 - confidence) / len(thresholds)
        by_group = np.bincount(group_of_row, certain), np.bincount(group_of_row, missed)
        max_row_risk = row_risk_bound(*by_group, largest_group, level)
    return Certificate(
        max_risk=max_risk,
        confidence=confidence,
        seed=seed,
        threshold=threshold,
        groups=len(cases),
        certain=int(certain[cases].sum()),
        errors=int(missed[cases].sum()),
        rows=len(groups),
        certain_rows=int(certain.sum()),
        row_errors=int(missed.sum()),
        largest_group=largest_group,
        max_row_risk=max_row_risk,
    )


def certify_threshold(
    calibration: tuple[np.ndarray, np.ndarray],
    pilot: tuple[np.ndarray, np.ndarray],
    thresholds: np.ndarray,
    max_risk: float,
    confidence: float,
) -> float | None:
    """The highest threshold that passes exact binomial tests in a fixed sequence, stopping at a failure.

    Each pair is the score and wrongness. The `pilot` rows only decide where the sequence starts: at the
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


def row_risk_bound(certain: np.ndarray, errors: np.ndarray, largest_group: int, level: float) -> float:
    """A bound on errors per certain row, from each group's counts, that fails with probability `level` at most.

    It tests by betting. If the risk is r or more, a group's `r * certain - errors` has a mean of 0 or less and is
    never below `-(1 - r) * largest_group`. A capital of 1 that is staked on it for each group in turn then stays
    positive with a mean of 1 or less, and by Markov's inequality seldom reaches `1 / level`.
    """

    def is_refuted(risk: float) -> bool:
        gains = (risk * certain - errors) / ((1 - risk) * largest_group)
        log_capitals = np.log1p(_STAKES[:, None] * gains).sum(1)
        return bool(logsumexp(log_capitals) - math.log(len(_STAKES)) >= -math.log(level))

    low, high = 0.0, 1.0
    for _ in range(30):  # The capital rises with the risk, so bisection finds the least that is refuted.
        middle = (low + high) / 2
        low, high = (low, middle) if is_refuted(middle) else (middle, high)
    return high


def _tally(score: np.ndarray, wrong: np.ndarray, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[thresholds]`: the certain rows, and the errors among them."""
    certain = flagging_thresholds(score, thresholds) <= np.arange(len(thresholds))[:, None]
    return certain.sum(1), (certain & wrong).sum(1)
