"""Which images a source holds, with their labels and patients. Nothing is decoded."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from uqtrain.data.cells import find_column, unify_spellings
from uqtrain.data.recoding import check_recoding, recode_labels
from uqtrain.errors import InputError
from uqtrain.images.backbones import check_backbone
from uqtrain.images.folders import find_images, is_image, label_by_folder
from uqtrain.images.labels_file import check_filled, read_labels_file
from uqtrain.images.source import ImageSource

__all__ = ["Listing", "NoLabelsError", "list_images", "list_new_images", "list_unlabelled"]


class NoLabelsError(InputError):
    """There are images, but nothing that gives their classes."""


@dataclass(frozen=True)
class Listing:
    """One entry per image.

    Attributes:
        ids: The path as listed in the labels file, or relative to the folder.
        labels: The name of each image's class.
        groups: Each image's patient ("" where the cell is empty), or None without `data.group`.
        columns: The labels file's columns as text; for folders `path`, `label` and perhaps `folder`.
            The target is as it was before `recode`.
        notes: What the user should be told about how the images were found.
    """

    paths: tuple[Path, ...]
    ids: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    columns: pd.DataFrame
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.paths)


def list_images(source: ImageSource) -> Listing:
    check_backbone(source.backbone, source.weights)
    if source.path.is_dir():
        table, notes = _read_class_folders(source)
        ids = table["path"].tolist()
        paths = [source.path / name for name in ids]
    elif not source.path.is_file():
        raise InputError(f"data.images: there is no folder or file {source.path}.")
    elif is_image(source.path):
        raise NoLabelsError(f"data.images: {source.path} is one image. Name class folders or a labels file.")
    else:
        table, ids, paths = read_labels_file(source)
        notes = []

    target = find_column(table, source.target or "label", key="data.target")
    table = table.assign(**{target: unify_spellings(table[target])})
    check_recoding(table[target], source.recode, source.classes)
    labels, left_out = recode_labels(table[target], source.recode, source.classes)
    check_filled(labels, source.path, cure=", or give the value '' a class or null in data.recode")
    rows = table.index.get_indexer(labels.index)
    table = table.iloc[rows].reset_index(drop=True)
    notes += left_out
    groups = None
    if source.group is None:
        notes.append(
            "No data.group is set, so images of one patient may fall on both sides of a split "
            "and make the results look better than they are."
        )
    else:
        group = find_column(table, source.group, key="data.group")
        if group == target:
            raise InputError(f"data.group names {group!r}, the classes. It should name the patients.")
        groups = unify_spellings(table[group]).to_numpy(str)
        if unknown := (groups == "").sum():
            notes.append(f"{unknown} image(s) have no {group!r}. Each counts as a patient of its own.")
    return Listing(
        tuple(paths[row] for row in rows), np.array(ids)[rows], labels.to_numpy(str), groups, table, tuple(notes)
    )


def list_unlabelled(source: ImageSource) -> tuple[list[str], list[Path]]:
    return list_new_images(source)[1:]


def list_new_images(source: ImageSource) -> tuple[pd.DataFrame, list[str], list[Path]]:
    """One image, all those below a folder, or those in a table: that table's columns, the ids and the paths.

    Some of a table's files may not exist.
    """
    path = source.path
    if path.is_dir():
        ids, _ = find_images(path)
        return pd.DataFrame(index=range(len(ids))), ids, [path / name for name in ids]
    if not path.is_file():
        raise InputError(f"There is no image, folder or table {path}.")
    if is_image(path):
        return pd.DataFrame(index=range(1)), [path.name], [path]
    return read_labels_file(source, allow_absent=True)


def _read_class_folders(source: ImageSource) -> tuple[pd.DataFrame, list[str]]:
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
