"""The columns that say which case a row is and what its class is, which go with its prediction."""

from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.columns import is_named_like_id, is_named_like_patient
from uqtrain.data.spelling import as_text, match_name, name_key
from uqtrain.data.target_guess import CUSTOMARY_TARGETS

__all__ = ["case_ids", "identifying_columns"]


def case_ids(cells: pd.DataFrame, encoding: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    """The values in the sweep's `data.id` column, or else the rows' numbers from 0, and notes."""
    if "id" not in encoding:
        return np.arange(len(cells)), []
    if (column := match_name(cells.columns, encoding["id"])) is None:
        return np.arange(len(cells)), [f"There is no column {encoding['id']!r}, so the ids are row numbers from 0."]
    return as_text(cells[column]).to_numpy(str), []


def identifying_columns(cells: pd.DataFrame, encoding: dict[str, Any]) -> pd.DataFrame:
    """As text, those that the encoding records under `target` and `id_columns`, and others that are named so."""
    features = {name_key(entry["name"]) for entry in encoding.get("columns", ())}
    target = encoding.get("target", CUSTOMARY_TARGETS)
    targets = [target] if isinstance(target, str) else target
    recorded = set(map(name_key, [*targets, *encoding.get("id_columns", ())]))

    def identifies(name: str) -> bool:
        if is_named_like_id(name):  # Even one that was left among the features.
            return True
        return name_key(name) not in features and (name_key(name) in recorded or is_named_like_patient(name))

    kept = {name: as_text(cells[name]).array for name in cells.columns if identifies(str(name))}
    return pd.DataFrame(kept, index=range(len(cells)))
