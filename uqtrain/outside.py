"""Data from another source, read as a sweep read its own, to validate its models on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from uqtrain.data.cells import naming
from uqtrain.data.identifiers import case_ids
from uqtrain.data.npz import read_cases
from uqtrain.data.numerals import blank_missing
from uqtrain.data.outside_findings import Labelled, findings_of_npz, findings_of_table
from uqtrain.data.recoding import match_label, recode_labels, written_labels
from uqtrain.data.repeated_rows import require_agreement
from uqtrain.data.spelling import as_text, match_name, place, unify_spellings
from uqtrain.data.table import encode_cells, in_own_notation, new_cells
from uqtrain.data.target_guess import PLAIN_TARGETS
from uqtrain.errors import InputError, a_few, counted, one_per_line

if TYPE_CHECKING:
    from uqtrain.images import Mapper
    from uqtrain.images.extraction import Progress

__all__ = ["OutsideData", "read_outside"]

_Read = TypeVar("_Read")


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
        paths: The images' files, if it is images.
    """

    ids: np.ndarray
    features: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray | None
    notes: tuple[str, ...]
    paths: Sequence[Path] = ()


def read_outside(
    source: str | Path | pd.DataFrame,
    classes: Sequence[str],
    encoding: dict[str, Any],
    width: int,
    options: Mapping[str, Any],
    *,
    labelled: bool = True,
    multilabel: bool = False,
    cache: Path | None = None,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> OutsideData:
    """Read a table, an .npz, or images as class folders, a plain folder or a labels file.

    Args:
        classes, encoding, width: The sweep's classes, its `Dataset.encoding` and its number of raw features.
        options: The sweep's `data` keys, as far as they are set.
        labelled: False ignores any labels.
        multilabel: Whether `classes` are findings.
        cache, mapper, progress: As in `load_images`.
    """
    reader = _Reader(tuple(classes), encoding, options, labelled, multilabel)
    if isinstance(source, pd.DataFrame):
        if encoding["kind"] != "table":
            raise InputError("The sweep was not over a table, so it cannot be validated on a DataFrame.")
        return reader.table(source)
    path = Path(source)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.suffix.lower() == ".npz":
        return reader.npz(path, width)
    if encoding["kind"] == "table":
        return reader.table(path)
    if encoding["kind"] == "images":
        return reader.images(path, weights=options.get("weights"), cache=cache, mapper=mapper, progress=progress)
    raise InputError(f"The sweep was over {width} unnamed features, so it takes an .npz with X.")


@dataclass(frozen=True)
class _Reader:
    classes: tuple[str, ...]
    encoding: dict[str, Any]
    options: Mapping[str, Any]
    labelled: bool
    multilabel: bool

    def table(self, source: Path | pd.DataFrame) -> OutsideData:
        with naming(source) if isinstance(source, Path) else nullcontext():
            cells = self._in_any_form(lambda form: new_cells(source, self.encoding, **form))
            rows, labels, notes = self._labels(cells, self._target(cells))
            ids, on_ids = case_ids(cells, self.encoding)
            cells = cells.iloc[rows]
            encoding = in_own_notation(cells, self.encoding)
            features, on_values = encode_cells(cells, encoding, from_pandas=isinstance(source, pd.DataFrame))
        patients, on_patients = self._patients(cells, self.options.get("group"))
        notes += [*on_ids, *on_values, *on_patients]
        return OutsideData(ids[rows].astype(str), features, labels, _numbered(patients), tuple(notes))

    def npz(self, path: Path, width: int) -> OutsideData:
        has_classes = self.labelled and not self.multilabel
        arrays = read_cases(path, width, optional=("ids", "groups", *(["y"] if has_classes else [])))
        features = arrays.pop("X")
        cells = pd.DataFrame(arrays, index=pd.RangeIndex(1, len(features) + 1, name="row"))
        with naming(path):
            if self.labelled and self.multilabel:
                rows, labels, notes = findings_of_npz(path, len(features), self.classes)
            else:
                rows, labels, notes = self._labels(cells, "y")
        patients, _ = self._patients(cells.iloc[rows], "groups")
        ids = arrays["ids"][rows] if "ids" in arrays else rows
        return OutsideData(ids.astype(str), features[rows], labels, _numbered(patients), tuple(notes))

    def images(self, path: Path, **extracting: Any) -> OutsideData:
        from uqtrain.images.leaks import join_groups
        from uqtrain.images.new_images import extract_as_trained

        table, ids, paths, notes = self._list_images(path)
        with naming(path):
            target = "label" if path.is_dir() else self._target(table)
            rows, labels, on_labels = self._labels(table, target, pd.Series(paths, table.index, dtype=object))
        extraction = extract_as_trained([paths[row] for row in rows], self.encoding, **extracting)
        if extraction.unreadable:
            count = f"{len(extraction.unreadable)} of the {len(rows)} images cannot be read"
            reasons = one_per_line(f"{ids[rows[row]]}: {why}" for row, why in extraction.unreadable.items())
            if not extraction.rows:
                raise InputError(f"{count}:{reasons}")
            notes.append(f"{count} and are left out:{reasons}")
        rows = rows[extraction.rows]
        patients, on_patients = self._patients(table.iloc[rows], self.options.get("group"))
        return OutsideData(
            np.array(ids)[rows],
            extraction.features[:, 0],
            None if labels is None else labels[extraction.rows],
            None if patients is None else join_groups(extraction.pixels, patients),
            (*on_labels, *notes, *on_patients),
            [paths[row] for row in rows],
        )

    def _list_images(self, path: Path) -> tuple[pd.DataFrame, list[str], list[Path], list[str]]:
        from uqtrain.images.folders import label_by_folder
        from uqtrain.images.listing import list_new_images
        from uqtrain.images.source import ImageSource

        keys, group = {**self.encoding, **self.options}, self.options.get("group")
        table, ids, paths = self._in_any_form(
            lambda form: list_new_images(ImageSource(path, group=group, **form), keys)
        )
        if not path.is_dir() or not self.labelled or self.multilabel:
            return table, ids, paths, []
        by_folder, notes = label_by_folder(ids)
        names = by_folder["label"].unique()
        known = [*self.classes, *(self.options.get("recode") or ())]
        if len(names) < 2 and not any(match_label(known, name) for name in names):  # Such as a folder "images".
            return table, ids, paths, []
        ids = by_folder["path"].tolist()
        return by_folder.set_axis(pd.Index(ids, name="image")), ids, [path / name for name in ids], notes

    def _in_any_form(self, read: Callable[[dict[str, Any]], _Read]) -> _Read:
        """Another source's file need not have the separator, character encoding or sheet that the sweep's had."""
        errors: dict[tuple[str, ...], InputError] = {}
        for keys in [("sheet",), (), ("encoding",), ("sep",), ("sep", "encoding")]:
            if all(map(self.options.get, keys)):
                try:
                    return read({key: self.options[key] for key in keys})
                except InputError as error:
                    errors[keys] = error
        raise errors[()]

    def _target(self, cells: pd.DataFrame) -> str | Sequence[str]:
        if name := self.options.get("target") or self.encoding.get("target"):
            return name
        features = [entry["name"] for entry in self.encoding.get("columns", ())]
        present = (name for name in PLAIN_TARGETS if match_name(cells.columns, name) and not match_name(features, name))
        return next(present, "label")

    def _labels(self, cells: pd.DataFrame, target: str | Sequence[str], files: pd.Series | None = None) -> Labelled:
        """`files` are the rows' images, which count once however many rows list them."""
        if self.labelled and self.multilabel:
            found = findings_of_table(cells, target, self.classes, self.options, files)
        else:
            found = self._classes(cells, str(target)) if self.labelled else (np.arange(len(cells)), None, [])
        rows, labels, notes = found
        if files is None or not (self.multilabel or self.options.get("path")):
            return found
        files = files.iloc[rows]
        if labels is not None and not self.multilabel:
            names = pd.Series(np.array(self.classes)[labels], files.index, name=target)
            require_agreement(names, files, "Correct or remove one of the rows.")
        first = ~files.duplicated().to_numpy()
        return rows[first], None if labels is None else labels[first], notes

    def _classes(self, cells: pd.DataFrame, target: str) -> Labelled:
        every_row = np.arange(len(cells))
        if (column := match_name(cells.columns, target)) is None:
            return every_row, None, [f"The data has no labels: nothing in it is named {target!r}."]
        written, recode = written_labels(cells[column], self.options.get("label_end")), self.options.get("recode")
        # A marker such as NA is a gap, unless the sweep gave it a meaning.
        meant = [value for value in written.unique() if match_label([*self.classes, *(recode or ())], value)]
        written = written.where(written.isin(meant), blank_missing(written, numbers=False))
        if (written == "").all():
            return every_row, None, [f"The data has no labels: column {column!r} is empty."]

        labels, notes = recode_labels(written, recode, self.options.get("classes", ()))
        if gaps := int((labels == "").sum()):
            labels = labels[labels != ""]
            notes.append(f"Left out {counted(gaps, 'row')} without a label.")
        if labels.empty:
            raise InputError(" ".join(["No row is left.", *notes]))
        names = labels.map({label: match_label(self.classes, label) for label in labels.unique()})
        if (unknown := names.isna()).any():
            raise InputError(
                f"{place(labels, unknown)}, which is not a class of the sweep ({a_few(self.classes, 12)}). "
                f"{counted(int(unknown.sum()), 'row')} in all have such labels: {a_few(sorted(set(labels[unknown])))}. "
                "Rename or remove them, or go on without labels (--no-labels)."
            )
        if absent := [name for name in self.classes if name not in set(names)]:
            notes.append(f"No row has the class {a_few([repr(name) for name in absent], 12)}.")
        return cells.index.get_indexer(labels.index), pd.Index(self.classes).get_indexer(names).astype(np.int64), notes

    def _patients(self, cells: pd.DataFrame, group: str | None) -> tuple[np.ndarray | None, list[str]]:
        """Each row's patient, with "" where that is not known."""
        if group is None:
            return None, []
        if (column := match_name(cells.columns, group)) is None:
            return None, [f"There is no column {group!r}, so each row counts as a patient of its own."]
        patients = unify_spellings(blank_missing(as_text(cells[column]), numbers=False)).to_numpy(str)
        gaps = int((patients == "").sum())
        return patients, [f"{counted(gaps, 'row')} without {group!r} count as a patient each."] if gaps else []


def _numbered(patients: np.ndarray | None) -> np.ndarray | None:
    if patients is None:
        return None
    alone = -1 - np.arange(len(patients))
    return pd.factorize(np.where(patients == "", alone, pd.factorize(patients)[0]))[0]
