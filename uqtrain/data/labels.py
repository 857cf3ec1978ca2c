"""The one reader of labels: of a table, of a file that lists images, and of another source's data."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from uqtrain.data import READING
from uqtrain.data.cells import read_typed_cells
from uqtrain.data.dataset import UNKNOWN, encode_findings
from uqtrain.data.findings import (
    flag_of,
    from_flags,
    from_names,
    from_one_hot,
    is_no_finding,
    names_in,
    with_plain_marks,
)
from uqtrain.data.npz import finding_names, read_arrays
from uqtrain.data.numerals import blank_missing, is_number, parse_numbers
from uqtrain.data.recoding import Recode, check_recoding, match_label, recode_labels, with_gaps, written_labels
from uqtrain.data.spelling import as_text, match_name, name_key, place, quoted, respellings, unify_spellings
from uqtrain.data.suspicions import lists_of_findings, same_numbers
from uqtrain.errors import InputError, a_few, counted, option, suggest

# Under the index of the rows that are kept: their classes, or a column of 1, 0 and `UNKNOWN` for each finding.
Labels: TypeAlias = pd.Series | pd.DataFrame


@dataclass(frozen=True)
class LabelSource:
    """A file and how to read its labels. The fields mirror the sweep file's `data` keys.

    Attributes:
        target: The column of classes, or a column for each finding.
        header: False names the columns "1", "2", ...; None expects a header and checks that it is one.
        sep: The separator of a text file, if it is not to be inferred.
        encoding: The character encoding of a text file, if it is not UTF-8.
        sheet: The name of a workbook's sheet, if it is not the first that holds a table.
        label_sep: What stands between the findings that the target lists.
        label_end: A label ends before this text, and the rest of its cell is ignored.
        recode: The class of each of these values of the target. None means unknown, and the row is left out.
        classes: The only classes to keep, after `recode`.
        multilabel: Whether labels are findings even if each row names only one.
        one_hot: Whether the target's columns are classes, of which each row marks one.
        reading: The revision of the rules by which cells are read.
    """

    path: Path
    target: str | tuple[str, ...] | None = None
    _: KW_ONLY
    header: bool | None = None
    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    recode: Recode | None = None
    classes: tuple[str, ...] = ()
    label_sep: str | None = None
    label_end: str | None = None
    multilabel: bool = False
    one_hot: bool = False
    reading: int = READING

    @property
    def has_findings(self) -> bool:
        return self.multilabel or self.label_sep is not None or (isinstance(self.target, tuple) and not self.one_hot)

    def cells(self) -> pd.DataFrame:
        """The file's cells, as `read_typed_cells` gives them."""
        return read_typed_cells(self.path, header=self.header, sep=self.sep, encoding=self.encoding, sheet=self.sheet)


def read_labels(
    cells: pd.DataFrame, source: LabelSource, files: pd.Series | None = None, *, literal: bool = False
) -> tuple[Labels, list[str]]:
    """Return the labels in a sweep's own target columns, and notes.

    Args:
        files: Each row's image, if the rows list images. An image has the findings of all its rows.
        literal: Whether a table's classes are to be taken as written, even NA, or 1.1 beside 1.10.
    """
    if not source.has_findings:
        column = from_one_hot(cells) if source.one_hot else cells.iloc[:, 0]
        return _classes(column, source, of_images=files is not None, literal=literal)
    findings, notes = _findings(cells, source)
    findings, merged = _merge_findings(findings, files)
    if not merged and source.label_sep is None and not isinstance(source.target, tuple):
        raise InputError(
            f"The task is multilabel, but column {cells.columns[0]!r} gives each image one label. Set data.label_sep "
            "to what stands between findings, list a column for each in data.target, or remove the task."
        )
    findings, left_out = _judged(findings)
    return findings, notes + merged + left_out


def read_labels_like(
    cells: pd.DataFrame, source: LabelSource, classes: Sequence[str], files: pd.Series | None = None
) -> tuple[Labels | None, list[str]]:
    """Return another source's labels, if it has any, under the names of a sweep's `classes` or findings, and notes."""
    if source.has_findings:
        return _findings_like(cells, source, classes, files)
    targets = source.target if isinstance(source.target, tuple) else [source.target]
    if not (columns := [column for name in targets if (column := match_name(cells.columns, name))]):
        return None, [f"The data has no labels: nothing in it is named {quoted(map(str, targets))}."]
    column = from_one_hot(cells[columns]) if source.one_hot else cells[columns[0]]
    written = with_gaps(written_labels(column, source.label_end), [*classes, *(source.recode or ())])
    if (written == "").all():
        return None, [f"The data has no labels: column {column.name!r} is empty."]
    labels, notes = recode_labels(written, source.recode, source.classes)
    if gaps := int((labels == "").sum()):
        labels = labels[labels != ""]
        notes.append(f"Left out {counted(gaps, 'row')} without a label.")
    if labels.empty:
        raise InputError(" ".join(["No row is left.", *notes]))
    names = labels.map({label: match_label(classes, label) for label in labels.unique()})
    if (unknown := names.isna()).any():
        raise InputError(
            f"{place(labels, unknown)}, which is not a class of the sweep ({a_few(classes, 12)}). "
            f"{counted(int(unknown.sum()), 'row')} in all have such labels: {a_few(sorted(set(labels[unknown])))}. "
            f"Rename or remove them, or go on without labels ({option('labelled=False', '--no-labels')})."
        )
    if absent := [name for name in classes if name not in set(names)]:
        notes.append(f"No row has the class {quoted(absent, 12)}.")
    return names, notes


def findings_of_npz(path: Path, rows: pd.Index, findings: Sequence[str]) -> tuple[Labels | None, list[str]]:
    """Like `read_labels_like`. Columns of `y` that the file does not name are the sweep's findings, in its order."""
    arrays = read_arrays(path, required=(), optional=("y", "findings"))
    if "y" not in arrays:
        return None, ["The data has no labels: nothing in it is named 'y'."]
    flags, names = encode_findings(arrays["y"], finding_names(arrays), len(rows))
    if "findings" not in arrays and not set(findings) <= set(names):
        if len(names) != len(findings):
            raise InputError(
                f"y has {len(names)} columns, and the sweep has {len(findings)} findings ({a_few(findings, 12)}). "
                "Name the columns in an array 'findings'."
            )
        names = tuple(findings)
    return _lined_up(pd.DataFrame(flags, rows, list(names)), findings)


def labelled_rows(cells: pd.DataFrame, source: LabelSource) -> pd.DataFrame:
    """Without the rows whose class is unknown. A row of units or a footnote would mislead a guess at other keys."""
    unknown = [value for value, label in (source.recode or {}).items() if label is None]
    if source.has_findings or source.one_hot or not unknown:
        return cells
    return cells[~written_labels(cells[source.target], source.label_end).isin(unknown)]


def filled(column: pd.Series, role: str, *, literal: bool) -> pd.Series:
    """A column that may have no gaps, in unified spelling. If `literal`, a text such as NA is no gap."""
    text = as_text(column)
    if (gaps := (text if literal else blank_missing(text, numbers=False)) == "").any():
        cure = f", or list the column in data.categorical if that is a {role}" if text[gaps].iloc[0] else ""
        if role == "class":
            value = json.dumps(text[gaps].iloc[0], ensure_ascii=False)
            cure += f", or set data.recode to {{{value}: null}} to leave them out (a class in place of null keeps them)"
        raise InputError(
            f"{place(text, gaps)}, but every row needs a {role} ({gaps.sum()} without one). Fill in or "
            f"remove such rows{cure}."
        )
    return unify_spellings(text)


def check_filled(column: pd.Series, *, cure: str = "") -> None:
    """Refuse empty cells in a column of a file that lists images."""
    if empty := [str(line) for line in column.index[column == ""]]:
        raise InputError(
            f"column {column.name!r} is empty in {column.index.name} {a_few(empty, 10)}. "
            f"Fill in or remove those rows{cure}."
        )


def require_agreement(values: pd.Series, files: pd.Series, cure: str) -> None:
    """Refuse rows that list one image and differ in these values."""
    first = values.groupby(_numbered(files)).transform("first")
    if (differs := values != first).any():
        raise InputError(
            f"{place(values, differs)}, but an earlier row gives the same image {first[differs].iloc[0]!r}. {cure}"
        )


def _classes(column: pd.Series, source: LabelSource, *, of_images: bool, literal: bool) -> tuple[pd.Series, list[str]]:
    """The classes of images are always text, as folders' names are. Those of a table are numbers if all of them are."""
    written = written_labels(column, source.label_end)
    written = unify_spellings(written) if of_images else written
    check_recoding(written, source.recode, source.classes)
    recoded, notes = recode_labels(written, source.recode, source.classes)
    if of_images:
        check_filled(recoded, cure=", or give the value '' a class or null in data.recode")
    labels = recoded if of_images else filled(recoded, "class", literal=literal)
    notes += respellings(recoded, labels) + lists_of_findings(labels)
    if of_images or not is_number(labels).all():
        return labels, notes
    if alike := same_numbers(labels):
        if literal:
            return labels, notes
        notes.append(
            f"The labels {' and '.join(alike)} are the same number, so they are one class. If they are different "
            f"codes, list {column.name!r} in data.categorical."
        )
    return parse_numbers(labels), notes


def _findings(cells: pd.DataFrame, source: LabelSource) -> tuple[pd.DataFrame, list[str]]:
    columns, notes = list(cells.columns), []
    if isinstance(source.target, tuple) and (len(columns) > 1 or source.label_sep is None):
        if source.label_sep is not None:
            raise InputError("data.label_sep is for one column that lists findings, and data.target names several.")
        wanted = _kept(columns, source.classes)
        if not source.classes and (summaries := [name for name in wanted if is_no_finding(name)]):
            wanted = [name for name in wanted if name not in summaries]
            notes.append(f"Column {summaries[0]!r} is the absence of findings, so it is not predicted as one.")
        findings = from_flags(cells[wanted], source.recode)
    else:
        written = _listed(cells[columns[0]], source)
        _check_names(written, source)
        findings = from_names(written, source.label_sep, source.recode)
        findings = findings[_kept(list(findings.columns), source.classes)]
    if findings.columns.empty:
        raise InputError(f"data.target: there is no finding in {quoted(columns, 3)}.")
    return findings, notes


def _findings_like(
    cells: pd.DataFrame, source: LabelSource, findings: Sequence[str], files: pd.Series | None
) -> tuple[pd.DataFrame | None, list[str]]:
    """From the sweep's column of names if the table has it, or else from columns named as the findings."""
    target, recode, notes = source.target, source.recode, []
    lists_names = isinstance(target, str) or bool(source.label_sep)
    listing = match_name(cells.columns, target[0] if isinstance(target, tuple) else target) if lists_names else None
    columns = [column for name in findings if (column := match_name(cells.columns, name))]
    if listing is None and not columns:
        wanted = f"{target!r}, or as a finding" if isinstance(target, str) else "as a finding of the sweep"
        return None, [f"The data has no labels: no column is named {wanted}."]
    if all((as_text(cells[name]) == "").all() for name in ([listing] if listing else columns)):
        return None, ["The data has no labels: their cells are empty."]
    if listing is None:
        found = from_flags(cells[columns], None if lists_names else recode, gaps_unknown=True)
    else:
        found = from_names(_listed(cells[listing], source), source.label_sep, recode, gaps_unknown=True)
        # A file that never names a finding may not have looked for it, so that is said.
        if unnamed := [name for name in findings if name_key(name) not in map(name_key, found.columns)]:
            if len(unnamed) == len(findings) and not found.columns.empty:
                raise InputError(
                    f"Column {listing!r} names {quoted(found.columns, 12)}, and none of the sweep's findings "
                    f"({a_few(findings, 12)}). Rename them."
                )
            is_unknown = (found == UNKNOWN).any(axis=1) | (as_text(cells[listing]) == "") & ("" not in (recode or {}))
            found = found.assign(**dict.fromkeys(unnamed, np.where(is_unknown, UNKNOWN, 0)))
            notes.append(f"No row has the finding {quoted(unnamed, 12)}, which counts as absent in all of them.")
    found, merged = _merge_findings(found, files)
    found, on_findings = _lined_up(found, findings)
    return found, notes + merged + on_findings


def _listed(column: pd.Series, source: LabelSource) -> pd.Series:
    """A column that lists findings, as text."""
    text = as_text(column)
    return text if source.reading == 1 else with_plain_marks(text, "|;" + (source.label_sep or "").strip()[:1])


def _merge_findings(findings: pd.DataFrame, files: pd.Series | None) -> tuple[pd.DataFrame, list[str]]:
    """The first row of each file, with every finding that any of its rows gives, and a note."""
    if files is None or not (again := _numbered(files).duplicated()).any():
        return findings, []
    note = f"{counted(int(again.sum()), 'row')} list an image again. An image has the findings of all its rows."
    # Present beats absent, which beats unknown.
    return findings.groupby(_numbered(files)).transform("max")[~again], [note]


def _numbered(files: pd.Series) -> pd.Series:
    """Each row without a file gets a number of its own."""
    numbers = pd.factorize(files)[0]
    return pd.Series(np.where(numbers < 0, -1 - np.arange(len(files)), numbers), files.index)


def _lined_up(found: pd.DataFrame, findings: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    own = {name: match_name(found.columns, name) for name in findings}
    notes = []
    if absent := [name for name, column in own.items() if column is None]:
        notes.append(f"There is no column for {quoted(absent, 12)}, which is unknown in every row.")
    if others := [name for name in found.columns if name not in own.values() and not is_no_finding(name)]:
        notes.append(f"Ignored findings that the sweep lacks: {quoted(others, 12)}.")
    columns = {name: UNKNOWN if column is None else found[column] for name, column in own.items()}
    labels, left_out = _judged(pd.DataFrame(columns, index=found.index))
    return labels, notes + left_out


def _judged(findings: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows in which any finding is known, and a note on the others."""
    known = (findings != UNKNOWN).any(axis=1)
    if not known.any():
        raise InputError("No row is left: every finding is unknown in every row.")
    note = f"Left out {counted(int((~known).sum()), 'row')} in which every finding is unknown."
    return findings[known], [] if known.all() else [note]


def _check_names(written: pd.Series, source: LabelSource) -> None:
    names = pd.Series([name for cell in written.unique() for name in names_in(cell, source.label_sep)], dtype=str)
    check_recoding(names, source.recode, ())
    for mark in "|;":
        if source.label_sep != mark and names.str.contains(mark, regex=False).any():
            raise InputError(
                f"{place(written, written.str.contains(mark, regex=False))}, which looks like several findings. "
                f'Set data.label_sep to "{mark}".'
            )
    if len(names) and all(flag_of(name) is not None or name in {"-1", "-1.0"} for name in names.unique()):
        raise InputError(
            f"Column {written.name!r} holds flags, not the names of findings. For task multilabel, write "
            "data.target as a list with a column for each finding, and no data.label_sep."
        )


def _kept(findings: list[str], classes: Sequence[str]) -> list[str]:
    present, wanted = set(map(name_key, findings)), set(map(name_key, classes))
    for name in classes:
        if name_key(name) not in present:
            why = "It is the absence of findings." if is_no_finding(name) else suggest(name, findings)
            raise InputError(f"data.classes: there is no finding {name!r}. {why}")
    return [name for name in findings if not classes or name_key(name) in wanted]
