"""Features that someone has already computed, in NumPy's .npz format."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from uqtrain.data.dataset import Dataset, features_digest
from uqtrain.errors import InputError
from uqtrain.files import replacing

__all__ = ["read_arrays", "read_npz", "write_npz"]

# What `write_npz` adds, so that a sweep over the features is the sweep over their source.
_SOURCE, _VIEWS = "uqsweep_source", "uqsweep_views"


def read_npz(path: Path) -> Dataset:
    """Arrays `X` and `y`, and optionally `groups` and `ids`."""
    arrays = read_arrays(path, required=("X", "y"), optional=("groups", "ids", _SOURCE, _VIEWS))
    return Dataset.from_arrays(
        arrays["X"], arrays["y"], groups=arrays.get("groups"), ids=arrays.get("ids"), **_source_details(arrays)
    )


def write_npz(dataset: Dataset, path: Path) -> None:
    source = {
        "features": features_digest(dataset.features, dataset.views),
        "encoding": dataset.encoding,
        "columns": dataset.columns.to_dict("list"),
        "notes": dataset.notes,
    }
    arrays: dict[str, Any] = {_SOURCE: np.frombuffer(json.dumps(source).encode(), np.uint8)}
    if dataset.views is not None:
        arrays[_VIEWS] = dataset.views
    labels = np.array(dataset.classes)[dataset.labels]
    with replacing(path) as target, target.open("wb") as file:
        np.savez(file, X=dataset.features, y=labels, ids=dataset.ids, groups=dataset.groups, **arrays)


def _source_details(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Nothing, if the features were edited since, as the backbone would then not give them."""
    if _SOURCE not in arrays:
        return {}
    source, views = json.loads(arrays[_SOURCE].tobytes()), arrays.get(_VIEWS)
    if source["features"] != features_digest(arrays["X"], views):
        return {}
    columns = pd.DataFrame(source["columns"])
    return {"views": views, "encoding": source["encoding"], "columns": columns, "notes": tuple(source["notes"])}


def read_arrays(path: Path, *, required: tuple[str, ...], optional: tuple[str, ...]) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            found = list(archive)
            arrays = {name: archive[name] for name in found if name in required + optional}
    except (OSError, BadZipFile, EOFError) as error:
        raise InputError(f"{path} cannot be read as an .npz archive: {error}") from error
    except ValueError as error:
        raise InputError(
            f"{path} holds an array of Python objects, which is unsafe to load ({error}). "
            "Save text as `array.astype(str)`."
        ) from error
    for name in required:
        if name not in arrays:
            raise InputError(f"{path} has no array named {name!r}. It holds: {', '.join(found) or 'nothing'}.")
    return arrays
