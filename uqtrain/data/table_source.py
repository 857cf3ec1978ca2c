"""Which file a table is in and what its columns are for, as stated or as guessed."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from uqtrain.data.cells import HeaderError, naming, read_typed_cells
from uqtrain.data.columns import holds_numbers, is_empty, is_free_text, is_named_like_patient, looks_like_id, name_words
from uqtrain.data.numerals import blank_missing, infer_decimal, is_number
from uqtrain.data.recoding import Recode
from uqtrain.data.spelling import as_text, find_column, name_key
from uqtrain.errors import InputError

__all__ = ["CUSTOMARY_TARGETS", "PLAIN_TARGETS", "TableSource", "guess_source", "plain_target"]

PLAIN_TARGETS = ("label", "target", "class")
CUSTOMARY_TARGETS = (
    *PLAIN_TARGETS,
    *("labels", "y", "outcome", "diagnosis", "response", "result", "species"),
    *("default", "churn", "fraud", "survived", "disease"),
)
_FEW_VALUES = 20


@dataclass(frozen=True)
class TableSource:
    """A table and how to read it. The fields mirror the sweep file's `data` keys.

    Attributes:
        target: The column of classes, or a column for each finding. None takes the one named label, target or class.
        drop: Columns that are not features.
        group: The column whose equal values, such as a patient's rows, stay on one side of every split.
        categorical: Columns that are categories even if they hold numbers or many values.
        missing: Further values that mean "missing" in a feature, such as -999.
        not_features: The columns that `split.test_where` names.
        encoding: The character encoding of a text file, if it is not UTF-8.
        sheet: The name of a workbook's sheet, if it is not the first that holds a table.
        recode: The class of each of these values of the target. None means unknown, and the row is left out.
        classes: The only classes to keep, after `recode`.
        label_sep: What stands between the findings that the target lists.
        label_end: A label ends before this text, and the rest of its cell is ignored.
        id: The column that names each case in results, in place of its row's number.
    """

    path: Path
    target: str | tuple[str, ...] | None
    drop: tuple[str, ...] = ()
    group: str | None = None
    header: bool | None = None
    sep: str | None = None
    decimal: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_features: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    recode: Recode | None = None
    classes: tuple[str, ...] = ()
    label_sep: str | None = None
    label_end: str | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in {None, ".", ","}:
            raise InputError(f"data.decimal must be '.' or ',', not {self.decimal!r}.")

    @property
    def has_findings(self) -> bool:
        return self.label_sep is not None or isinstance(self.target, tuple)

    def cells(self) -> pd.DataFrame:
        """The file's cells, as `read_typed_cells` gives them."""
        return read_typed_cells(self.path, header=self.header, sep=self.sep, encoding=self.encoding, sheet=self.sheet)


def plain_target(cells: pd.DataFrame) -> str:
    """The one column that is called label, target or class."""
    named = [name for name in cells.columns if name_key(name) in PLAIN_TARGETS]
    if len(named) == 1:
        return named[0]
    likely = ", ".join((named or _likely_targets(cells))[:5])
    raise InputError(f"Set data.target to the column of classes.{f' Likely: {likely}.' if likely else ''}")


def guess_source(path: Path, target: str | None = None) -> TableSource:
    """A best guess at how to read a table, for the user to review."""
    source = TableSource(Path(path), None)
    with naming(path):
        try:
            cells = source.cells()
        except HeaderError:
            source = replace(source, header=False)
            cells = source.cells()
        targets = [find_column(cells, target, key="--target")] if target else _likely_targets(cells)
        if not targets:
            raise InputError("No column has few enough values to be classes. uqsweep classifies: add one.")

    others = {name: blank_missing(cells[name], numbers=True) for name in cells.columns if name != targets[0]}
    group = next((name for name, column in others.items() if _looks_like_group(column)), None)
    numbers = []
    drop: list[str] = []
    categorical: list[str] = []
    missing: list[str] = []
    for name, column in others.items():
        if name == group or is_empty(column):
            continue
        try:
            if not holds_numbers(column):
                drop += [name] if is_free_text(column) else []
            elif looks_like_id(column):
                drop.append(name)
            else:
                numbers.append(column)
        except InputError:  # Numbers mixed with words: take the reading that loses least.
            words = column[~is_number(column) & (column != "")].unique().tolist()
            if len(words) <= 2 and column.nunique() > 8:
                missing += words
                numbers.append(column)
            else:
                (drop if is_free_text(column) else categorical).append(name)
    try:
        infer_decimal(numbers)
    except InputError:  # The file does not show its mark, so state one where the user will see it.
        source = replace(source, decimal=".")
    return replace(
        source,
        target=targets[0],
        drop=tuple(drop),
        group=group,
        categorical=tuple(categorical),
        missing=tuple(dict.fromkeys(missing)),
    )


def _likely_targets(cells: pd.DataFrame) -> list[str]:
    """The columns that could be classes: those with customary names, then the rest from last to first."""

    def rank(name: str) -> tuple[int, bool]:
        key = name_key(name)
        position = CUSTOMARY_TARGETS.index(key) if key in CUSTOMARY_TARGETS else len(CUSTOMARY_TARGETS)
        return position, not set(name_words(name)) & set(PLAIN_TARGETS)

    def could_be_classes(name: str) -> bool:
        most = len(cells) if name_key(name) in PLAIN_TARGETS else min(_FEW_VALUES, max(2, len(cells) // 2))
        return cells[name].iloc[:1000].nunique() <= most and 2 <= cells[name].nunique() <= most

    return sorted(filter(could_be_classes, reversed(cells.columns.tolist())), key=rank)


def _looks_like_group(column: pd.Series) -> bool:
    if not is_named_like_patient(str(column.name)):
        return False
    return bool((as_text(column) != "").all() and 3 <= column.nunique() < len(column))
