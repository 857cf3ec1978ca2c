"""Imputation, scaling, PCA and oversampling, all fitted on training rows alone."""

import math
import warnings
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.linalg import block_diag

Oversampling = Literal["none", "random", "smote"]

_SMOTE_NEIGHBOURS = 5
# At unit variance, three columns among an image's hundreds of features are penalised and trained as if they were three
# more of those, and much of what they tell is lost. docs/images.md has the measurements behind this share.
_COLUMNS_TO_IMAGE = 0.25


@dataclass(frozen=True)
class Preprocessor:
    """`((x - mean) * gain) @ projection`, with a missing value taken as the mean.

    It is plain arrays, not a scikit-learn object, so that it can be stored without pickle.
    """

    mean: np.ndarray
    gain: np.ndarray
    projection: np.ndarray | None = None

    @classmethod
    def fit(cls, training_rows: np.ndarray, pca: int | None = None, columns: int = 0) -> Self:
        """Learn it from these rows. The first `columns` features stand beside an image's, and have no part in a PCA."""
        if columns:
            return cls._side_by_side(cls.fit(training_rows[:, :columns]), cls.fit(training_rows[:, columns:], pca))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A wholly missing column.
            mean = np.nan_to_num(np.nanmean(training_rows, axis=0, dtype=np.float64)).astype(np.float32)
            deviation = np.nanstd(training_rows - mean, axis=0, dtype=np.float64)
        # A column that never varied in training has untrained weights, so it is silenced.
        gain = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0).astype(np.float32)
        if pca is None:
            return cls(mean, gain)
        from sklearn.decomposition import PCA

        scaled = cls(mean, gain).transform(training_rows)
        solver = "covariance_eigh" if scaled.shape[0] >= scaled.shape[1] else "full"
        components = PCA(min(pca, len(scaled)), svd_solver=solver).fit(scaled).components_
        # A seed whose groups leave it fewer rows than components must still fit the stack's shape.
        padded = np.pad(components, ((0, pca - len(components)), (0, 0)))
        return cls(mean, gain, np.ascontiguousarray(padded.T, dtype=np.float32))

    @classmethod
    def _side_by_side(cls, table: Self, image: Self) -> Self:
        """Scale the columns up, so that together they have a fixed share of the variance of the image's features."""
        weight = max(1, math.sqrt(_COLUMNS_TO_IMAGE * len(image.mean) / len(table.mean)))
        mean, gain = np.concatenate([table.mean, image.mean]), np.concatenate([weight * table.gain, image.gain])
        if image.projection is None:
            return cls(mean, gain)
        return cls(mean, gain, block_diag(np.eye(len(table.mean), dtype=np.float32), image.projection))

    @property
    def inputs(self) -> int:
        """The width of what `transform` gives."""
        return len(self.mean) if self.projection is None else self.projection.shape[1]

    def transform(self, features: np.ndarray, *, impute: bool = True) -> np.ndarray:
        """A projection needs every value, so with one they are imputed in any case."""
        scaled = features - self.mean
        scaled *= self.gain
        if impute or self.projection is not None:
            scaled[np.isnan(scaled)] = 0
        return scaled if self.projection is None else scaled @ self.projection

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}


def oversample(
    features: np.ndarray, labels: np.ndarray, kind: Oversampling, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grow every class to the size of the largest. The third array is the row that each copies, or -1 if none."""
    given = np.arange(len(labels))
    if kind == "none" or len(np.unique(labels)) < 2:
        return features, labels, given
    from imblearn.over_sampling import SMOTE, RandomOverSampler

    neighbours = min(_SMOTE_NEIGHBOURS, int(np.unique(labels, return_counts=True)[1].min()) - 1)
    if kind == "smote" and neighbours > 0:  # A lone row has nothing to be interpolated with.
        grown, labels = SMOTE(k_neighbors=neighbours, random_state=seed).fit_resample(np.nan_to_num(features), labels)
        grown[given] = features
        return grown, labels, np.pad(given, (0, len(labels) - len(given)), constant_values=-1)
    copied = RandomOverSampler(random_state=seed).fit_resample(given[:, None], labels)[0][:, 0]
    return features[copied], labels[copied], copied
