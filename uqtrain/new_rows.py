"""New cases, in any form that a model takes, as the features that it was trained on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from uqtrain.data.dataset import as_features
from uqtrain.data.npz import read_arrays
from uqtrain.data.preprocessing import Preprocessor
from uqtrain.data.spelling import find_column
from uqtrain.data.table import encode_table
from uqtrain.errors import InputError
from uqtrain.problem import EvaluationSet

__all__ = ["NewRows", "read_new_rows"]

NewRows: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence[Any]

WEIGHTS_VARIABLE = "UQSWEEP_BACKBONE_WEIGHTS"  # For callers that can pass nothing but rows, as MLflow.


def read_new_rows(
    rows: NewRows, encoding: dict[str, Any], preprocessor: Preprocessor, weights: str | Path | None = None
) -> tuple[EvaluationSet, tuple[str, ...]]:
    """The cases, without labels, and notes for the user."""
    width = len(preprocessor.mean)
    rows = Path(rows) if isinstance(rows, str) else rows
    if isinstance(rows, Path) and not rows.exists():
        raise InputError(f"There is no file or folder {rows}.")
    ids: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    if isinstance(rows, Path) and rows.suffix.lower() == ".npz":
        arrays = read_arrays(rows, required=("X",), optional=("ids",))
        ids, features = arrays.get("ids"), arrays["X"]
    elif encoding["kind"] == "images" and _names_files(rows):
        weights = weights or os.environ.get(WEIGHTS_VARIABLE)
        ids, features = _encode_images(rows, encoding, Path(weights) if weights else None)
    elif encoding["kind"] == "table" and isinstance(rows, Path | pd.DataFrame):
        features, notes = encode_table(rows, encoding)
    elif isinstance(rows, Path):
        raise InputError(f"This model was trained on {width} unnamed features, so it takes an .npz with X.")
    else:
        features = np.asarray(rows)
    features = as_features(features)
    if features.shape[1] != width:
        raise InputError(f"The model takes {width} features, and the input has {features.shape[1]}.")
    if ids is not None and ids.shape != (len(features),):
        raise InputError(f"The ids have the shape {ids.shape}, but there are {len(features)} rows of features.")
    ids = np.arange(len(features)) if ids is None else ids
    return EvaluationSet(
        rows.name if isinstance(rows, Path) else "new cases", ids, preprocessor.transform(features)
    ), notes


def _names_files(rows: NewRows) -> bool:
    return isinstance(rows, Path) or np.asarray(rows).dtype.kind not in "fiu"


def _encode_images(rows: NewRows, encoding: dict[str, Any], weights: Path | None) -> tuple[np.ndarray, np.ndarray]:
    from uqtrain.images import encode_image_files, encode_images

    if isinstance(rows, Path):
        return encode_images(rows, encoding, weights=weights)
    listed = rows[find_column(rows, "path", key="The table of images")] if isinstance(rows, pd.DataFrame) else rows
    paths = [Path(path) for path in listed]
    return np.array(list(map(str, paths))), encode_image_files(paths, encoding, weights=weights)
