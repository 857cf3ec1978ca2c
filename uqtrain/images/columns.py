"""Columns of a labels file, such as age and view, as features beside those of each image."""

from dataclasses import replace

import numpy as np
import pandas as pd

from uqtrain.data.cells import naming
from uqtrain.data.columns import is_free_text, is_named_like_id, is_named_like_patient, name_words
from uqtrain.data.dataset import Dataset
from uqtrain.data.duplicates import join_groups
from uqtrain.data.findings import is_no_finding, target_columns
from uqtrain.data.labels import require_agreement
from uqtrain.data.numerals import is_number
from uqtrain.data.spelling import find_column, match_name
from uqtrain.data.table import table_from_cells
from uqtrain.errors import InputError
from uqtrain.images.listing import Listing
from uqtrain.images.source import ImageSource

KIND = "images_with_columns"
_OF_THE_FILE = {"width", "height", "spacing", "pixel", "path", "file", "filename", "split", "fold", "unnamed"}


def read_columns(source: ImageSource, listing: Listing) -> Dataset | None:
    """Return `data.columns` as a table with a row for each listed image, or None if there are none."""
    if not source.columns:
        return None
    if source.path.is_dir():
        raise InputError("data.columns names columns of a labels file, but data.images is a folder. Name that file.")
    with naming(source.path):
        cells = source.cells().loc[listing.rows.index]
        names = list(dict.fromkeys(find_column(cells, name, key="data.columns") for name in source.columns))
        roles = _roles(source, listing.rows, listing.path_column)
        if taken := [name for name in names if name in roles]:
            raise InputError(f"data.columns names {taken[0]!r}, which holds {roles[taken[0]]}. Take it out.")
        if source.counts_images_once:
            files = pd.Series(listing.row_paths, listing.rows.index, dtype=object)
            for name in names:
                require_agreement(listing.rows[name], files, "Correct one, or take the column out of data.columns.")
        return table_from_cells(
            cells.loc[listing.lines, names],
            listing.labels,
            findings=listing.findings,
            groups=join_groups(listing.ids.tolist(), listing.groups),
            drop=source.drop,
            categorical=source.categorical,
            missing=list(source.missing),
            decimal=source.decimal,
        )


def with_columns(images: Dataset, table: Dataset | None, rows: list[int] | slice = slice(None)) -> Dataset:
    """Return the images with these rows of the table before their own features. An image's views share its columns."""
    if table is None:
        return images
    columns, views = table.features[rows], images.views
    if views is not None:
        views = np.concatenate([columns[:, None].repeat(views.shape[1], axis=1), views], axis=2)
    return replace(
        images,
        features=np.hstack([columns, images.features]),
        views=views,
        encoding=table.encoding | images.encoding | {"kind": KIND, "column_features": columns.shape[1]},
        notes=(*images.notes, *table.notes),
    )


def usable_columns(source: ImageSource, cells: pd.DataFrame) -> list[str]:
    """Return the columns of a labels file that seem to describe the case, and not its file, patient or labels."""
    if source.path.is_dir():
        return []
    roles = _roles(source, cells, source.path_column or "path")

    def describes_the_case(name: str) -> bool:
        if name in roles or is_named_like_id(name) or is_named_like_patient(name):
            return False
        values = cells[name][cells[name] != ""]
        is_readable = is_number(values).all() or not is_free_text(values)
        return is_readable and values.nunique() > 1 and _OF_THE_FILE.isdisjoint(name_words(name))

    # NIH's header has commas within brackets, as in "OriginalImage[Width,Height]", which cut a name in two.
    return [name for name in cells.columns if name.count("[") == name.count("]") and describes_the_case(name)]


def _roles(source: ImageSource, cells: pd.DataFrame, path_column: str) -> dict[str, str]:
    """Return what each column holds that can be no feature, in words."""
    targets = target_columns(cells, source.target or "label")
    targets += [name for name in cells.columns if source.has_findings and is_no_finding(name)]
    roles = {path_column: "the images' files"} | dict.fromkeys(targets, "the labels")
    if source.group and (group := match_name(cells.columns, source.group)):
        roles[group] = "the patients"
    return roles
