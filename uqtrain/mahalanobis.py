"""The Mahalanobis distance under a shrunk covariance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

__all__ = ["Mahalanobis"]


@dataclass(frozen=True)
class Mahalanobis:
    """As scikit-learn's `ShrunkCovariance`, but as plain arrays, and no larger than the training points.

    The precision matrix is `(I - axes @ axes.T) / floor`. With more coordinates than points, as a backbone's
    features often have, that is far cheaper to fit and to store than the matrix itself.
    """

    centre: np.ndarray
    axes: np.ndarray
    floor: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, shrinkage: float) -> Self:
        centre = points.mean(axis=0)
        scaled = (points - centre) * np.sqrt((1 - shrinkage) / len(points))
        is_wide = scaled.shape[1] > scaled.shape[0]
        variances, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
        variances = variances.clip(min=0)
        floor = shrinkage / (1 - shrinkage) * variances.sum() / max(1, len(centre)) or 1.0
        axes = scaled.T @ vectors if is_wide else vectors * np.sqrt(variances)
        return cls(centre, axes / np.sqrt(variances + floor), np.array(floor))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre
        squares = np.square(offsets).sum(axis=1) - np.square(offsets @ self.axes).sum(axis=1)
        return np.sqrt(squares.clip(min=0) / self.floor)

    def contributions(self, points: np.ndarray) -> np.ndarray:
        """`[points, coordinates]`, which sum to the squared distances."""
        offsets = points - self.centre
        return offsets * (offsets - offsets @ self.axes @ self.axes.T) / self.floor
