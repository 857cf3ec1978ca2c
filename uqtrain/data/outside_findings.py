"""The findings of another source's data, lined up with a sweep's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.dataset import UNKNOWN, encode_findings
from uqtrain.data.findings import from_flags, from_names, is_no_finding, judged
from uqtrain.data.npz import finding_names, read_arrays
from uqtrain.data.repeated_rows import merge_findings
from uqtrain.data.spelling import as_text, match_name, name_key
from uqtrain.errors import InputError, a_few

__all__ = ["Labelled", "findings_of_npz", "findings_of_table"]

Labelled = tuple[np.ndarray, np.ndarray | None, list[str]]  # The positions of the rows to use, their labels, and notes.


def findings_of_table(
    cells: pd.DataFrame,
    target: str | Sequence[str],
    findings: Sequence[str],
    options: Mapping[str, Any],
    files: pd.Series | None,
) -> Labelled:
    """From the sweep's column of names if the table has it, or else from columns named as the findings."""
    every_row, recode, notes = np.arange(len(cells)), options.get("recode"), []
    lists_names = isinstance(target, str) or bool(options.get("label_sep"))
    listing = match_name(cells.columns, target if isinstance(target, str) else target[0]) if lists_names else None
    columns = [column for name in findings if (column := match_name(cells.columns, name))]
    if listing is None and not columns:
        wanted = f"{target!r}, or as a finding" if isinstance(target, str) else "as a finding of the sweep"
        return every_row, None, [f"The data has no labels: no column is named {wanted}."]
    if all((as_text(cells[name]) == "").all() for name in ([listing] if listing else columns)):
        return every_row, None, ["The data has no labels: their cells are empty."]
    if listing is None:
        found = from_flags(cells[columns], None if lists_names else recode, gaps_unknown=True)
    else:
        found = from_names(as_text(cells[listing]), options.get("label_sep"), recode, gaps_unknown=True)
        # A file that never names a finding may not have looked for it, so that is said.
        if unnamed := [name for name in findings if name_key(name) not in map(name_key, found.columns)]:
            if len(unnamed) == len(findings) and not found.columns.empty:
                raise InputError(
                    f"Column {listing!r} names {_quoted(list(found.columns))}, and none of the sweep's findings "
                    f"({a_few(findings, 12)}). Rename them."
                )
            is_unknown = (found == UNKNOWN).any(axis=1) | (as_text(cells[listing]) == "") & ("" not in (recode or {}))
            found = found.assign(**dict.fromkeys(unnamed, np.where(is_unknown, UNKNOWN, 0)))
            notes.append(f"No row has the finding {_quoted(unnamed)}, which counts as absent in all of them.")
    if files is not None:
        found, merged = merge_findings(found, files)
        notes += merged
    labels, on_findings = _lined_up(found, findings)
    return cells.index.get_indexer(labels.index), labels.to_numpy(np.int64), notes + on_findings


def findings_of_npz(path: Path, rows: int, findings: Sequence[str]) -> Labelled:
    """Columns of `y` that `findings` does not name are the sweep's, by its names for them or else in its order."""
    arrays = read_arrays(path, required=(), optional=("y", "findings"))
    if "y" not in arrays:
        return np.arange(rows), None, ["The data has no labels: nothing in it is named 'y'."]
    flags, names = encode_findings(arrays["y"], finding_names(arrays), rows)
    if "findings" not in arrays and not set(findings) <= set(names):
        if len(names) != len(findings):
            raise InputError(
                f"y has {len(names)} columns, and the sweep has {len(findings)} findings ({a_few(findings, 12)}). "
                "Name the columns in an array 'findings'."
            )
        names = tuple(findings)
    labels, notes = _lined_up(pd.DataFrame(flags, columns=list(names)), findings)
    return labels.index.to_numpy(), labels.to_numpy(np.int64), notes


def _lined_up(found: pd.DataFrame, findings: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    own = {name: match_name(found.columns, name) for name in findings}
    notes = []
    if absent := [name for name, column in own.items() if column is None]:
        notes.append(f"There is no column for {_quoted(absent)}, which is unknown in every row.")
    if others := [name for name in found.columns if name not in own.values() and not is_no_finding(name)]:
        notes.append(f"Ignored findings that the sweep lacks: {_quoted(others)}.")
    columns = {name: UNKNOWN if column is None else found[column] for name, column in own.items()}
    labels, left_out = judged(pd.DataFrame(columns, index=found.index))
    return labels, notes + left_out


def _quoted(names: Sequence[str]) -> str:
    return a_few([repr(name) for name in names], 12)
