"""Graded corruptions of rows or images, for a stress test. Each case's damage depends on that case alone."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from uqtrain.data.layout import MOST_CODES, Layout
from uqtrain.errors import InputError, one_per_line

if TYPE_CHECKING:
    from uqtrain.images import Mapper
    from uqtrain.images.extraction import Progress

__all__ = ["SEVERITIES", "Corrupted", "corruptions", "describe_level"]

SEVERITIES = (1, 2, 3)

_TABLE_LEVELS = {
    "noise": ((0.25, 0.5, 1), "{:g} standard deviations"),
    "missing": ((0.1, 0.3, 0.6), "{:.0%} of the values"),
    "unit": ((2.2, 18, 1000), "one column × {:g}"),  # Pounds for kilograms, glucose in mg/dl, grams for kilograms.
}


class Corrupted(NamedTuple):
    """Raw features, float32 `[cases, features]`, after one corruption at a severity from 1 to 3."""

    name: str
    severity: int
    features: np.ndarray


def corruptions(
    cases: np.ndarray | Sequence[Path],
    encoding: dict[str, Any],
    *,
    reference: np.ndarray | None = None,
    only: Sequence[tuple[str, int]] | None = None,
    weights: str | Path | None = None,
    cache: Path | None = None,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> Iterator[Corrupted]:
    """Every corruption of the cases, at every severity.

    Args:
        cases: Raw features, or if the encoding is of images, their files.
        reference: For a table, the raw features whose columns set the size of the noise, such as the training rows.
        only: The names and severities that are wanted, if not all are.
        weights, cache, mapper, progress: For images, as in `load_images`. Each file is decoded once.
    """
    every = [(name, severity) for name in _levels(encoding) for severity in SEVERITIES]
    wanted = list(only or every)
    for name, severity in set(wanted) - set(every):
        raise InputError(f"There is no corruption {name!r} of severity {severity} for this kind of data.")
    if encoding["kind"] == "images":
        if isinstance(cases, np.ndarray) and cases.ndim != 1:
            raise InputError("Images are corrupted before the backbone sees them, so their files are needed.")
        paths = [Path(path) for path in cases]
        return _of_images(paths, encoding, wanted, weights=weights, cache=cache, mapper=mapper, progress=progress)
    if reference is None:
        raise InputError("Corrupting a table takes reference rows, which set the size of the noise.")
    return _of_rows(np.asarray(cases, np.float32), Layout.of(encoding, reference.shape[1]), reference, wanted)


def describe_level(name: str, severity: int, encoding: dict[str, Any]) -> str:
    """A severity in words.

    >>> describe_level("noise", 2, {"kind": "images"}), describe_level("missing", 1, {"kind": "table"})
    ('σ = 10/255', '10% of the values')
    """
    levels, wording = _levels(encoding)[name]
    return wording.format(levels[severity - 1])


def _levels(encoding: dict[str, Any]) -> dict[str, tuple[tuple[float, float, float], str]]:
    if encoding["kind"] != "images":
        return dict(_TABLE_LEVELS)
    from uqtrain.images.corruptions import CORRUPTIONS

    return {name: (corruption.levels, corruption.wording) for name, corruption in CORRUPTIONS.items()}


def _of_images(
    paths: list[Path], encoding: dict[str, Any], wanted: list[tuple[str, int]], **extracting: Any
) -> Iterator[Corrupted]:
    from uqtrain.images.corruptions import view_number
    from uqtrain.images.new_images import extract_as_trained

    extraction = extract_as_trained(paths, encoding, views=[view_number(*each) for each in wanted], **extracting)
    if extraction.unreadable:
        reasons = one_per_line(f"{paths[row]}: {why}" for row, why in extraction.unreadable.items())
        raise InputError(f"{len(extraction.unreadable)} of the {len(paths)} images cannot be read:{reasons}")
    for view, (name, severity) in enumerate(wanted):
        yield Corrupted(name, severity, np.ascontiguousarray(extraction.features[:, view]))


def _of_rows(
    rows: np.ndarray, layout: Layout, reference: np.ndarray, wanted: list[tuple[str, int]]
) -> Iterator[Corrupted]:
    measurements = _measurements(reference, layout)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A wholly missing column.
        deviations = np.nan_to_num(np.nanstd(reference[:, measurements], axis=0, dtype=np.float64))
    for name, severity in wanted:
        level, damaged = _TABLE_LEVELS[name][0][severity - 1], rows.copy()
        if name == "missing":
            damaged[(_draws(rows, name, len(layout.names)) < level)[:, layout.owners]] = np.nan
        elif not len(measurements):  # Categories have neither noise nor units.
            continue
        elif name == "noise":
            damaged[:, measurements] += level * deviations * ndtri(_draws(rows, name, len(measurements)))
        else:
            # Each row has a column of its own, so that the figures are a mean over the columns. It is one
            # whose value a unit changes, if the row has any.
            changeable = np.nan_to_num(rows[:, measurements]) != 0
            chosen = (_draws(rows, name, len(measurements)) + changeable).argmax(axis=1)
            damaged[np.arange(len(rows)), measurements[chosen]] *= level
        yield Corrupted(name, severity, damaged)


def _measurements(reference: np.ndarray, layout: Layout) -> np.ndarray:
    """The features that hold numbers, without those that look like codes, unless all do."""
    numbers = layout.starts[layout.is_number]
    many = [len(np.unique(values[~np.isnan(values)])) > MOST_CODES for values in reference[:, numbers].T]
    return numbers[many] if any(many) else numbers


def _draws(rows: np.ndarray, name: str, count: int) -> np.ndarray:
    """`[rows, count]` uniform numbers between 0 and 1, from a hash of each row. All severities share them."""
    plain = np.nan_to_num(rows + 0, nan=np.inf)  # NaN and 0 each have several forms in bytes.
    digests = b"".join(hashlib.shake_128(name.encode() + row.tobytes()).digest(4 * count) for row in plain)
    return (np.frombuffer(digests, "<u4").reshape(len(rows), count) + 0.5) / 2**32
