"""A sweep over data that the caller holds: arrays, a DataFrame or a torchxrayvision dataset."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sweeps.definition.reading import fit_to_keys
from sweeps.definition.sweep_file import Sweep, load_sweep
from uqtrain.data.dataset import Dataset
from uqtrain.data.table import table_from_frame
from uqtrain.errors import InputError
from uqtrain.files import folder_name, write_atomically
from uqtrain.images.xrv_datasets import as_labels_file, is_xrv_dataset

Source = str | Path | Mapping[str, Any]


def sweep_with_data(
    source: Source,
    features: Any,
    labels: ArrayLike | None,
    groups: ArrayLike | None,
    runs: Path,
    as_begun: Callable[[Sweep, Path], Sweep] = lambda sweep, runs: sweep,
) -> tuple[Sweep, Dataset | None]:
    """The sweep, and its data set unless the sweep's own keys read that.

    Args:
        as_begun: It gives the sweep the reading of any results that it has in `runs`.
    """
    if features is None and labels is None and groups is None:
        return load_sweep(source), None
    if is_xrv_dataset(features):
        if labels is not None or groups is not None:
            raise InputError("A torchxrayvision dataset has its own labels and patients. Give it alone.")
        return _over_xrv(source, features, runs), None
    if features is None or labels is None:
        raise InputError("Give both features and labels, or neither.")
    sweep = as_begun(load_sweep(source, from_arrays=True), runs)
    if isinstance(features, pd.DataFrame):
        aside, reading = sweep.spec.split.columns, sweep.spec.data.reading
        dataset = table_from_frame(features, labels, groups=groups, not_features=aside, reading=reading)
    else:
        dataset = Dataset.from_arrays(features, labels, groups=groups)
    text_labels = pd.api.types.infer_dtype(np.ravel(labels)) == "string"
    return sweep, fit_to_keys(replace(dataset, text_labels=text_labels), sweep.spec)


def _over_xrv(source: Source, dataset: Any, runs: Path) -> Sweep:
    """Its labels file stays beside the sweep's folder, so that reports and stress tests find the images later."""
    table, keys = as_labels_file(dataset)
    sweep = load_sweep(source, findings=keys)
    if sweep.spec.task != "multilabel":
        raise InputError(f"A torchxrayvision dataset has several findings a film, but the task is {sweep.spec.task}.")
    content = table.to_csv(index=False).encode()
    # Named by content, so that a run with other images, which is refused, leaves the first one's file alone.
    file = runs.absolute() / f"{folder_name(sweep.spec.name)}.{sha256(content).hexdigest()[:8]}.labels.csv"
    try:
        write_atomically(file, content)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from error
    data = sweep.spec.data.model_copy(update={"images": file})
    return replace(sweep, spec=sweep.spec.model_copy(update={"data": data}))
