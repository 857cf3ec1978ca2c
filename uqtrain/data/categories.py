"""A table's columns of categories: which values an encoding lists, and which of them a new cell is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqtrain.data.numerals import is_stored_number, parse_numbers
from uqtrain.data.spelling import as_text, place, quoted, value_key
from uqtrain.errors import InputError, counted

MAX_CATEGORIES = 1000
MIN_PATIENTS = 5  # The usual least count for a cell of a published table.
GAP, UNKNOWN_VALUE = -2, -1
_FEW_CATEGORIES = 10


def describe_categories(values: pd.Series, patients: np.ndarray, *, lists_all: bool) -> dict[str, Any]:
    """Return a column's entry in an encoding. Neither letter case nor row order affects its order.

    A rare value among many may point to a patient, and goes wherever the model goes. So it is only listed if
    `lists_all`. The entry counts such values, as `unlisted` or as `rare`.

    Args:
        values: The column as text, with one spelling for each value.
        patients: A number for each row.
    """
    codes, names = pd.factorize(values)
    counts = np.bincount(pd.unique(patients * len(names) + codes) % len(names))
    held_by = {name: count for name, count in zip(names.tolist(), counts, strict=True) if name}
    rare = {name for name, count in held_by.items() if count < MIN_PATIENTS}
    is_listed = lists_all or len(held_by) <= _FEW_CATEGORIES
    categories = sorted(held_by if is_listed else held_by.keys() - rare, key=value_key)
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"data.categorical: column {values.name!r} has {len(categories)} different values, and the limit "
            f"is {MAX_CATEGORIES}. Merge the rare ones, or list the column in data.drop."
        )
    entry = {"name": values.name, "type": "category", "categories": categories}
    return entry | ({"rare" if is_listed else "unlisted": len(rare)} if rare else {})


def listed_values(columns: Sequence[Mapping[str, Any]]) -> list[str]:
    """Say, for a model's card, which of the training table's values its encoding holds.

    >>> listed_values([{"name": "ward", "categories": ["east", "west"], "rare": 1}])[0]
    'It lists the values of these columns of categories: ward (2 values, 1 of fewer than 5 patients).'
    """

    def described(entry: Mapping[str, Any]) -> str:
        rare = f", {entry['rare']} of fewer than {MIN_PATIENTS} patients" if "rare" in entry else ""
        unlisted = f", without {entry['unlisted']} rare ones" if "unlisted" in entry else ""
        return f"{entry['name']} ({counted(len(entry['categories']), 'value')}{rare}{unlisted})"

    listed = [described(entry) for entry in columns if "categories" in entry]
    more = f" and {len(listed) - 50} more" if len(listed) > 50 else ""
    return [f"It lists the values of these columns of categories: {', '.join(listed[:50])}{more}."] * bool(listed)


def positions_by_text(text: pd.Series, categories: Sequence[str]) -> np.ndarray:
    """Return each cell's position among the categories, or `GAP` or `UNKNOWN_VALUE`."""
    known = {value_key(category): position for position, category in enumerate(categories)} | {"": GAP}
    codes, values = pd.factorize(text)
    return np.array([known.get(value_key(value), UNKNOWN_VALUE) for value in values.tolist()], int)[codes]


def read_categories(column: pd.Series, entry: Mapping[str, Any]) -> tuple[np.ndarray, list[str]]:
    """Return the positions of new cells, which have their missing values blank, and notes.

    A number has no spelling, so where either side stored one, codes are matched by their value: 7 is 007.
    """
    text, categories = as_text(column), entry["categories"]
    positions = positions_by_text(text, categories)
    by_value = positions == UNKNOWN_VALUE if entry.get("numeric") else is_stored_number(column).to_numpy()
    if by_value.any():
        codes, values = parse_numbers(pd.Series(categories, dtype=str)).to_numpy(), parse_numbers(column)
        if column.dtype.kind == "f" and column.dtype.itemsize == 4:
            codes = codes.astype(np.float32)
        for value in values[by_value].dropna().unique():
            rows, fitting = (values == value) & by_value, np.flatnonzero(codes == value)
            if len(fitting) > 1:
                raise InputError(
                    f"{place(text, rows)} as a number, which fits the codes {quoted(categories[n] for n in fitting)}. "
                    "Give this column as text, as pandas.read_csv does with dtype=str."
                )
            if len(fitting):
                positions[rows.to_numpy()] = fitting[0]
    if not (is_unknown := positions == UNKNOWN_VALUE).any():
        return positions, []
    what = "were rare in training or absent" if "unlisted" in entry else "the model was not trained on"
    unknown = quoted(text[is_unknown].unique())
    return positions, [
        f"Column {column.name!r} has values that {what}, which count as none of its categories: {unknown}."
    ]
