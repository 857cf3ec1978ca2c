"""Several findings a row, from one column that lists their names or from a column for each."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from uqtrain.data.dataset import MAX_CLASSES, UNKNOWN, ordered_classes
from uqtrain.data.numerals import blank_missing
from uqtrain.data.recoding import Recode, check_recoding, match_label
from uqtrain.data.spelling import as_text, find_column, name_key, place, unify_spellings, value_key
from uqtrain.errors import InputError, a_few, counted, suggest

__all__ = [
    "FindingKeys",
    "flag_of",
    "from_flags",
    "from_names",
    "is_no_finding",
    "judged",
    "names_in",
    "read_findings",
    "target_columns",
]

_NO_FINDING = re.compile(r"no ?(findings?|abnormalit(y|ies)|disease|pathology)|none|normal|healthy|negative")
_FLAGS = dict.fromkeys(["1", "yes", "y", "true", "t", "present", "positive"], 1)
_FLAGS |= dict.fromkeys(["0", "no", "n", "false", "f", "absent", "negative"], 0)


class FindingKeys(Protocol):
    """The keys that a table and a labels file share."""

    @property
    def target(self) -> str | tuple[str, ...] | None: ...
    @property
    def label_sep(self) -> str | None: ...
    @property
    def recode(self) -> Recode | None: ...
    @property
    def classes(self) -> tuple[str, ...]: ...


def is_no_finding(name: str) -> bool:
    """Whether a name stands for the absence of every finding.

    >>> is_no_finding("No_Finding"), is_no_finding("Nodule")
    (True, False)
    """
    return bool(_NO_FINDING.fullmatch(name_key(name).replace("-", " ")))


def flag_of(value: str) -> int | None:
    """1 for a way to write "present", 0 for "absent", and otherwise None."""
    return _FLAGS.get(match_label(_FLAGS, value) or "")


def names_in(cell: str, sep: str | None) -> list[str]:
    """The findings that a cell lists, perhaps as Python prints a list.

    >>> names_in("Mass | Edema|", "|"), names_in("['mass', 'edema']", ",")
    (['Mass', 'Edema'], ['mass', 'edema'])
    """
    is_list = sep is not None and cell.startswith("[") and cell.endswith("]")
    parts = (cell[1:-1] if is_list else cell).split(sep) if sep else [cell]
    names = [part.strip().strip("'\"").strip() if is_list else part.strip() for part in parts]
    return [name for name in names if name]


def target_columns(cells: pd.DataFrame, target: str | Sequence[str]) -> list[str]:
    names = target if isinstance(target, list | tuple) else [str(target)]
    return list(dict.fromkeys(find_column(cells, name, key="data.target") for name in names))


def read_findings(cells: pd.DataFrame, columns: list[str], keys: FindingKeys) -> tuple[pd.DataFrame, list[str]]:
    """A column of 1, 0 and `UNKNOWN` for each finding, under the index of `cells`, and notes."""
    notes = []
    if isinstance(keys.target, tuple) and (len(columns) > 1 or keys.label_sep is None):
        if keys.label_sep is not None:
            raise InputError("data.label_sep is for one column that lists findings, and data.target names several.")
        wanted = _kept(columns, keys.classes)
        if not keys.classes and (summaries := [name for name in wanted if is_no_finding(name)]):
            wanted = [name for name in wanted if name not in summaries]
            notes.append(f"Column {summaries[0]!r} is the absence of findings, so it is not predicted as one.")
        findings = from_flags(cells[wanted], keys.recode)
    else:
        written = as_text(cells[columns[0]])
        _check_names(written, keys)
        findings = from_names(written, keys.label_sep, keys.recode)
        findings = findings[_kept(list(findings.columns), keys.classes)]
    if findings.columns.empty:
        raise InputError(f"data.target: there is no finding in {a_few([repr(name) for name in columns])}.")
    return findings, notes


def judged(findings: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows in which any finding is known, and a note on the others."""
    known = (findings != UNKNOWN).any(axis=1)
    if not known.any():
        raise InputError("No row is left: every finding is unknown in every row.")
    note = f"Left out {counted(int((~known).sum()), 'row')} in which every finding is unknown."
    return findings[known], [] if known.all() else [note]


def from_flags(cells: pd.DataFrame, recode: Recode | None, *, gaps_unknown: bool = False) -> pd.DataFrame:
    """From a column for each finding. A gap may mean absent or not judged, so by default `recode` must say which."""
    recode = recode or {}
    for key, value in recode.items():
        if value is not None and flag_of(value) is None:
            raise InputError(f"data.recode: {key!r} is given {value!r}, but a finding is 1, 0 or null for unknown.")

    def flag(value: str) -> int | None:
        if (key := match_label(recode, value)) is not None:
            return UNKNOWN if (recoded := recode[key]) is None else flag_of(recoded)
        return UNKNOWN if gaps_unknown and not value else flag_of(value)

    findings = {}
    for name in cells.columns:
        text = as_text(cells[name])
        written = _with_gaps(text, recode)
        findings[name] = written.map({value: flag(value) for value in written.unique()})
        if (text == "").any():  # Beside empty cells, NA is not just a way to write one.
            findings[name] = findings[name].mask(written != text, UNKNOWN)
        if (unclear := findings[name].isna()).any():
            example = ", ".join(f'"{value}": {"null" if value else 0}' for value in written[unclear].unique()[:3])
            raise InputError(
                f"{place(written, unclear)}, but a finding is 1 or 0. Say what it means in data.recode, with null "
                f"for unknown, such as {{{example}}}."
            )
    return pd.DataFrame(findings, index=cells.index).astype(np.int64)


def from_names(
    written: pd.Series, sep: str | None, recode: Recode | None, *, gaps_unknown: bool = False
) -> pd.DataFrame:
    """From a column that lists them. A name that is recoded to null leaves the row's other findings unknown."""
    recode = recode or {}
    written = _with_gaps(written, recode)
    if "" not in recode and not gaps_unknown and (gaps := written == "").any():
        raise InputError(
            f"{place(written, gaps)}. Say what that means in data.recode: "
            '{"": none} for no finding, or {"": null} for unknown.'
        )
    codes, cells = pd.factorize(written)
    listed = [names_in(cell, sep) if cell else [""] for cell in cells]
    meanings = {name: _meaning(name, recode) for name in dict.fromkeys(name for names in listed for name in names)}
    mentions = pd.Series([meanings[name] for names in listed for name in names if meanings[name]], dtype=str)
    spellings = _usual_spellings(mentions)
    findings = ordered_classes(sorted(set(spellings.values())))
    if len(findings) > MAX_CLASSES:
        raise InputError(
            f"Column {written.name!r} names {len(findings)} different findings, such as {a_few(findings)}, and the "
            f"limit is {MAX_CLASSES}. Check data.target and data.label_sep."
        )
    flags = np.zeros((len(cells), len(findings)), np.int64)
    for row, names in enumerate(listed):
        meant = [meanings[name] for name in names]
        flags[row] = UNKNOWN if None in meant else 0
        flags[row, [findings.index(spellings[name]) for name in meant if name]] = 1
    return pd.DataFrame(flags[codes], index=written.index, columns=list(findings))


def _meaning(name: str, recode: Recode) -> str | None:
    """The finding's name, "" for the absence of all, or None for unknown."""
    if (key := match_label(recode, name)) is None:
        return None if not name else "" if is_no_finding(name) else name
    recoded = recode[key]
    if recoded is not None and (is_no_finding(recoded) or flag_of(recoded) == 0):
        return ""
    return recoded


def _usual_spellings(names: pd.Series) -> dict[str, str]:
    """Pleural_Thickening and Pleural Thickening are one finding too."""
    usual: dict[str, str] = {}
    unified = unify_spellings(names) if len(names) else names
    for name in unified.value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
        usual.setdefault(name_key(name), name)
    return {name: usual[name_key(alike)] for name, alike in zip(names, unified, strict=True)}


def _with_gaps(written: pd.Series, recode: Recode) -> pd.Series:
    """A marker such as NA is an empty cell, unless `recode` gives it a meaning of its own."""
    meant = [value for value in written.unique() if value and value_key(value) in map(value_key, recode)]
    return written.where(written.isin(meant), blank_missing(written, numbers=False))


def _check_names(written: pd.Series, keys: FindingKeys) -> None:
    names = pd.Series([name for cell in written.unique() for name in names_in(cell, keys.label_sep)], dtype=str)
    check_recoding(names, keys.recode, ())
    for mark in "|;":
        if keys.label_sep != mark and names.str.contains(mark, regex=False).any():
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
