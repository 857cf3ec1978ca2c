"""Several findings a row, from one column that lists their names or from a column for each."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from uqtrain.data.dataset import MAX_CLASSES, UNKNOWN, Dataset, ordered_classes
from uqtrain.data.recoding import Recode, match_label, with_gaps
from uqtrain.data.spelling import as_text, find_column, name_key, place, unify_spellings
from uqtrain.errors import InputError, a_few, counted

MIN_PATIENTS = 30  # A usual split then has four or five of them to validate on, and as many to test on.
_NO_FINDING = re.compile(r"no ?(findings?|abnormalit(y|ies)|disease|pathology)|none|normal|healthy|negative")
_TWINS = (",\uff0c\u3001\ufe50\u060c", ";\uff1b\ufe54\u061b", "|\uff5c", "+\uff0b", "/\uff0f")
_FLAGS = dict.fromkeys(["1", "yes", "y", "true", "t", "present", "positive"], 1)
_FLAGS |= dict.fromkeys(["0", "no", "n", "false", "f", "absent", "negative"], 0)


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


def with_plain_marks(cells: pd.Series, marks: str) -> pd.Series:
    """Return lists of findings with these separators in place of their twins, which East Asian keyboards type."""
    for mark in marks:
        twins = next((each for each in _TWINS if mark in each), "")
        cells = cells.str.replace(f"[{twins}]", mark, regex=True) if twins else cells
    return cells


def target_columns(cells: pd.DataFrame, target: str | Sequence[str]) -> list[str]:
    names = target if isinstance(target, list | tuple) else [str(target)]
    return list(dict.fromkeys(find_column(cells, name, key="data.target") for name in names))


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
        written = with_gaps(text, recode)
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


def from_one_hot(cells: pd.DataFrame) -> pd.Series:
    """Return each row's class from a column for each class, or "" if none is marked."""
    flags = from_flags(cells, None, gaps_unknown=True) == 1
    if (several := flags.sum(axis=1) > 1).any():
        raise InputError(
            f"{str(cells.index.name).capitalize()} {several.idxmax()} marks "
            f"{' and '.join(flags.columns[flags.loc[several.idxmax()]])}, but data.one_hot gives a row one class. "
            "Correct it, or set task to multilabel in place of that key."
        )
    return flags.idxmax(axis=1).where(flags.any(axis=1), "").astype(str).rename(a_few(list(cells.columns)))


def from_names(
    written: pd.Series, sep: str | None, recode: Recode | None, *, gaps_unknown: bool = False
) -> pd.DataFrame:
    """From a column that lists them. A name that is recoded to null leaves the row's other findings unknown."""
    recode = recode or {}
    written = with_gaps(written, recode)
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


def without_rare_findings(dataset: Dataset) -> Dataset:
    """Leave out, with a note, the findings that too few patients have or lack. Their rows stay."""
    rare = {}
    for name, labels in zip(dataset.classes, dataset.labels.T, strict=True):
        have, lack = (len(np.unique(dataset.groups[labels == value])) for value in (1, 0))
        if min(have, lack) < MIN_PATIENTS:
            rare[name] = f"{name} ({counted(min(have, lack), 'patient')} {'with' if have <= lack else 'without'} it)"
    kept = [position for position, name in enumerate(dataset.classes) if name not in rare]
    note = f"Too rare to judge, and left out: {', '.join(rare.values())}. A finding needs {MIN_PATIENTS} of each."
    if len(kept) < 2:
        raise InputError(
            f"{note if rare else ''} That leaves {counted(len(kept), 'finding')}, and task: multilabel needs two. "
            "For one, make it the target of an ordinary sweep.".lstrip()
        )
    if not rare:
        return dataset
    classes = tuple(dataset.classes[position] for position in kept)
    return replace(
        dataset, labels=np.ascontiguousarray(dataset.labels[:, kept]), classes=classes, notes=(*dataset.notes, note)
    )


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
