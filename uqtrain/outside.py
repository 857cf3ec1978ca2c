"""Data from another source, read as a sweep read its own, to validate its models on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.cells import naming
from uqtrain.data.columns import PLAIN_TARGETS
from uqtrain.data.duplicates import connect
from uqtrain.data.labels import Labels, LabelSource, findings_of_npz, read_labels_like, require_agreement
from uqtrain.data.npz import read_cases
from uqtrain.data.numerals import blank_missing
from uqtrain.data.recoding import match_label
from uqtrain.data.spelling import as_text, match_name, unify_spellings
from uqtrain.encoders import Cases, Encoder, NewRows
from uqtrain.errors import InputError, counted, one_per_line


@dataclass(frozen=True)
class OutsideData:
    """The rows that can be used. The notes name those that cannot.

    Attributes:
        ids: A text for each row: an image's path, the `ids` of an .npz, a table's `data.id`, or the row's
            number in its file from 0.
        features: float32 `[rows, features]`, before preprocessing.
        labels: int64 `[rows]`, positions in the sweep's classes, or `[rows, findings]` as in a `Dataset`. None if
            there are no labels.
        groups: int64 `[rows]`, shared by a patient's rows, or None if patients are not known.
        cases: The same rows as they were given.
    """

    ids: np.ndarray
    features: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray | None
    notes: tuple[str, ...]
    cases: Cases

    @property
    def paths(self) -> Sequence[Path]:
        """The images' files, if it is images."""
        return self.cases.paths


def read_outside(
    source: NewRows,
    classes: Sequence[str],
    encoder: Encoder,
    width: int,
    options: Mapping[str, Any],
    *,
    labelled: bool = True,
    multilabel: bool = False,
    **extracting: Any,
) -> OutsideData:
    """Read whatever the encoder takes, with its labels and patients. Images may lie in class folders.

    Args:
        classes: The sweep's, which are findings if `multilabel`.
        width: The sweep's number of raw features.
        options: The sweep's `data` keys, as far as they are set.
        labelled: False ignores any labels.
        extracting: The keywords of `load_images`.
    """
    cases = encoder.read(source, options)
    if cases.features is not None and cases.file is None:
        raise InputError("The sweep was not over a table, so it cannot be validated on a DataFrame.")
    if labelled and not multilabel:
        cases = _by_class_folder(cases, [*classes, *(options.get("recode") or ())])
    with naming(cases.file):
        found, on_labels = _labels(cases, classes, encoder, options, multilabel) if labelled else (None, [])
        if cases.features is not None and cases.file is not None and not (labelled and multilabel):
            read_cases(cases.file, optional=("groups",))  # It names any fault.
        rows = np.arange(len(cases.ids)) if found is None else cases.cells.index.get_indexer(found.index)
        if cases.paths and (multilabel or options.get("path")):  # An image counts once, however many rows list it.
            files = _files(cases).iloc[rows]
            if isinstance(found, pd.Series):
                require_agreement(found, files, "Correct or remove one of the rows.")
            rows = rows[~files.duplicated().to_numpy()]
    cases = cases.take(rows)
    encoded = encoder.transform(cases, width, weights=options.get("weights"), **extracting)
    notes = [*on_labels, *cases.notes, *encoded.notes]
    if encoded.unreadable:
        count = f"{len(encoded.unreadable)} of the {len(rows)} {encoder.noun}s cannot be read"
        reasons = one_per_line(f"{cases.ids[row]}: {why}" for row, why in encoded.unreadable.items())
        if len(encoded.unreadable) == len(rows):
            raise InputError(f"{count}:{reasons}")
        notes.append(f"{count} and are left out:{reasons}")
    kept = np.delete(np.arange(len(rows)), list(encoded.unreadable))
    cases = cases.take(kept)
    groups, on_patients = _groups(cases, options, encoded.digests)
    labels = None if found is None else found.loc[cases.cells.index].to_numpy()
    if labels is not None:
        labels = (labels if multilabel else pd.Index(classes).get_indexer(pd.Index(labels))).astype(np.int64)
    return OutsideData(cases.ids.astype(str), encoded.features[kept], labels, groups, (*notes, *on_patients), cases)


def _by_class_folder(cases: Cases, known: Sequence[str]) -> Cases:
    """Return the cases with a column `label`, if they are files in folders that name their classes."""
    if not (cases.paths and cases.file and cases.file.is_dir()):
        return cases
    from uqtrain.images.folders import label_by_folder

    cells, notes = label_by_folder(cases.ids.tolist())
    names = cells["label"].unique()
    if len(names) < 2 and not any(match_label(known, name) for name in names):  # Such as a folder "images".
        return cases
    ids = cells["path"].tolist()
    cells, paths = cells.set_axis(pd.Index(ids, name="image")), [cases.file / name for name in ids]
    return replace(cases, ids=np.array(ids), cells=cells, paths=paths, notes=tuple(notes))


def _labels(
    cases: Cases, classes: Sequence[str], encoder: Encoder, options: Mapping[str, Any], multilabel: bool
) -> tuple[Labels | None, list[str]]:
    path, target = cases.file or Path(), options.get("target") or encoder.encoding.get("target")
    if cases.features is not None:
        if multilabel:
            return findings_of_npz(path, cases.cells.index, classes)
        read_cases(path, optional=("y",))  # It names any fault.
        target = "y"
    elif cases.file and cases.file.is_dir():
        target = "label"
    elif not target:
        features = [entry["name"] for entry in encoder.columns]
        present = (name for name in PLAIN_TARGETS if match_name(cases.cells.columns, name))
        target = next((name for name in present if not match_name(features, name)), "label")
    keys = {key: options[key] for key in ("recode", "classes", "label_sep", "label_end") if key in options}
    keys |= {"multilabel": multilabel, "one_hot": not multilabel and not isinstance(target, str)}
    source = LabelSource(path, target if isinstance(target, str) else tuple(target), **keys)
    return read_labels_like(cases.cells, source, classes, _files(cases) if cases.paths else None)


def _files(cases: Cases) -> pd.Series:
    return pd.Series(cases.paths, cases.cells.index, dtype=object)


def _groups(cases: Cases, options: Mapping[str, Any], digests: Sequence[str]) -> tuple[np.ndarray | None, list[str]]:
    """Return a number that a patient's rows and all copies of a case share, or None if patients are not known."""
    is_npz = cases.features is not None
    if (group := "groups" if is_npz else options.get("group")) is None:
        return None, []
    if (column := match_name(cases.cells.columns, group)) is None:
        return None, [] if is_npz else [f"There is no column {group!r}, so each row counts as a patient of its own."]
    patients = unify_spellings(blank_missing(as_text(cases.cells[column]), numbers=False)).to_numpy(str)
    gaps = int((patients == "").sum())
    notes = [f"{counted(gaps, 'row')} without {group!r} count as a patient each."] if gaps else []
    return connect(np.array(digests or range(len(patients))), patients), notes
