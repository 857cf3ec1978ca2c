"""Which images a source holds, with their labels and patients. Nothing is decoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.cells import naming
from uqtrain.data.dataset import Dataset
from uqtrain.data.findings import target_columns
from uqtrain.data.labels import Labels, read_labels, require_agreement
from uqtrain.data.spelling import find_column, unify_spellings
from uqtrain.errors import InputError, counted
from uqtrain.images.backbones import check_backbone
from uqtrain.images.folders import find_images, is_image, label_by_folder
from uqtrain.images.labels_file import LabelsFile, read_labels_file, read_like
from uqtrain.images.source import ImageSource


class NoLabelsError(InputError):
    """There are images, but nothing that gives their classes."""


@dataclass(frozen=True)
class Listing:
    """One entry per image.

    Attributes:
        ids: The path as listed in the labels file, or relative to the folder.
        labels: The name of each image's class, or `[images, findings]` as in a `Dataset`.
        groups: Each image's patient ("" where the cell is empty), or None without `data.group`.
        columns: The labels file's columns as text; for folders `path`, `label` and perhaps `folder`.
            The target is as it was before `recode`.
        notes: What the user should be told about how the images were found.
        findings: Their names, if the labels are findings.
        rows: All the rows that list these images, as written. An image may have several.
        row_paths, path_column: The file of each of those rows, and the column that names it.
        lines: For each image, the index of its first row.
    """

    paths: tuple[Path, ...]
    ids: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    columns: pd.DataFrame
    notes: tuple[str, ...]
    findings: tuple[str, ...] | None
    rows: pd.DataFrame
    row_paths: tuple[Path, ...]
    path_column: str
    lines: pd.Index

    def __len__(self) -> int:
        return len(self.paths)

    def check_labels(self) -> None:
        """Refuse labels that no data set may have, before the wait for features."""
        Dataset.from_arrays(np.zeros((len(self), 1)), self.labels, findings=self.findings)

    def label_texts(self) -> np.ndarray:
        """Each image's class, or its findings, in words."""
        if self.findings is None:
            return self.labels
        return np.array([", ".join(compress(self.findings, row == 1)) or "no finding" for row in self.labels])


def list_images(source: ImageSource) -> Listing:
    check_backbone(source.backbone, source.weights)
    file, notes = _read(source)
    table, files = file.table, pd.Series(file.paths, file.table.index, dtype=object)
    targets = target_columns(table, source.target or "label")
    with naming(source.path):
        labels, on_labels = read_labels(table[targets], source, files)
        labels = _count_once(labels, files[labels.index], source, on_labels)
    findings = tuple(labels.columns) if isinstance(labels, pd.DataFrame) else None
    if findings is None:
        table = table.assign(**{targets[0]: unify_spellings(table[targets[0]])})
    if absent := files[labels.index].isna().sum():
        labels = labels[files[labels.index].notna()]
        notes.append(f"Left out {counted(int(absent), 'row')} whose image does not exist:{file.absent}")
    if labels.empty:
        raise InputError(" ".join(["No image is left.", *notes, *on_labels]))

    is_merged = source.counts_images_once
    rows = table[files.isin(set(files[labels.index]))] if is_merged else table.loc[labels.index]
    groups, on_groups = _patients(rows, targets, files[rows.index] if is_merged else None, source)
    return Listing(
        paths=tuple(files[labels.index]),
        ids=table.loc[labels.index, file.column].to_numpy(str),
        labels=labels.to_numpy(np.int64 if findings else str),
        groups=None if groups is None else groups[labels.index].to_numpy(str),
        columns=table.loc[labels.index].reset_index(drop=True),
        notes=(*notes, *on_labels, *on_groups),
        findings=findings,
        rows=rows,
        row_paths=tuple(files[rows.index]),
        path_column=file.column,
        lines=labels.index,
    )


def list_unlabelled(source: ImageSource) -> tuple[list[str], list[Path]]:
    """The ids and files of a source's images, whatever their labels. Those that do not exist are passed over."""
    if source.path.is_file() and not is_image(source.path):
        table, column, paths = read_labels_file(source, allow_absent=True)
        found = {name: path for name, path in zip(table[column], paths, strict=True) if path}
        return list(found), list(found.values())
    return list_new_images(source, {})[1:]


def list_new_images(source: ImageSource, keys: Mapping[str, Any]) -> tuple[pd.DataFrame, list[str], list[Path]]:
    """One image, all those below a folder, or those in a table: that table's columns, the ids and the paths.

    A table is read by a sweep's `keys`, as in `read_like`, and some of its files may not exist.
    """
    path = source.path
    if path.is_dir():
        ids, _ = find_images(path)
        return pd.DataFrame(index=range(len(ids))), ids, [path / name for name in ids]
    if not path.is_file():
        raise InputError(f"There is no image, folder or table {path}.")
    if is_image(path):
        return pd.DataFrame(index=range(1)), [path.name], [path]
    table, column, paths = read_like(source, keys)
    ids = table[column].tolist()
    return table, ids, [found or path.parent / name for name, found in zip(ids, paths, strict=True)]


def _read(source: ImageSource) -> tuple[LabelsFile, list[str]]:
    if source.path.is_dir():
        table, notes = _read_class_folders(source)
        return LabelsFile(table, "path", [source.path / name for name in table["path"]]), notes
    if not source.path.is_file():
        raise InputError(f"data.images: there is no folder or file {source.path}.")
    if is_image(source.path):
        raise NoLabelsError(f"data.images: {source.path} is one image. Name class folders or a labels file.")
    return read_labels_file(source, allow_absent=source.skip_unreadable), []


def _count_once(labels: Labels, files: pd.Series, source: ImageSource, notes: list[str]) -> Labels:
    """Only classes are ever repeated here, since the findings of an image's rows have been merged."""
    if not (again := files.duplicated() & files.notna()).any():
        return labels
    count = f"{counted(int(again.sum()), 'row')} list an image again"
    if not source.counts_images_once:
        notes.append(f"{count}, and each counts. Set data.path to count each image once.")
        return labels
    require_agreement(labels, files, "If an image may have several findings, set task to multilabel.")
    notes.append(f"{count}. Each image counts once.")
    return labels[~again]


def _patients(
    rows: pd.DataFrame, targets: list[str], files: pd.Series | None, source: ImageSource
) -> tuple[pd.Series | None, list[str]]:
    """With `files`, the rows of one image must name one patient."""
    if source.group is None:
        return None, [
            "No data.group is set, so images of one patient may fall on both sides of a split "
            "and make the results look better than they are."
        ]
    group = find_column(rows, source.group, key="data.group")
    if group in targets:
        raise InputError(f"data.group names {group!r}, the classes. It should name the patients.")
    patients = unify_spellings(rows[group])
    if files is not None:
        with naming(source.path):
            require_agreement(patients, files, "An image has one patient: correct the rows or data.group.")
    unknown = (patients == "").sum()
    return patients, [f"{unknown} image(s) have no {group!r}. Each counts as a patient of its own."] if unknown else []


def _read_class_folders(source: ImageSource) -> tuple[pd.DataFrame, list[str]]:
    if source.counts_images_once or source.folder:
        raise InputError(
            "data.images is a folder, whose subfolders give each image one class. Several findings, data.path and "
            "data.folder need a labels file: point data.images at that."
        )
    if source.group is not None:
        raise InputError(
            f"data.group names the column {source.group!r}, but data.images is a folder. "
            "Point data.images at a CSV with the columns path, label and that one."
        )
    images, passed_over = find_images(source.path)
    table, notes = label_by_folder(images)
    if table["label"].nunique() < 2:
        raise NoLabelsError(
            f"data.images: {source.path} has {len(images)} image(s), but fewer than two class folders. "
            "Put each class in a folder of its own, or name a CSV with the columns path and label."
        )
    return table, passed_over + notes
