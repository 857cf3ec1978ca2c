"""What a report tells of single cases, and how it does without that."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from sweeps.evaluation.columns import Columns
from sweeps.report.case_tables import are_numbered
from sweeps.store.state import SweepState
from uqtrain.data.spelling import match_name, name_key
from uqtrain.errors import InputError, counted, option

RARE_FINDINGS = "Too rare to judge, and left out: "  # How the note on them begins.

# The parts of a note that list cases, with what takes their place. Notes are stored as text, by every release.
_EXAMPLES = {
    r":\n.*": ".",
    r" \(the first has the id .*\)(?=\. Copies)": "",
    r"(?<=appear more than once), such as .*(?=\. Copies)": "",
    r"^(Ignored \d+ file\(s\) that are not images|Left out \d+ image\(s\) outside [^:]*): .*": r"\1.",
    r"(?<=count towards the class above them): .*(?=\. Move away)": "",
    r"(?<=also in the sweep's data) \(.*\)(?=, which)": "",
}
_ONE_CELL = re.compile(r"\b(Line|Row) \d+ has ")
_SHORTEST_NUMBER = 5  # An id of fewer digits cannot be told from a count, unless it is quoted.


def disclosed(sweep: SweepState, ids: Collection[str], pictures: Collection[str]) -> str | None:
    """Return what the page tells of single patients. A row's number tells nothing to those who lack the table."""
    if not ids or are_numbered(sweep):
        return None
    if not sweep.manifest.encoder.backbone:
        return f"the ids of {counted(len(ids), 'case')}"
    return f"{counted(len(pictures), 'image')} of patients, and {counted(len(ids), 'file path')}"


def without_cases(sweep: SweepState, notes: Sequence[str]) -> list[str]:
    """Return notes on how data was read without their examples. One that still names a case is left out."""
    for pattern, replacement in _EXAMPLES.items():
        notes = [re.sub(pattern, replacement, note, flags=re.DOTALL) for note in notes]
    named = _cases_named(sweep, "\n".join(notes)) if notes else []
    return [note for note in notes if not any(pattern.search(note) for pattern in [_ONE_CELL, *named])]


def names_a_path(command: str) -> bool:
    """Return whether it tells whose machine the data is on."""
    return any(Path(word).is_absolute() for word in shlex.split(command))


def identifying(sweep: SweepState, names: Sequence[str]) -> list[str]:
    """Return those of these columns whose groups would name a case, its file or its patient."""
    data, encoding, (ids, texts) = sweep.spec.data, sweep.manifest.encoding, sweep.folder.read_rows()
    stated = [data.id, data.group, data.path, encoding.get("path"), *encoding.get("id_columns", ())]
    keys, source = {name_key(name) for name in stated if name}, Columns(sweep)

    def identifies(name: str) -> bool:
        if name_key(name) in keys:
            return True
        if name not in texts or not set(source.groups(name).categories) & set(texts[name]):  # Its numbers are binned.
            return False
        values = pd.factorize(texts[name])[0]
        return values.max() >= len(ids) / 2 or bool((values == pd.factorize(sweep.groups)[0]).all())

    return list(filter(identifies, names))


def require_anonymous(sweep: SweepState, columns: Sequence[str]) -> None:
    if named := identifying(sweep, columns):
        raise InputError(
            f"Column {named[0]!r} names patients or their files, and this report is to leave single cases out. "
            f"Leave out the column, or pass {option('cases=True', '--cases')}."
        )


def _cases_named(sweep: SweepState, text: str) -> list[re.Pattern[str]]:
    """Return a pattern for each id of a row or a patient that may be in the text."""
    ids, columns = sweep.folder.read_rows()
    names = [sweep.spec.data.group, *sweep.manifest.encoding.get("id_columns", ())]
    found = {match_name(columns.columns, str(name)) for name in names if name is not None} - {None}
    values = {str(value) for each in [ids, *(columns[name] for name in found)] for value in each} - {""}
    return [
        re.compile(rf"(?<!\w){re.escape(value)}(?!\w)" if _is_distinctive(value) else re.escape(repr(value)))
        for value in values - set(sweep.classes)
        if value in text
    ]


def _is_distinctive(value: str) -> bool:
    return len(value) >= _SHORTEST_NUMBER or not (value.isdigit() or value.isalpha())
