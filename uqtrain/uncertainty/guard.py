"""The guard, which flags input unlike the training rows. A model's own uncertainty does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from uqtrain.data.layout import CHECKS, Layout, Profile
from uqtrain.encoders import Encoder
from uqtrain.encoders.encoder import Part
from uqtrain.errors import InputError, a_few

FALSE_ALARMS = 0.02
IMAGE_SHRINKAGE, TABLE_SHRINKAGE = 0.5, 0.01

_FOLDS = 10  # A fit on fewer rows gives larger distances, so five would set the threshold too high.
_ENOUGH_ALARMS = 10  # A threshold is steady enough when it is the distance of about this many patients from the top.
_CHECK_SHARE = 0.25  # Of the false alarms, the most that each of a table's checks may use.
# An ordinary table keeps all its axes. docs/unfamiliar.md has what the others lose, and what they no longer tell.
_FEW_COORDINATES, _PATIENTS_A_COORDINATE, _PATIENTS_AN_AXIS = 200, 2, 15
_MAX_FITTED_ROWS, _ROWS_AT_ONCE = 20_000, 4096
_MARGIN = 1 + 1e-6  # A row that set a limit must not cross it by rounding, which varies with the batch.


class Familiarity(NamedTuple):
    """What the guard says of each row.

    Attributes:
        distance: float64. It is infinite for a row without any value.
        unfamiliar: Whether the distance is above the guard's threshold.
        cause: A few words, which for a table name the columns; "" for a familiar row.
    """

    distance: np.ndarray
    unfamiliar: np.ndarray
    cause: np.ndarray


@dataclass(frozen=True)
class Mahalanobis:
    """As scikit-learn's `ShrunkCovariance`, but as plain arrays, and perhaps along the main axes alone.

    The precision matrix is `(I - axes @ axes.T) / floor`. All directions across the axes share one variance, as in
    probabilistic PCA (Tipping and Bishop 1999).
    """

    centre: np.ndarray
    axes: np.ndarray
    floor: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, shrinkage: float, most_axes: int) -> Self:
        centre = points.mean(axis=0)
        scaled = (points - centre) * np.sqrt((1 - shrinkage) / len(points))
        is_wide = scaled.shape[1] > scaled.shape[0]
        variances, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
        variances, dropped = variances.clip(min=0), max(0, len(variances) - most_axes)
        across = variances[:dropped].sum() / max(1, len(centre) - most_axes)
        floor = shrinkage / (1 - shrinkage) * variances.sum() / max(1, len(centre)) + across or 1.0
        variances, vectors = variances[dropped:], vectors[:, dropped:]
        if is_wide:
            vectors = scaled.T @ vectors / np.sqrt(np.where(variances > 0, variances, np.inf))
        along = (variances - across).clip(min=0)
        return cls(centre, vectors * np.sqrt(along / (along + floor)), np.array(floor))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre
        squares = np.square(offsets).sum(axis=1) - np.square(offsets @ self.axes).sum(axis=1)
        return np.sqrt(squares.clip(min=0) / self.floor)

    def contributions(self, points: np.ndarray) -> np.ndarray:
        """`[points, coordinates]`, which sum to the squared distances."""
        offsets = points - self.centre
        return offsets * (offsets - offsets @ self.axes @ self.axes.T) / self.floor


@dataclass(frozen=True)
class _Usual:
    """What is learnt from training rows. Only tables and unnamed features have a layout and a profile."""

    mahalanobis: Mahalanobis
    layout: Layout | None
    profile: Profile | None

    @classmethod
    def fit(cls, features: np.ndarray, layout: Layout | None, most_axes: int | None) -> Self:
        profile = None if layout is None else Profile.fit(features, layout)
        if profile and most_axes:
            profile = _with_rounded_ranges(profile)
        points = _points(features[:: -(-len(features) // _MAX_FITTED_ROWS)], layout, profile)
        shrinkage = IMAGE_SHRINKAGE if layout is None else TABLE_SHRINKAGE
        return cls(Mahalanobis.fit(points, shrinkage, most_axes or points.shape[1]), layout, profile)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """`[rows, 1 + checks]`: the distance, then the score in each check."""
        scores = np.zeros((len(features), 1 + len(CHECKS)))
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            scores[rows, 0] = self.mahalanobis(_points(features[rows], self.layout, self.profile))
            if self.layout and self.profile:
                scores[rows, 1:] = self.profile.findings(features[rows], self.layout).sum(axis=2)
        return scores

    def causes(self, features: np.ndarray, failed: np.ndarray) -> Iterator[str]:
        """For unfamiliar rows, of which `failed`, bool `[rows, checks]`, marks the checks that objected."""
        layout, profile = self.layout, self.profile
        if layout is None or profile is None:
            yield from ["unlike the training images"] * len(features)
            return
        contributions = self.mahalanobis.contributions(profile.points(features, layout))
        owners = profile.owners(layout)
        for findings, objections, parts in zip(profile.findings(features, layout), failed, contributions, strict=True):
            found = {check: _largest(findings[i], share=1) for i, check in enumerate(CHECKS) if objections[i]}
            found = found or {"unusual": _largest(np.bincount(owners, weights=parts), share=0.5)}
            yield "; ".join(f"{what}: {a_few(list(map(layout.phrase, where)))}" for what, where in found.items())


@dataclass(frozen=True)
class _Watch:
    """The guard of one part of the features.

    Attributes:
        threshold: A row whose distance is above this is unfamiliar.
        limits: The score above which each of a table's checks objects.
    """

    features: slice
    usual: _Usual
    threshold: float
    limits: np.ndarray

    def __call__(self, rows: np.ndarray) -> Familiarity:
        features = rows[:, self.features]
        scores = self.usual.scores(features)
        excess = scores[:, 1:] / self.limits
        failed = excess > 1
        # A check that objects puts its row as many times beyond the threshold as its score is beyond its limit.
        distance = np.maximum(scores[:, 0], self.threshold * (excess * failed).max(axis=1))
        unfamiliar, cause = distance > self.threshold, np.full(len(rows), "", object)
        flagged = np.flatnonzero(unfamiliar)
        for some in np.split(flagged, range(_ROWS_AT_ONCE, len(flagged), _ROWS_AT_ONCE)):
            cause[some] = list(self.usual.causes(features[some], failed[some]))
        return Familiarity(distance, unfamiliar, cause)

    @property
    def width(self) -> int:
        return len(self.usual.mahalanobis.centre if self.usual.profile is None else self.usual.profile.mean)

    def arrays(self) -> dict[str, Any]:
        profile = vars(self.usual.profile) if self.usual.profile else {}
        return {"threshold": self.threshold, "limits": self.limits} | vars(self.usual.mahalanobis) | profile

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], prefix: str, part: Part) -> Self:
        mahalanobis = Mahalanobis(*(arrays[prefix + field.name] for field in fields(Mahalanobis)))
        profile = Profile(*(arrays[prefix + field.name] for field in fields(Profile))) if part.layout else None
        usual = _Usual(mahalanobis, part.layout, profile)
        return cls(part.features, usual, float(arrays[f"{prefix}threshold"]), arrays[f"{prefix}limits"])


@dataclass(frozen=True)
class Guard:
    """Call it on raw features, as `Dataset.features` holds them. Each row is judged alone.

    An image and the columns beside it are watched apart, since one odd column is lost in a distance over hundreds.

    Attributes:
        false_alarms: The share of familiar rows that it is expected to flag. That is more than was asked
            for only if there were too few rows to set so high a threshold.
    """

    watches: tuple[_Watch, ...]
    false_alarms: float

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        encoder: Encoder,
        training: np.ndarray,
        held_out: np.ndarray,
        *,
        groups: np.ndarray | None = None,
        false_alarms: float = FALSE_ALARMS,
    ) -> Self:
        """Learn from the `training` rows, and set the threshold on the `held_out` ones. Both are masks or positions.

        Where few patients are held out, training rows add to them, each scored by a fit without its patient.
        """
        if not 0 < false_alarms < 1:
            raise InputError(f"guard.false_alarms must lie between 0 and 1, such as 0.02, and is {false_alarms!r}.")
        rows, has_values = np.arange(len(features)), ~_is_empty(features)
        groups = rows if groups is None else groups
        training, held_out = (part[has_values[part]] for part in (rows[training], rows[held_out]))
        patients, patient_of_row = np.unique(groups[training], return_inverse=True)
        if len(patients) < 2:
            raise InputError("The guard needs training rows with values from two patients or more.")

        parts = encoder.parts(features.shape[1])
        share, scored, folds = false_alarms / len(parts), len(np.unique(groups[held_out])), []
        for fold in range(min(_FOLDS, len(patients))):
            if scored * share >= _ENOUGH_ALARMS:
                break
            folds.append(patient_of_row % _FOLDS == fold)
            scored += len(patients[fold::_FOLDS])

        watches = []
        for own, layout in parts:
            values = features[:, own]
            most_axes = _most_axes(values[training], layout, len(patients))
            usual = _Usual.fit(values[training], layout, most_axes)
            scores = [usual.scores(values[held_out])]
            for inside in folds:
                without = _Usual.fit(values[training[~inside]], layout, most_axes)
                scores.append(without.scores(values[training[inside]]))
            calibration = np.concatenate(scores)
            watches.append(_Watch(own, usual, *_calibrate(calibration, share)))
        return cls(tuple(watches), max(false_alarms, len(parts) / (len(calibration) + 1)))

    @property
    def threshold(self) -> float:
        """A row whose distance is above this is unfamiliar. Each part's distance is put on the first one's scale."""
        return self.watches[0].threshold

    def __call__(self, features: np.ndarray) -> Familiarity:
        width = sum(watch.width for watch in self.watches)
        if features.ndim != 2 or features.shape[1] != width:
            raise InputError(f"The guard takes rows of {width} features, and the input has the shape {features.shape}.")
        distances, flags, causes = zip(*(watch(features) for watch in self.watches), strict=True)
        scales = np.array([[self.threshold / watch.threshold] for watch in self.watches])
        distance, empty = (scales * distances).max(axis=0), _is_empty(features)
        cause = np.array(["; ".join(filter(None, own)) for own in zip(*causes, strict=True)], object)
        distance[empty], cause[empty] = np.inf, "every value is missing"
        return Familiarity(distance, np.any(flags, axis=0) | empty, cause)

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs beside the encoder, as safetensors can store it."""
        arrays = {"false_alarms": self.false_alarms}
        for position, watch in enumerate(self.watches):
            arrays |= {_prefix(position) + name: array for name, array in watch.arrays().items()}
        return {name: np.asarray(array, order="C") for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], encoder: Encoder, width: int) -> Self:
        watches = (_Watch.from_arrays(arrays, _prefix(n), part) for n, part in enumerate(encoder.parts(width)))
        return cls(tuple(watches), float(arrays["false_alarms"]))


def _prefix(position: int) -> str:
    return f"{position}/" if position else ""


def _is_empty(features: np.ndarray) -> np.ndarray:
    return np.isnan(features).all(axis=1)


def _most_axes(features: np.ndarray, layout: Layout | None, patients: int) -> int | None:
    """Return how many axes to keep, or None for all. Of many coordinates, it is only what many patients share.

    All the axes would span the training rows, or nearly, and so tell for certain whether a case was among them.
    """
    coordinates = len(Profile.fit(features, layout).owners(layout)) if layout else features.shape[1]
    if coordinates <= min(_FEW_COORDINATES, patients / _PATIENTS_A_COORDINATE):
        return None
    return math.ceil(min(patients, _MAX_FITTED_ROWS) / _PATIENTS_AN_AXIS)


def _with_rounded_ranges(profile: Profile) -> Profile:
    """The ends of a range are patients' own values, and with many columns every patient has some."""

    def rounded(end: np.ndarray) -> np.ndarray:
        step = profile.spread / 4
        return profile.mean + step * np.round((end - profile.mean) / step)

    return replace(profile, low=rounded(profile.low), high=rounded(profile.high))


def _points(features: np.ndarray, layout: Layout | None, profile: Profile | None) -> np.ndarray:
    if layout and profile:
        return profile.points(features, layout)
    # A power below 1 shortens the long tails of a backbone's features. Unit length would discard evidence.
    values = np.nan_to_num(features).astype(np.float64)
    return np.sign(values) * np.cbrt(np.square(values))


def _calibrate(scores: np.ndarray, false_alarms: float) -> tuple[float, np.ndarray]:
    """The threshold and the checks' limits. The distance gets the false alarms that the checks leave.

    A new row exceeds the k-th largest of n scores with a chance of k / (n + 1).
    """
    alarms = false_alarms * (len(scores) + 1)
    least = np.array(list(CHECKS.values()))
    highest = _kth_largest(scores[:, 1:], alarms * _CHECK_SHARE)
    limits = np.maximum(least, highest) * _MARGIN
    failed = (scores[:, 1:] > limits).any(axis=1)
    spent = failed.sum() + (highest > least).sum()  # The row that sets a limit counts too.
    return max(float(_kth_largest(scores[~failed, 0], alarms - spent)), 1e-6) * _MARGIN, limits


def _kth_largest(values: np.ndarray, k: float) -> np.ndarray:
    return np.sort(values, axis=0)[-int(np.clip(k, 1, len(values)))]


def _largest(values: np.ndarray, *, share: float) -> list[int]:
    """The positions, largest value first, of the fewest that make up this share of the positive values."""
    order = np.argsort(-values, kind="stable")[: (values > 0).sum()]
    totals = values[order].cumsum()
    return order[: np.searchsorted(totals, share * totals[-1]) + 1].tolist()
