"""Columns and labels that can be read, but probably not as their author meant. Each gets a note."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from uqtrain.data.columns import is_named_like_case, is_named_like_id, is_named_like_patient, name_words, why_an_id
from uqtrain.data.dataset import MAX_CLASSES, UNKNOWN, Dataset
from uqtrain.data.findings import names_in, with_plain_marks
from uqtrain.data.numerals import MISSING_CODES, blank_missing, is_number, parse_numbers
from uqtrain.data.spelling import as_text, name_key, quoted
from uqtrain.errors import a_few

_TOLERANCE = 0.02
_MIN_GAPS = 5
_MANY_ROWS = 20
_CODES_AND_ZERO = sorted({0, *MISSING_CODES})


def column_notes(numbers: dict[str, np.ndarray], texts: dict[str, pd.Series], dataset: Dataset) -> list[str]:
    """On the features of a table, which have their missing values blank."""
    notes, telling_gaps = [], []
    codes: dict[float, list[str]] = {}
    constants: dict[float, list[str]] = {}
    targets = _targets(dataset)
    for name, column in (numbers | texts).items():
        values = column if name in numbers else np.where(column == "", np.nan, pd.factorize(column)[0])
        gaps = np.isnan(values)
        if any(_gaps_tell(gaps[rows], labels) for rows, labels in targets):
            telling_gaps.append(repr(name))
        elif any(_copies(values[rows], labels) for rows, labels in targets):
            notes.append(f"Column {name!r} looks like a copy of the target. If so, list it in data.drop.")
        elif name in numbers and why_an_id(name, values):
            notes.append(f"Column {name!r} looks like an id. If so, list it in data.drop.")
        if name in numbers and (code := missing_code(values)) is not None:
            codes.setdefault(code, []).append(name)
        elif name in numbers and len(values) >= _MANY_ROWS and values[0] in _CODES_AND_ZERO and np.ptp(values) == 0:
            constants.setdefault(values[0], []).append(name)
    if telling_gaps:
        notes.append(
            f"These columns give the target away, since whether they are empty tells the label: "
            f"{a_few(telling_gaps, 12)}. Unless they are known before the label is, list them in data.drop."
        )
    notes += [
        f"The value {code:g} looks like a code for missing in column {quoted(names, 12)}, but is read as a "
        f"measurement. If it is a code, {_cure(code, names)}."
        for code, names in codes.items()
    ]
    return notes + [
        f"Every row has {code:g} in column {quoted(names, 12)}. If that is a code for missing, {_cure(code, names)}."
        for code, names in constants.items()
    ]


def rough_range(values: np.ndarray) -> list[float]:
    """Return the least and greatest value, rounded outwards to one digit so that they are no patient's own.

    >>> rough_range(np.array([126, np.nan, 564])), rough_range(np.array([-0.23, 0]))
    ([100.0, 600.0], [-0.3, 0.0])
    """
    ends = []
    for end, outwards in [(np.fmin.reduce(values), math.floor), (np.fmax.reduce(values), math.ceil)]:
        digits, _, exponent = f"{end:e}".partition("e")
        ends.append(float(f"{outwards(float(digits))}e{exponent}"))
    return ends


def new_codes(numbers: Mapping[str, np.ndarray], ranges: Mapping[str, Sequence[float]]) -> list[str]:
    """Notes on new rows that hold a customary code for missing, where the training rows had no such value."""
    found: dict[float, list[str]] = {}
    for name, (low, high) in ranges.items():
        outside = numbers[name][(numbers[name] < low) | (numbers[name] > high)]
        for code, count in Counter(filter(_CODES_AND_ZERO.__contains__, outside.tolist())).items():
            is_apart = max(low - code, code - high) > (high - low) * (0.5 if code > 0 else 0.15)
            if is_apart or count >= max(_MIN_GAPS, len(numbers[name]) / 10):
                found.setdefault(code, []).append(name)
    return [
        f"The value {code:g} looks like a code for missing in column "
        + a_few([f"{name!r} ({(numbers[name] == code).sum():,} of {len(numbers[name]):,} rows)" for name in names], 12)
        + ", where no training row had it, but is read as a measurement. If it is a code, empty those cells, or "
        f"{_cure(code, names)} and run the sweep again."
        for code, names in found.items()
    ]


def repeated_ids(cells: pd.DataFrame, groups: np.ndarray) -> list[str]:
    """Notes on columns that are named like an id, and whose equal values a split may part."""
    notes = []
    for name in cells.columns.tolist():
        is_numbered = name_words(name)[-1:] in (["no"], ["nr"], ["nbr"], ["number"]) and is_named_like_case(name)
        if not (is_named_like_patient(name) or is_named_like_id(name) or is_numbered):
            continue
        text = blank_missing(as_text(cells[name]), numbers=True)
        pairs = pd.DataFrame({"id": text, "group": groups})[text != ""].drop_duplicates()
        ids, parted = pairs["id"].nunique(), pairs["id"][pairs["id"].duplicated()].nunique()
        # A few values with many rows each are codes, as those of admission_type_id are.
        if parted and ids > (2 if is_named_like_patient(name) else max(2, min(100, len(cells) / 20))):
            notes.append(
                f"Column {name!r} is named like an id, and {parted:,} of its {ids:,} values are in rows that a split "
                "may part. If it names patients, set data.group to it, or the results will look better than they are."
            )
    return notes


def missing_code(values: np.ndarray) -> float | None:
    """A customary code that lies apart from all other values, or is the only negative one.

    >>> missing_code(np.array([120, 135, -9, 118])), missing_code(np.array([97, 98, 99, 99]))
    (-9.0, None)
    """
    values = values[np.isfinite(values)]
    if values.size and values.min() == 0 and _is_zero_apart(values):
        return 0.0
    for code in (values.min(), values.max()) if values.size else ():
        if code not in MISSING_CODES or len(others := np.unique(values[values != code])) < 2:
            continue
        gap, span = np.abs(others - code).min(), others[-1] - others[0]
        is_apart = gap > 3 * np.median(np.diff(others)) and gap > span * (0.5 if (values == code).sum() > 1 else 3)
        if code == -1:  # It may as well be a step of a short scale.
            if others[0] >= 0 and len(others) > 10 and (values == code).sum() > 1:
                return float(code)
        elif code < 0 <= others[0] or is_apart:
            return float(code)
    return None


def same_numbers(labels: pd.Series) -> list[str]:
    """Of labels that are numbers, the first that are written differently but equal, as the codes 250.1 and 250.10."""
    spellings = labels.drop_duplicates()
    values = parse_numbers(spellings)
    repeated = values[values.duplicated()]
    return [] if repeated.empty else sorted(spellings[values == repeated.iloc[0]])


def finding_separator(labels: pd.Series) -> str | None:
    """The mark between findings, if labels are combinations of names that come again in other labels."""
    cells = with_plain_marks(labels[labels != ""].drop_duplicates(), "|;,+")
    if cells.empty or is_number(cells).all():
        return None
    for mark in "|;,+":
        if not cells.str.contains(mark, regex=False).any():
            continue
        lists = [{name_key(name) for name in names_in(cell, mark)} for cell in cells]
        uses = Counter(name for names in lists for name in names)
        combined = {name for names in lists if len(names) > 1 for name in names}
        recurring = sum(uses[name] > 1 for name in combined)
        # A comma or a plus may be part of a class's name, so those need more evidence than a bar.
        is_clear = recurring > len(combined) / 2 and any(names <= combined for names in lists if len(names) == 1)
        if len(uses) <= MAX_CLASSES and (is_clear or mark == "|" or (recurring and mark == ";")):
            return mark
    return None


def lists_of_findings(labels: pd.Series) -> list[str]:
    if (mark := finding_separator(labels)) is None:
        return []
    labels = with_plain_marks(labels, mark)
    return [
        f"Labels such as {labels[labels.str.contains(mark, regex=False)].iloc[0]!r} look like several findings, but "
        f"each combination is read as a class. To predict each finding, set task to multilabel and data.label_sep "
        f'to "{mark}".'
    ]


def _is_zero_apart(values: np.ndarray) -> bool:
    """Whether zeros lie well below a measurement's other values, as those of a blood pressure would."""
    others = np.unique(values[values != 0])
    if len(others) <= 20 or (values == 0).sum() < 2:
        return False
    return bool(others[0] > 0.1 * (others[-1] - others[0]) and others[0] > 8 * np.median(np.diff(others)))


def _cure(code: float, names: Sequence[str]) -> str:
    name = json.dumps(names[0], ensure_ascii=False)
    return f"list it in data.missing, for one column as {{{name}: {code:g}}}"


def _targets(dataset: Dataset) -> list[tuple[np.ndarray | slice, np.ndarray]]:
    """The rows and labels of the one target, or of each finding that is sometimes present and sometimes absent."""
    if not dataset.is_multilabel:
        return [(slice(None), dataset.labels)]
    varied = [flags for flags in dataset.labels.T if (flags == 0).any() and (flags == 1).sum() >= _MIN_GAPS]
    return [(flags != UNKNOWN, flags[flags != UNKNOWN]) for flags in varied]


def _gaps_tell(gaps: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column is empty in some classes and filled in the others, with hardly an exception."""
    rarer = min(gaps.sum(), (~gaps).sum())
    if rarer < _MIN_GAPS:
        return False
    empty = np.bincount(labels, weights=gaps)
    return bool(np.minimum(empty, np.bincount(labels) - empty).sum() <= _TOLERANCE * rarer)


def _copies(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column with about as many values as there are classes gives nearly every label away."""
    most = 2 * (labels.max() + 1)
    if len(pd.unique(values[: 10 * most])) > most + 1:  # Settles a measurement without reading all of it.
        return False
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) > min(most, len(values) / 4):
        return False
    counts = np.zeros((len(distinct), labels.max() + 1), int)
    np.add.at(counts, (codes, labels), 1)
    # Measured against always guessing the largest class, which is nearly right when classes are uneven.
    return bool(len(labels) - counts.max(axis=1).sum() <= _TOLERANCE * (len(labels) - counts.sum(axis=0).max()))
