"""Graded damage to rows of features, for a stress test. Each row's damage depends on that row alone."""

import hashlib
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from uqtrain.data.layout import MAX_CODES, Layout

_LEVELS = {
    "noise": ((0.25, 0.5, 1), "{:g} standard deviations"),
    "missing": ((0.1, 0.3, 0.6), "{:.0%} of the values"),
    "unit": ((2.2, 18, 1000), "one column × {:g}"),  # Pounds for kilograms, glucose in mg/dl, grams for kilograms.
}


class Corrupted(NamedTuple):
    """Raw features, float32 `[cases, features]`, after one corruption. `level` says its severity, 1 to 3, in words."""

    name: str
    severity: int
    level: str
    features: np.ndarray


def corrupt_rows(
    rows: np.ndarray, layout: Layout, reference: np.ndarray, drawn_from: np.ndarray | None = None
) -> Iterator[Corrupted]:
    """Yield every corruption at every severity.

    Args:
        reference: The rows that set the size of the noise.
        drawn_from: For each row, the values that seed its damage, if not its own.
    """
    measurements, seeds = _measurements(reference, layout), rows if drawn_from is None else drawn_from
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A wholly missing column.
        deviations = np.nan_to_num(np.nanstd(reference[:, measurements], axis=0, dtype=np.float64))
    for name, severity in ((name, severity) for name in _LEVELS for severity in (1, 2, 3)):
        (levels, wording), damaged = _LEVELS[name], rows.astype(np.float32)
        level = levels[severity - 1]
        if name == "missing":
            damaged[(_draws(seeds, name, len(layout.names)) < level)[:, layout.owners]] = np.nan
        elif not len(measurements):  # Categories have neither noise nor units.
            continue
        elif name == "noise":
            damaged[:, measurements] += level * deviations * ndtri(_draws(seeds, name, len(measurements)))
        else:
            # Each row has a column of its own, so that the figures are a mean over the columns. It is one
            # whose value a unit changes, if the row has any.
            changeable = np.nan_to_num(rows[:, measurements]) != 0
            chosen = (_draws(seeds, name, len(measurements)) + changeable).argmax(axis=1)
            damaged[np.arange(len(rows)), measurements[chosen]] *= level
        yield Corrupted(name, severity, wording.format(level), damaged)


def _measurements(reference: np.ndarray, layout: Layout) -> np.ndarray:
    """The features that hold numbers, without those that look like codes, unless all do."""
    numbers = layout.starts[layout.is_number]
    many = [len(np.unique(values[~np.isnan(values)])) > MAX_CODES for values in reference[:, numbers].T]
    return numbers[many] if any(many) else numbers


def _draws(rows: np.ndarray, name: str, count: int) -> np.ndarray:
    """`[rows, count]` uniform numbers between 0 and 1, from a hash of each row. All severities share them."""
    plain = np.nan_to_num(rows + 0, nan=np.inf)  # NaN and 0 each have several forms in bytes.
    digests = b"".join(hashlib.shake_128(name.encode() + row.tobytes()).digest(4 * count) for row in plain)
    return (np.frombuffer(digests, "<u4").reshape(len(rows), count) + 0.5) / 2**32
