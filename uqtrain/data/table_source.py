"""Which file a table is in and what its columns are for, as stated or as guessed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from uqtrain.data.cells import UNNAMED, HeaderError, naming, read_typed_cells
from uqtrain.data.columns import (
    CUSTOMARY_TARGETS,
    PLAIN_TARGETS,
    holds_numbers,
    is_named_like_case,
    is_named_like_id,
    is_named_like_patient,
    likeliest_patients,
    name_words,
    stray_words,
    why_an_id,
    why_no_categories,
)
from uqtrain.data.extra_rows import without_units
from uqtrain.data.findings import flag_of, from_flags, is_no_finding, target_columns
from uqtrain.data.labels import LabelSource, labelled_rows
from uqtrain.data.number_columns import infer_notation, plain_numbers
from uqtrain.data.numerals import blank_missing, is_number, parse_numbers, says_missing
from uqtrain.data.recoding import Recode, match_label, written_labels
from uqtrain.data.spelling import as_text, find_column, match_name, name_key, quoted, unify_spellings
from uqtrain.data.suspicions import finding_separator, same_numbers
from uqtrain.errors import InputError

_TARGET_NAMES = (*CUSTOMARY_TARGETS, "diagnoses", "dx", "pathology")
_TARGET_WORDS = {*PLAIN_TARGETS, "labels", "finding", "findings"}
_DETAIL_WORDS = {"sex", "gender", "male", "female", "train", "test", "val", "valid", "split", "fold", "view", "frontal"}
_FEW_VALUES, _SAMPLE_ROWS = 20, 1000
_MAX_CODES, _ROWS_A_CODE = 100, 20

# Each item is a value that means "missing" in every feature, or gives such values for single columns.
Missing: TypeAlias = Sequence[str | Mapping[str, Sequence[str]]]


@dataclass(frozen=True)
class TableSource(LabelSource):
    """A table and how to read it. Without a `target`, that is the one column named label, target or class.

    Attributes:
        drop: Columns that are not features.
        group: The column whose equal values, such as a patient's rows, stay on one side of every split.
        categorical: Columns that are categories even if they hold numbers or many values.
        missing: Further values that mean "missing" in any feature, such as -999, or in those that a mapping names.
        not_features: The columns that `split.test_where` names.
        id: The column that names each case in results, in place of its row's number.
    """

    drop: tuple[str, ...] = ()
    group: str | None = None
    decimal: str | None = None
    categorical: tuple[str, ...] = ()
    missing: Missing = ()
    not_features: tuple[str, ...] = ()
    id: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in {None, ".", ","}:
            raise InputError(f"data.decimal must be '.' or ',', not {self.decimal!r}.")


def plain_target(cells: pd.DataFrame) -> str:
    """The one column that is called label, target or class."""
    named = [name for name in cells.columns if name_key(name) in PLAIN_TARGETS]
    if len(named) == 1:
        return named[0]
    likely = ", ".join((named or _likely_targets(cells))[:5])
    raise InputError(f"Set data.target to the column of classes.{f' Likely: {likely}.' if likely else ''}")


def read_any_header(path: Path, encoding: str | None = None) -> tuple[pd.DataFrame, bool | None]:
    """A file's cells, and the value of `data.header` that reads them."""
    with naming(path):
        try:
            return read_typed_cells(path, encoding=encoding), None
        except HeaderError:
            return read_typed_cells(path, header=False, encoding=encoding), False


def guess_from_cells(path: Path, cells: pd.DataFrame, header: bool | None, target: str | None) -> TableSource:
    """A best guess at how to read a table, for the user to review."""
    return explained_guess(path, cells, header, target)[0]


def explained_guess(
    path: Path, cells: pd.DataFrame, header: bool | None, target: str | None
) -> tuple[TableSource, list[str]]:
    """Return the guess, and a note with the reason for each column or value that it leaves out."""
    cells = without_units(cells)[0]
    with naming(path):
        guess = guess_target(cells, target)
    source = TableSource(path, **guess, header=header)
    targets = target_columns(cells, guess["target"])
    cells = labelled_rows(cells, source)
    others = cells.columns.drop(targets).tolist()
    group = next((name for name in likeliest_patients(others) if _looks_like_group(cells[name])), None)
    plain = dict(plain_numbers(cells, dict.fromkeys(others, ())))
    categorical = [name for name in targets if _has_codes_alike(cells[name])]
    numbers: dict[str, list[str]] = {}  # Each with its words, which are to count as missing.
    drop: dict[str, str] = {}
    for name in others:
        if name == group:
            continue
        if name in plain:
            if np.isnan(values := plain[name]).all():
                continue
            if is_named_like_patient(name) and (pd.Series(values).nunique() > 2 or cells[name].is_unique):
                drop[name] = "is named like an id"
            elif _looks_like_codes(name, values):
                categorical.append(name)
            elif why := why_an_id(name, values):
                drop[name] = why
            else:
                numbers[name] = []
            continue
        column = blank_missing(cells[name], numbers=True)
        if not _mixes_numbers_and_words(column):
            drop |= {name: why} if (why := why_no_categories(column)) else {}
        elif (words := _words_to_impute(column)) is not None:
            numbers[name] = words
        elif why := why_no_categories(column):
            drop[name] = f"mixes numbers with words or units, and {why}"
        else:
            categorical.append(name)
    try:
        infer_notation(cells, numbers)
    except InputError:  # The file does not show its mark, so state one where the user will see it.
        source = replace(source, decimal=".")
    missing = {name: tuple(words) for name, words in numbers.items() if words}
    notes = [f"Column {name!r} {why}, so data.drop leaves it out." for name, why in drop.items()]
    notes += [
        f"Column {name!r} has {quoted(unclear)} among its numbers, which data.missing treats as a gap to impute. If "
        "that stands for a value, such as a very low one, write the value in the file instead."
        for name, words in missing.items()
        if (unclear := [word for word in words if not says_missing(word)])
    ]
    keys: dict[str, Any] = {"categorical": tuple(categorical), "missing": (missing,) if missing else ()}
    return replace(source, drop=tuple(drop), group=group, **keys), notes


def _mixes_numbers_and_words(column: pd.Series) -> bool:
    try:
        return holds_numbers(column)
    except InputError:
        return True


def _words_to_impute(column: pd.Series) -> list[str] | None:
    """Return the words of a column that is best read as numbers, or None if categories lose less."""
    words = as_text(column[stray_words(column)]).unique().tolist()
    unclear = [word for word in words if not says_missing(word)]
    # A short scale such as 0, 1, 2, >2 keeps all its steps as categories, and so does a longer one with named steps.
    fewest = _FEW_VALUES if unclear else 8
    return words if len(unclear) <= 2 and column.nunique() > fewest else None


def guess_id(cells: pd.DataFrame, dropped: tuple[str, ...]) -> str | None:
    """The column that names the cases: one that is no feature, differs in every row, and is named so or comes first."""
    unique = [name for name in dropped if (text := as_text(cells[name])).is_unique and (text != "").all()]
    for is_id in (is_named_like_id, is_named_like_patient, is_named_like_case):
        if named := [name for name in unique if is_id(name) and "date" not in name_words(name)]:
            return named[0]
    return next((name for name in unique if name == cells.columns[0] and name_words(name)[:1] != ["unnamed"]), None)


def _has_codes_alike(labels: pd.Series) -> bool:
    written = unify_spellings(as_text(labels).drop_duplicates())
    return bool(is_number(written).all() and same_numbers(written))


def _looks_like_codes(name: str, values: np.ndarray) -> bool:
    """Whether its numbers stand for a few kinds, as those of admission_type_id do, and so have no order."""
    is_named_so = is_named_like_id(name) or name_words(name)[-1:] == ["code"]
    return is_named_so and 2 < pd.Series(values).nunique() <= min(_MAX_CODES, len(values) / _ROWS_A_CODE)


def _looks_like_group(column: pd.Series) -> bool:
    return bool((as_text(blank_missing(column, numbers=True)) != "").all() and 3 <= column.nunique() < len(column))


def guess_target(cells: pd.DataFrame, named: str | None, *, of_images: bool = False) -> dict[str, Any]:
    """Return the keys that read the column that is `named`, or the columns with commas between, or else the likeliest.

    Several columns of flags are taken for findings only beside images. In a table they are more often features.
    """
    if named is not None:
        names = [named] if match_name(cells.columns, named) else [name for name in named.split(",") if name.strip()]
        columns = [find_column(cells, name, key="--target") for name in names or [named]]
    else:
        columns = _likely_targets(cells)[:1]
        if of_images and not (columns and _is_named_like_target(columns[0])):
            listing = [name for name in _likely_targets(cells) if finding_separator(as_text(cells[name]))]
            flags = [name for name in cells.columns if _is_finding(cells[name])]
            is_summary = any(map(is_no_finding, flags))
            columns = listing[:1] or (flags if len(flags) > 1 + is_summary else flags[-1:] or columns)
        if not columns:
            raise InputError(
                "No column has few enough values to be classes. uqsweep classifies: name one with --target."
            )
    if len(columns) > 1 and _is_one_hot(cells[columns]):
        return {"target": tuple(columns), "one_hot": True}
    if len(columns) > 1:
        findings = [name for name in columns if not (of_images and is_no_finding(name))]
        return {"target": tuple(findings), "recode": _recode_of_flags(cells[findings], several=True)}
    written = as_text(cells[columns[0]])
    if end := _label_end(written):
        return {"target": columns[0], "label_end": end, "recode": _recode_of_gaps(written_labels(written, end))}
    if sep := finding_separator(written):
        has_gaps, says_none = (written == "").any(), any(map(is_no_finding, written.unique()))
        gaps = {"": None if says_none else "none"}
        return {"target": columns[0], "label_sep": sep, "recode": gaps if has_gaps else None}
    recode = _recode_of_flags(cells[columns], several=False) if _is_finding(written) else None
    return {"target": columns[0], "recode": recode or _recode_of_gaps(written)}


def _likely_targets(cells: pd.DataFrame) -> list[str]:
    """The columns that could be labels: those with customary names, then the rest from last to first."""

    def rank(name: str) -> tuple[int, bool, bool, bool]:
        key, words = name_key(name), set(name_words(name))
        position = _TARGET_NAMES.index(key) if key in _TARGET_NAMES else len(_TARGET_NAMES)
        is_sparse = (as_text(cells[name].iloc[:_SAMPLE_ROWS]) == "").mean() > 0.5
        is_aside = is_sparse or name.startswith(UNNAMED.format("")) or bool(words & _DETAIL_WORDS)
        return position, not words & _TARGET_WORDS, is_aside, bool(words & _TARGET_WORDS) and "id" in words  # class_id

    def could_be_labels(name: str) -> bool:
        is_named = name_key(name) in PLAIN_TARGETS or (cells[name].dtype.kind not in "iuf" and _has_target_word(name))
        most = len(cells) if is_named else min(_FEW_VALUES, max(2, len(cells) // 2))
        if cells[name].iloc[:_SAMPLE_ROWS].nunique() <= most:
            return 2 <= cells[name].nunique() <= most
        sample = as_text(cells[name].iloc[:_SAMPLE_ROWS])
        return bool(_label_end(sample) or finding_separator(sample))

    measured = {
        name
        for name, values in plain_numbers(cells.iloc[:_SAMPLE_ROWS], dict.fromkeys(cells.columns.tolist(), ()))
        if len(pd.unique(values)) > _FEW_VALUES + 1 and not _has_target_word(name)
    }
    return sorted(
        (name for name in cells.columns.tolist()[::-1] if name not in measured and could_be_labels(name)), key=rank
    )


def _has_target_word(name: str) -> bool:
    return bool(_TARGET_WORDS.intersection(name_words(name)))


def _is_named_like_target(name: str) -> bool:
    return name_key(name) in _TARGET_NAMES or (_has_target_word(name) and not is_no_finding(name))


def _values(column: pd.Series) -> list[str]:
    return blank_missing(as_text(column).drop_duplicates(), numbers=False).unique().tolist()


def _is_finding(column: pd.Series) -> bool:
    """Whether it holds 1, 0, -1 and gaps, and is not named as a detail of the patient or the split.

    A stray word does not count against it, so that the word is refused rather than the finding lost.
    """
    if _DETAIL_WORDS.intersection(name_words(str(column.name))) or column.iloc[:_SAMPLE_ROWS].nunique() > _FEW_VALUES:
        return False
    values = [value for value in _values(column) if value]
    flags = [value for value in values if flag_of(value) is not None or match_label(["-1"], value)]
    strays = pd.Series([value for value in values if value not in flags], dtype=str)
    if not flags or all(value.isalpha() and len(value) == 1 for value in flags):  # F may be female.
        return False
    text = as_text(column)
    return strays.empty or bool(
        not np.isfinite(parse_numbers(strays)).any() and text.isin(flags).sum() > text.isin(strays).sum()
    )


def _is_one_hot(cells: pd.DataFrame) -> bool:
    """Whether every row has exactly one 1, and no doubt."""
    with suppress(InputError):
        return bool((from_flags(cells, {"": "0"}).sum(axis=1) == 1).all())
    return False


def _recode_of_flags(cells: pd.DataFrame, *, several: bool) -> Recode | None:
    """Where -1 marks a doubt, as in labels mined from reports, a gap means that the finding was not mentioned."""
    values = {value for name in cells.columns for value in _values(cells[name])}
    has_minus, has_gaps = match_label(values, "-1") is not None, "" in values
    has_absent = any(flag_of(value) == 0 for value in values)
    if has_minus and not has_gaps and not has_absent:
        return {"-1": "0"} if several else None
    if not several and not (has_minus and has_gaps):  # Three plain classes, or rows that lack their label.
        return None
    recode: dict[str, str | None] = {"-1": None} if has_minus else {}
    if has_gaps:
        recode[""] = "0" if has_minus or not has_absent else None
    return recode or None


def _recode_of_gaps(labels: pd.Series) -> Recode | None:
    """Rows without a label are left out. Beside one class alone, an empty cell is more likely the other."""
    values = labels.drop_duplicates()
    is_gap = blank_missing(values, numbers=False) == ""
    recode: dict[str, str | None] = dict.fromkeys(sorted(values[is_gap]))
    classes = unify_spellings(values[~is_gap]).unique()
    if len(classes) == 1 and "" in recode:
        recode[""] = "0" if classes[0] == "1" else "no" if flag_of(classes[0]) == 1 else f"not {classes[0]}"
    return recode or None


def _label_end(written: pd.Series) -> str | None:
    """The mark before a record number, if one follows every label."""
    written = written[written != ""]
    for mark in ".|", "|", "#", ";":
        if not written.empty and written.str.contains(mark, regex=False).all():
            numbers = written.str.partition(mark)[2].str.strip()
            is_record = numbers.str.fullmatch(r"\d+").all() and numbers.nunique() > len(numbers) / 2
            if is_record and 2 <= written_labels(written, mark).nunique() <= _FEW_VALUES:
                return mark
    return None
