"""The metrics by name. An undefined value is NaN, never 0."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from uqtrain.errors import InputError
from uqtrain.metrics.influence import Linear, linear_average, linear_mean, linear_ratio, row_cells
from uqtrain.metrics.predictions import Counts, EntropyUnit, Predictions, ratio

__all__ = ["METRICS", "Metric", "evaluate"]

_CONFIDENT_ERROR = -math.log(0.05)  # The log loss of a row whose label was given 5%.


@dataclass(frozen=True)
class Metric:
    """A function either of the uncertainty confusion matrix, and so of the threshold, or of predictions.

    The fields after `bounds` serve its intervals, and all may be left out.

    Attributes:
        linearised: Its influence function. Without one, a jackknife stands in, which is slower and coarser.
        discrete: Whether it only counts rows, so that a rare event may be missing from a sample altogether.
        ceiling: `[seeds]`, the most that a group of rows is taken to score, if that is not the upper bound.
        residuals: If it sums the absolute totals of bins, which noise inflates: each row's bin, its residual,
            and the variance of that residual where the true total is zero.
    """

    title: str
    of_counts: Callable[[Counts], np.ndarray] | None = None
    of_predictions: Callable[[Predictions], np.ndarray] | None = None
    sign: int = 1  # 1 if more is better, -1 if less is.
    bounds: tuple[float, float] = (0, 1)
    linearised: Callable[[Predictions], Linear] | None = None
    discrete: bool = False
    ceiling: Callable[[Predictions], np.ndarray] | None = None
    residuals: Callable[[Predictions], tuple[np.ndarray, np.ndarray, np.ndarray]] | None = None

    def __call__(self, predictions: Predictions) -> np.ndarray:
        """`[seeds, thresholds]`."""
        if self.of_counts is not None:
            return self.of_counts(predictions.counts)
        assert self.of_predictions is not None
        return self.of_predictions(predictions)[:, None].repeat(len(predictions.thresholds), 1)


def _count(title: str, cell: str, sign: int = 1) -> Metric:
    """Of one cell, among as many rows as there are."""

    def linearised(p: Predictions) -> Linear:
        share = linear_mean(p, getattr(row_cells(p), cell))
        return Linear(share.influence * p.size[:, None], share.leverage)

    return Metric(
        title,
        lambda c: getattr(c, cell),
        sign=sign,
        bounds=_UNBOUNDED,
        linearised=linearised,
        discrete=True,
        ceiling=lambda p: p.size,
    )


def _share(title: str, part: str, whole: str) -> Metric:
    """Of cells of the uncertainty confusion matrix."""

    def totals(counts: Counts) -> list[np.ndarray]:
        return [np.sum([getattr(counts, cell) for cell in cells.split()], 0) for cells in (part, whole)]

    return Metric(
        title,
        lambda c: ratio(*totals(c)),
        linearised=lambda p: linear_ratio(p, *totals(row_cells(p))),
        discrete=True,
    )


def _mean(
    title: str,
    of_row: Callable[[Predictions], np.ndarray],
    *,
    among: Callable[[Predictions], np.ndarray] | None = None,
    sign: int = -1,
    bounds: tuple[float, float] = (0, math.inf),
    ceiling: Callable[[Predictions], np.ndarray] | None = None,
) -> Metric:
    """Of a score of each row, or of each row `among` some. Its ceiling is by default the highest score seen."""

    def value(p: Predictions) -> np.ndarray:
        return p.mean(of_row(p)) if among is None else ratio(p.mean(of_row(p) * among(p)), p.mean(among(p)))

    def linearised(p: Predictions) -> Linear:
        return linear_mean(p, of_row(p)) if among is None else linear_ratio(p, of_row(p) * among(p), among(p))

    return Metric(
        title,
        of_predictions=value,
        sign=sign,
        bounds=bounds,
        linearised=linearised,
        ceiling=ceiling or (lambda p: _highest(p, of_row(p))),
    )


def _highest(p: Predictions, values: np.ndarray) -> np.ndarray:
    return np.where(p.weights > 0, values, 0).max(1)


def _class_share(
    title: str,
    values: Callable[[Predictions], np.ndarray],
    terms: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
) -> Metric:
    """From `values` of `[seeds, classes]`.

    `terms` gives a row's part in the numerator and denominator, from whether it is of the class and is called so.
    """

    def linearised(p: Predictions) -> Linear:
        return linear_average(linear_ratio(p, *terms(p.labels == c, p.predicted == c)) for c in _scored_classes(p))

    return Metric(title, of_predictions=lambda p: _over_classes(p, values(p)), linearised=linearised, discrete=True)


def _scored_classes(p: Predictions) -> Iterable[int]:
    return [p.positive] if p.classes == 2 else range(p.classes)


def _over_classes(p: Predictions, values: np.ndarray) -> np.ndarray:
    """The positive class's value, or beyond two classes the mean of those that are defined."""
    if p.classes == 2:
        return values[:, p.positive]
    return ratio(np.nansum(values, 1), (~np.isnan(values)).sum(1))


def _hits(p: Predictions) -> np.ndarray:
    return p.confusion.diagonal(axis1=1, axis2=2)


def _recalls(p: Predictions) -> np.ndarray:
    return ratio(_hits(p), p.confusion.sum(2))


def _linear_balanced_accuracy(p: Predictions) -> Linear:
    leverage = ratio(np.ones(1), _at(p.confusion.sum(2), p.labels) * p.classes)
    return Linear((~p.wrong - _at(_recalls(p), p.labels)) * leverage, leverage)


def _specificities(p: Predictions) -> np.ndarray:
    others = p.size[:, None] - p.confusion.sum(2)
    return ratio(others - (p.confusion.sum(1) - _hits(p)), others)


def _mcc(p: Predictions) -> np.ndarray:
    true, predicted = p.confusion.sum(2), p.confusion.sum(1)
    spread = (p.size**2 - (true**2).sum(1)) * (p.size**2 - (predicted**2).sum(1))
    return ratio(_hits(p).sum(1) * p.size - (true * predicted).sum(1), np.sqrt(spread))


def _linear_mcc(p: Predictions) -> Linear:
    true, predicted, size = p.confusion.sum(2), p.confusion.sum(1), p.size[:, None]
    true_spread, predicted_spread = (size**2 - (totals**2).sum(1, keepdims=True) for totals in (true, predicted))
    covariance = ~p.wrong * size + _hits(p).sum(1, keepdims=True) - _at(predicted, p.labels) - _at(true, p.predicted)
    spreads = ratio(size - _at(true, p.labels), true_spread)
    spreads += ratio(size - _at(predicted, p.predicted), predicted_spread)
    influence = ratio(covariance, np.sqrt(true_spread * predicted_spread)) - _mcc(p)[:, None] * spreads
    return Linear(influence, _linear_balanced_accuracy(p).leverage)


def _at(by_bin: np.ndarray, bins: np.ndarray) -> np.ndarray:
    return np.take_along_axis(by_bin, bins, 1)


def _ranked(p: Predictions, scores: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's rank among the distinct scores, and the rows without and with the flag at each rank."""
    order = scores.argsort(1)
    ordered, ranks = _at(scores, order), np.empty_like(order)
    np.put_along_axis(ranks, order, (np.diff(ordered, prepend=ordered[:, :1]) > 0).cumsum(1), 1)
    return ranks, *p.tally_both(ranks, scores.shape[1], flags)


def _area_under_roc(negatives: np.ndarray, positives: np.ndarray) -> np.ndarray:
    beaten = negatives.cumsum(1) - negatives / 2
    return ratio((positives * beaten).sum(1), positives.sum(1) * negatives.sum(1))


def _linear_area_under_roc(p: Predictions, scores: np.ndarray, flags: np.ndarray) -> Linear:
    """From DeLong's placements: the share of the other kind of row against which a row is ranked rightly."""
    ranks, negatives, positives = _ranked(p, scores, flags)
    negative_rows, positive_rows = negatives.sum(1, keepdims=True), positives.sum(1, keepdims=True)
    beaten = ratio(negatives.cumsum(1) - negatives / 2, negative_rows)
    beating = 1 - ratio(positives.cumsum(1) - positives / 2, positive_rows)
    placements = np.where(flags, _at(beaten, ranks), _at(beating, ranks))
    area = _area_under_roc(negatives, positives)[:, None]
    leverage = np.where(np.isnan(area), np.nan, 1 / np.maximum(np.where(flags, positive_rows, negative_rows), 1))
    return Linear((placements - area) * leverage, leverage)


def _linear_auroc(p: Predictions) -> Linear:
    return linear_average(_linear_area_under_roc(p, p.probabilities[..., c], p.labels == c) for c in _scored_classes(p))


def _auroc(p: Predictions) -> np.ndarray:
    def of_class(label: int) -> np.ndarray:
        return _area_under_roc(*p.tally_by_rank(p.probabilities[..., label], p.labels == label))

    if p.classes == 2:
        return of_class(p.positive)
    return _over_classes(p, np.stack([of_class(label) for label in range(p.classes)], 1))


def _aurc(p: Predictions) -> np.ndarray:
    correct, wrong = p.by_score
    rows = correct + wrong
    return ratio((rows * wrong.cumsum(1) / np.maximum(rows.cumsum(1), 1)).sum(1), p.size)


def _linear_aurc(p: Predictions) -> Linear:
    ranks, correct, wrong = _ranked(p, p.uncertainty, p.wrong)
    covered = np.maximum((correct + wrong).cumsum(1), 1)
    risk, step = wrong.cumsum(1) / covered, (correct + wrong) / covered
    # A row adds its own point to the curve, and moves the risk at every later one.
    later_steps, later_risks = (_at(values[:, ::-1].cumsum(1)[:, ::-1], ranks) for values in (step, step * risk))
    return linear_mean(p, _at(risk, ranks) + p.wrong * later_steps - later_risks)


def _augrc(p: Predictions) -> np.ndarray:
    correct, wrong = p.by_score
    return ratio(((correct + wrong) * (wrong.cumsum(1) - wrong / 2)).sum(1), p.size**2)


def _linear_augrc(p: Predictions) -> Linear:
    ranks, correct, wrong = _ranked(p, p.uncertainty, p.wrong)
    rows, size = correct + wrong, p.size[:, None]
    earlier_errors, later_rows = wrong.cumsum(1) - wrong / 2, size - rows.cumsum(1) + rows / 2
    return linear_mean(p, (_at(earlier_errors, ranks) + p.wrong * _at(later_rows, ranks)) / size)


def _calibration_residuals(p: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    confidence = _at_class(p, p.predicted)
    bins = np.minimum((confidence * p.calibration_bins).astype(np.int64), p.calibration_bins - 1)
    return bins, confidence - ~p.wrong, confidence * (1 - confidence)


def _ece(p: Predictions) -> np.ndarray:
    bins, residuals, _ = _calibration_residuals(p)
    return ratio(np.abs(p.tally(bins, p.calibration_bins, residuals)).sum(1), p.size)


def _linear_ece(p: Predictions) -> Linear:
    bins, residuals, _ = _calibration_residuals(p)
    return linear_mean(p, residuals * _at(np.copysign(1, p.tally(bins, p.calibration_bins, residuals)), bins))


def _at_class(p: Predictions, classes: np.ndarray) -> np.ndarray:
    return np.take_along_axis(p.probabilities, classes[..., None], 2)[..., 0]


def _squared_errors(p: Predictions) -> np.ndarray:
    squares = ((p.probabilities - (p.labels[..., None] == np.arange(p.classes))) ** 2).sum(2)
    return squares / 2 if p.classes == 2 else squares


def _log_losses(p: Predictions) -> np.ndarray:
    return -np.log(np.maximum(_at_class(p, p.labels), np.finfo(np.float64).eps))


def _aleatoric(p: Predictions) -> np.ndarray:
    if p.aleatoric is None:
        return np.full(p.labels.shape, np.nan)
    return np.minimum(p.aleatoric / (math.log(p.classes) if p.unit == "normalised" else 1), p.entropy)


_UNBOUNDED = (0, math.inf)

METRICS = {
    "tc": _count("True certain", "tc"),
    "tu": _count("True uncertain", "tu"),
    "fc": _count("False certain", "fc", sign=-1),
    "fu": _count("False uncertain", "fu", sign=-1),
    "uacc": _share("UAcc", "tc tu", "tc tu fc fu"),
    "usen": _share("USen", "tu", "tu fc"),
    "uspe": _share("USpe", "tc", "tc fu"),
    "upre": _share("UPre", "tu", "tu fu"),
    "uf1": _share("UF1", "tu tu", "tu tu fu fc"),
    "rcc": _share("Rcc", "tc", "tc fc"),
    "riu": _share("Riu", "tu", "tu fu"),
    "coverage": _share("Coverage", "tc fc", "tc tu fc fu"),
    "uauroc": Metric(
        "UAUROC",
        of_predictions=lambda p: _area_under_roc(*p.by_score),
        linearised=lambda p: _linear_area_under_roc(p, p.uncertainty, p.wrong),
    ),
    "accuracy": Metric(
        "Accuracy",
        of_predictions=lambda p: p.mean(~p.wrong),
        linearised=lambda p: linear_mean(p, ~p.wrong),
        discrete=True,
    ),
    "balanced_accuracy": Metric(
        "Balanced accuracy",
        of_predictions=lambda p: _recalls(p).mean(1),
        linearised=_linear_balanced_accuracy,
        discrete=True,
    ),
    "sensitivity": _class_share("Sensitivity", _recalls, lambda true, called: (true & called, true)),
    "specificity": _class_share("Specificity", _specificities, lambda true, called: (~true & ~called, ~true)),
    "precision": _class_share(
        "Precision", lambda p: ratio(_hits(p), p.confusion.sum(1)), lambda true, called: (true & called, called)
    ),
    "f1": _class_share(
        "F1",
        lambda p: ratio(2 * _hits(p), p.confusion.sum(1) + p.confusion.sum(2)),
        lambda true, called: (2.0 * (true & called), 1.0 * true + called),
    ),
    "mcc": Metric("MCC", of_predictions=_mcc, bounds=(-1, 1), linearised=_linear_mcc, discrete=True),
    "auroc": Metric("AUROC", of_predictions=_auroc, linearised=_linear_auroc),
    "ece": Metric("ECE", of_predictions=_ece, sign=-1, linearised=_linear_ece, residuals=_calibration_residuals),
    "brier": _mean(
        "Brier", _squared_errors, bounds=(0, 2), ceiling=lambda p: np.full(len(p.weights), 1 if p.classes == 2 else 2)
    ),
    "nll": _mean("NLL", _log_losses, ceiling=lambda p: np.maximum(_highest(p, _log_losses(p)), _CONFIDENT_ERROR)),
    "aurc": Metric("AURC", of_predictions=_aurc, sign=-1, linearised=_linear_aurc),
    "augrc": Metric(
        "AUGRC",
        of_predictions=_augrc,
        sign=-1,
        linearised=_linear_augrc,
        ceiling=lambda p: np.full(len(p.weights), 0.5),
    ),
    "entropy_correct": _mean("Entropy of correct", lambda p: p.entropy, among=lambda p: ~p.wrong),
    "entropy_incorrect": _mean("Entropy of incorrect", lambda p: p.entropy, among=lambda p: p.wrong, sign=1),
    "aleatoric": _mean("Aleatoric entropy", _aleatoric),
    "epistemic": _mean("Epistemic entropy", lambda p: p.entropy - _aleatoric(p)),
}


def evaluate(
    probabilities: ArrayLike,
    labels: ArrayLike,
    threshold: float,
    *,
    positive: int = 1,
    entropy: EntropyUnit = "normalised",
    calibration_bins: int = 15,
) -> dict[str, float]:
    """Every metric for one model's probabilities `[rows, classes]` and labels `[rows]` in `range(classes)`.

    >>> scores = evaluate([[0.99, 0.01], [0.6, 0.4], [0.02, 0.98]], [0, 1, 1], threshold=0.5)
    >>> scores["uacc"], scores["usen"], round(scores["accuracy"], 2)
    (1.0, 1.0, 0.67)
    """
    matrix, targets = np.asarray(probabilities, dtype=np.float64), np.asarray(labels)
    if matrix.ndim != 2 or matrix.shape[1] < 2 or targets.shape != matrix.shape[:1]:
        raise InputError(
            f"Expected probabilities (rows, classes) and labels (rows,), not {matrix.shape} and {targets.shape}."
        )
    if not (matrix >= 0).all() or not np.allclose(matrix.sum(1), 1, atol=1e-3):
        raise InputError("Each row of probabilities must be non-negative and sum to 1. Are these logits?")
    if not np.isin(targets, np.arange(matrix.shape[1])).all():
        raise InputError(f"Labels must be column numbers, from 0 to {matrix.shape[1] - 1}.")
    most = 1 if entropy == "normalised" else math.log(matrix.shape[1])
    if not 0 <= threshold <= most:
        raise InputError(f"The threshold must lie between 0 and {most:.3g}, as entropy does, not {threshold}.")
    predictions = Predictions(
        probabilities=matrix[None],
        labels=targets.astype(np.int64)[None],
        weights=np.ones((1, len(targets))),
        thresholds=np.array([threshold]),
        positive=positive,
        unit=entropy,
        calibration_bins=calibration_bins,
    )
    needs_passes = {"aleatoric", "epistemic"}
    return {name: float(m(predictions)[0, 0]) for name, m in METRICS.items() if name not in needs_passes}
