"""New cases, in any form that a model takes, as the raw features that it was trained on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from uqtrain.data.cells import naming
from uqtrain.data.identifiers import case_ids, identifying_columns
from uqtrain.data.npz import features_of_width, read_arrays, read_cases
from uqtrain.data.spelling import as_text, find_column, match_name
from uqtrain.data.table import encode_cells, new_cells
from uqtrain.errors import InputError, a_few

if TYPE_CHECKING:
    from uqtrain.images import Mapper
    from uqtrain.images.extraction import Progress

__all__ = ["NewCases", "NewRows", "read_new_rows"]

NewRows: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence[Any]

WEIGHTS_VARIABLE = "UQSWEEP_BACKBONE_WEIGHTS"  # For callers that can pass nothing but rows, as MLflow.


@dataclass(frozen=True)
class NewCases:
    """Cases to predict, one for each row or image of the input.

    Attributes:
        ids: An image's path, the `ids` of an .npz, a table's `data.id`, or else the row's number from 0.
        features: float32 `[rows, features]`, before preprocessing. NaN marks a missing value.
        unreadable: For each row "", or why its image cannot be read. All its features are then NaN.
        columns: The input's own label and id columns, as text.
        notes: What the user should be told.
        paths: The images' files, if they were given.
    """

    ids: np.ndarray
    features: np.ndarray
    unreadable: np.ndarray
    columns: pd.DataFrame
    notes: tuple[str, ...] = ()
    paths: Sequence[Path] = ()


def read_new_rows(
    rows: NewRows,
    encoding: dict[str, Any],
    width: int,
    *,
    weights: str | Path | None = None,
    cache: Path | None = None,
    mapper: Mapper = map,
    progress: Progress | None = None,
) -> NewCases:
    """Read cases for a model that takes `width` raw features. The keywords are for images, as in `load_images`."""
    rows = Path(rows) if isinstance(rows, str) else rows
    if isinstance(rows, Path) and not rows.exists():
        raise InputError(f"There is no file or folder {rows}.")
    if isinstance(rows, Path) and rows.suffix.lower() == ".npz":
        return _read_npz(rows, width)
    if encoding["kind"] == "images" and _names_files(rows):
        weights = weights or os.environ.get(WEIGHTS_VARIABLE)
        return _read_images(rows, encoding, width, weights=weights, cache=cache, mapper=mapper, progress=progress)
    if encoding["kind"] == "table" and isinstance(rows, Path | pd.DataFrame):
        with naming(rows) if isinstance(rows, Path) else nullcontext():
            cells = new_cells(rows, encoding)
            features, notes = encode_cells(cells, encoding, from_pandas=isinstance(rows, pd.DataFrame))
        ids, on_ids = case_ids(cells, encoding)
        return NewCases(ids, features, np.full(len(ids), ""), identifying_columns(cells, encoding), (*notes, *on_ids))
    if isinstance(rows, Path):
        raise InputError(f"This model was trained on {width} unnamed features, so it takes an .npz with X.")
    features = features_of_width(np.asarray(rows), width)
    count = len(features)
    return NewCases(np.arange(count), features, np.full(count, ""), pd.DataFrame(index=range(count)))


def _read_npz(path: Path, width: int) -> NewCases:
    arrays = read_cases(path, width, optional=("ids",))
    features = arrays["X"]
    columns = pd.DataFrame(index=range(len(features)))
    with suppress(InputError):  # Labels that cannot be read need not stop a prediction.
        if (labels := read_arrays(path, required=("y",), optional=())["y"]).size == len(features):
            columns["label"] = as_text(pd.Series(labels.ravel()))
    return NewCases(arrays.get("ids", np.arange(len(features))), features, np.full(len(features), ""), columns)


def _names_files(rows: NewRows) -> bool:
    return isinstance(rows, Path) or np.asarray(rows).dtype.kind not in "fiu"


def _read_images(rows: NewRows, encoding: dict[str, Any], width: int, **extracting: Any) -> NewCases:
    from uqtrain.images.listing import list_new_images
    from uqtrain.images.new_images import extract_as_trained
    from uqtrain.images.source import ImageSource

    if isinstance(rows, Path):
        table, ids, paths = list_new_images(ImageSource(rows), encoding)
    else:
        table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame({"path": list(rows)})
        column = match_name(table.columns, encoding.get("path", "path"))
        paths = [Path(str(path)) for path in table[column or find_column(table, "path", key="The table of images")]]
        ids = [str(path) for path in paths]
    extraction = extract_as_trained(paths, encoding, **extracting)
    features = np.full((len(paths), width), np.nan, np.float32)
    if extraction.rows:
        features[extraction.rows] = features_of_width(extraction.features[:, 0], width)
    unreadable = np.array([extraction.unreadable.get(row, "") for row in range(len(paths))])
    failures = [f"{ids[row]} ({why})" for row, why in extraction.unreadable.items()]
    notes = (f"{len(failures)} of the {len(paths)} images cannot be read: {a_few(failures)}.",) if failures else ()
    return NewCases(np.array(ids), features, unreadable, identifying_columns(table, encoding), notes, paths)
