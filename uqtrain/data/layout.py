"""Which features belong to which column of a table, what is usual in each column, and how far a row departs from it."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from uqtrain.errors import InputError

_RARE = 0.05

# What each check finds, and the score up to which it never objects: a surprise in nats, or standard deviations.
CHECKS = {"missing": -np.log(_RARE), "unseen category": -np.log(_RARE), "far outside the range": 2.0}
MAX_CODES = 10  # A column of numbers with no more values than this holds codes rather than measurements.


@dataclass(frozen=True)
class Layout:
    """A number takes one feature, and a column of categories one for each. Unnamed features are all numbers.

    Attributes:
        names: Of the columns.
        is_number: bool `[columns]`.
        starts: `[columns]`, each one's first feature.
        owners: `[features]`, each one's column.
        categories: For each feature its category, or "" if it is a number.
    """

    names: tuple[str, ...]
    is_number: np.ndarray
    starts: np.ndarray
    owners: np.ndarray
    categories: tuple[str, ...]

    @classmethod
    def of(cls, columns: list[dict[str, Any]], width: int) -> Self:
        entries = columns or [{"name": f"feature {number}"} for number in range(width)]
        categories = [entry.get("categories", [""]) for entry in entries]
        sizes = np.array([len(each) for each in categories])
        if sizes.sum() != width:
            raise InputError(f"The table's columns make {sizes.sum()} features, and the input has {width}.")
        return cls(
            names=tuple(entry["name"] for entry in entries),
            is_number=np.array(["categories" not in entry for entry in entries]),
            starts=sizes.cumsum() - sizes,
            owners=np.repeat(np.arange(len(sizes)), sizes),
            categories=tuple(category for each in categories for category in each),
        )

    def missing(self, features: np.ndarray) -> np.ndarray:
        """bool `[rows, columns]`."""
        return np.isnan(features[:, self.starts])

    def unseen(self, features: np.ndarray, seen: np.ndarray | bool = True) -> np.ndarray:
        """bool `[rows, columns]`: where a category is given, but is none of the features that `seen` marks."""
        known = np.logical_or.reduceat((features == 1) & seen, self.starts, axis=1)
        return ~known & ~self.missing(features) & ~self.is_number

    def phrase(self, column: int) -> str:
        """The name as it can stand in a sentence. A file without a header has only numbers for names."""
        name = self.names[column]
        return f"column {name}" if name.isdigit() else name


@dataclass(frozen=True)
class Profile:
    """Common events become coordinates, for a distance. Rare ones, which would swamp it, have checks of their own.

    Attributes:
        mean, spread, low, high: `[features]`. A column that was always missing has no range.
        seen: bool `[features]`, the categories that occurred.
        measured: The features that are coordinates: numbers that vary, and common categories.
        missing_share, unseen_share: `[columns]`, the chance of a gap and of a new category.
    """

    mean: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seen: np.ndarray
    measured: np.ndarray
    missing_share: np.ndarray
    unseen_share: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, layout: Layout) -> Self:
        rows, is_number = len(features), layout.is_number[layout.owners]
        low, high = np.fmin.reduce(features), np.fmax.reduce(features)
        ones, gaps = (features == 1).sum(axis=0), layout.missing(features).sum(axis=0)
        mean, spread = ones / np.maximum(1, rows - gaps[layout.owners]), np.full(len(ones), 0.5)
        numbers = features[:, is_number].astype(np.float64)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A wholly missing column.
            mean[is_number] = np.nan_to_num(np.nanmean(numbers, axis=0))
            spread[is_number] = np.nanstd(numbers, axis=0)
        varies = low < high
        # A constant has no spread to measure by, so a change by half of its size counts as far.
        spread = np.where(varies, spread, np.where(mean == 0, 1, np.abs(mean)) / 4)
        # Good and Turing: a new category is about as likely as those that occurred once.
        singles = np.bincount(layout.owners, weights=ones == 1)
        singles += layout.unseen(features).sum(axis=0)  # Values too rare to be listed look like new ones.
        return cls(
            mean=mean,
            spread=spread,
            low=low,
            high=high,
            seen=ones > 0,
            measured=np.flatnonzero(varies & (is_number | (ones >= _RARE * rows))),
            missing_share=(gaps + 0.5) / (rows + 1),
            unseen_share=(singles + 0.5) / (rows + 1),
        )

    @property
    def often_missing(self) -> np.ndarray:
        return self.missing_share > _RARE

    def points(self, features: np.ndarray, layout: Layout) -> np.ndarray:
        """float64 `[rows, coordinates]`: standardised values with gaps at the mean, then the common gaps."""
        values = (features[:, self.measured] - self.mean[self.measured]) / self.spread[self.measured]
        values[np.isnan(values)] = 0
        return np.hstack([values, 2.0 * layout.missing(features)[:, self.often_missing]])

    def owners(self, layout: Layout) -> np.ndarray:
        """The column of each coordinate."""
        return np.concatenate([layout.owners[self.measured], np.flatnonzero(self.often_missing)])

    def findings(self, features: np.ndarray, layout: Layout) -> np.ndarray:
        """`[rows, checks, columns]`, 0 where a check finds nothing. A row's score in a check is their sum."""
        missing = (layout.missing(features) & ~self.often_missing) * -np.log(self.missing_share)
        unseen = layout.unseen(features, self.seen) * -np.log(self.unseen_share)
        values, first = features[:, layout.starts].astype(np.float64), layout.starts
        beyond = np.maximum(self.low[first] - values, values - self.high[first]) / self.spread[first]
        far = np.where(layout.is_number & (beyond > CHECKS["far outside the range"]), beyond, 0)
        return np.stack([missing, unseen, far], axis=1)
