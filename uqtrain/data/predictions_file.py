"""Anyone's predictions: a table with a `label` column and a `p_<class>` column for each class."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqtrain.data.cells import HeaderError, naming, read_typed_cells
from uqtrain.data.numerals import parse_numbers
from uqtrain.data.spelling import as_text, find_column, match_name, place, unify_spellings
from uqtrain.errors import InputError

__all__ = ["PredictionsFile", "class_named", "decimals_of", "parse_probabilities", "read_predictions", "sum_tolerance"]

_LAYOUT = "A predictions file needs a header with 'label' and, for each of two or more classes, 'p_<class>'."
_FLOAT_ERROR = 2**-8  # What a softmax in bfloat16 may be off by.
_DECIMALS = range(2, 7)


class PredictionsFile(NamedTuple):
    """float64 probabilities `[rows, classes]` or `[members, rows, classes]`, with the classes in column order."""

    probabilities: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    groups: np.ndarray | None


def read_predictions(path: Path, group: str | None = None) -> PredictionsFile:
    """`group` names the column of patients. By default it is one called group, if there is such."""
    with naming(path):
        try:
            cells = read_typed_cells(path)
        except HeaderError as error:
            raise InputError(_LAYOUT) from error
        label = match_name(cells.columns, "label")
        names = [name for name in cells.columns if name[:2].lower() in {"p_", "p "} and name[2:].strip()]
        if label is None or len(names) < 2:
            raise InputError(f"{_LAYOUT} This one has: {', '.join(cells.columns[:12])}.")
        classes = tuple(name[2:].strip() for name in names)
        labels = _positions(as_text(cells[label]), classes)
        column = match_name(cells.columns, "group") if group is None else find_column(cells, group, key="--group")
        groups = None if column is None else _groups(as_text(cells[column]))
        return _with_members(PredictionsFile(_probabilities(cells[names]), labels, classes, groups), cells)


def _groups(column: pd.Series) -> np.ndarray:
    if (gaps := column == "").any():
        raise InputError(f"{place(column, gaps)}, but every row needs a group.")
    return pd.factorize(unify_spellings(column))[0]


def _with_members(read: PredictionsFile, cells: pd.DataFrame) -> PredictionsFile:
    """With the columns `id` and `member`, each case has a row for each member of an ensemble."""
    case, member = (match_name(cells.columns, name) for name in ("id", "member"))
    if case is None or member is None or as_text(cells[case]).is_unique:
        return read
    (cases, ids), (members, names) = (pd.factorize(as_text(cells[name])) for name in (case, member))
    rows = np.full((len(names), len(ids)), -1)
    rows[members, cases] = np.arange(len(cells))
    if rows.size != len(cells) or (rows < 0).any() or (read.labels[rows] != read.labels[rows[0]]).any():
        raise InputError("With a column 'member', each id needs one row for every member, all with the same label.")
    groups = None if read.groups is None else read.groups[rows[0]]
    return PredictionsFile(read.probabilities[rows], read.labels[rows[0]], read.classes, groups)


def _positions(labels: pd.Series, classes: tuple[str, ...]) -> np.ndarray:
    if len(set(classes)) < len(classes):
        raise InputError(f"Two columns give the probability of one class: {', '.join(classes)}.")
    matches = labels.map({label: class_named(label, classes) for label in labels.unique()})
    if (unknown := matches.isna()).any():
        raise InputError(f"{place(labels, unknown)}, but the p_<class> columns give the classes {', '.join(classes)}.")
    return pd.Index(classes).get_indexer(pd.Index(matches)).astype(np.int64)


def _probabilities(cells: pd.DataFrame) -> np.ndarray:
    values = np.column_stack([_probability(cells[name]) for name in cells.columns])
    sums = values.sum(axis=1)
    if (off := np.flatnonzero(np.abs(sums - 1) > sum_tolerance(values))).size:
        raise InputError(
            f"The probabilities in {cells.index.name} {cells.index[off[0]]} sum to {sums[off[0]]:.6g}, not 1 "
            f"({off.size} such rows). Give every class a p_<class> column, and no other column such a name."
        )
    return values / sums[:, None]


def decimals_of(probabilities: np.ndarray) -> int:
    """To how many they were rounded, up to 7. 0.5 is taken to have two, like 0.50."""
    return next((n for n in _DECIMALS if np.allclose(probabilities, probabilities.round(n), rtol=0, atol=1e-7)), 7)


def sum_tolerance(probabilities: np.ndarray) -> float:
    """How far a row's sum may be from 1, since each value may be off by half a unit of its last decimal."""
    return min(0.5 * 10.0 ** -decimals_of(probabilities) * probabilities.shape[1], 0.1) + _FLOAT_ERROR


def parse_probabilities(column: pd.Series) -> pd.Series:
    """No probability has thousands, so 1,000 and 1.000 are both one."""
    return parse_numbers(column if column.dtype.kind in "iuf" else column.str.replace(",", "."))


def _probability(column: pd.Series) -> pd.Series:
    values = parse_probabilities(column)
    if (wrong := ~values.between(0, 1 + 1e-6)).any():
        raise InputError(
            f"{place(as_text(column), wrong)}, where a probability from 0 to 1 is needed (not a percentage or a logit)."
        )
    return values


def class_named(label: str, classes: tuple[str, ...]) -> str | None:
    # An apostrophe is how a CSV keeps a spreadsheet from taking a text for a formula.
    return match_name(classes, label) or match_name(classes, label.removeprefix("'"))
