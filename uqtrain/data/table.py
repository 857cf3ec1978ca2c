"""A table as a `Dataset`, and new rows as the features that a model was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uqtrain.data import columns
from uqtrain.data.cells import UNNAMED, frame_cells, naming, read_typed_cells
from uqtrain.data.dataset import Dataset
from uqtrain.data.findings import is_no_finding, target_columns
from uqtrain.data.labels import filled, read_labels
from uqtrain.data.numerals import (
    OTHER_MARK,
    blank_missing,
    could_be_thousands,
    infer_decimal,
    parse_numbers,
    shown_decimals,
)
from uqtrain.data.spelling import as_text, find_column, match_name, place, quoted, respellings, unify_spellings
from uqtrain.data.suspicions import column_notes
from uqtrain.data.table_source import TableSource, plain_target
from uqtrain.errors import InputError

_MAX_KEPT_COLUMNS, _MAX_CODES = 200, 100
_TOTALS = {"total", "totals", "grand total", "sum"}


def read_table(source: TableSource) -> Dataset:
    """Read a table file. What is unclear in it is refused, with the key that settles it."""
    with naming(source.path):
        cells = source.cells()
        _refuse_totals(cells)

        def find(names: tuple[str, ...], key: str) -> list[str]:
            return [find_column(cells, name, key=key) for name in names]

        targets = [plain_target(cells)] if source.target is None else target_columns(cells, source.target)
        group = None if source.group is None else find_column(cells, source.group, key="data.group")
        case = None if source.id is None else find_column(cells, source.id, key="data.id")
        for key, name in {"data.group": group, "data.id": case}.items():
            if name in targets:
                raise InputError(f"{key} and data.target both name the column {name!r}.")
        categorical = find(source.categorical, "data.categorical")
        aside = find(source.drop, "data.drop") + find(source.not_features, "split")
        aside += [name for name in (group, case) if name is not None]

        labels, notes = read_labels(cells[targets], source, literal=targets[0] in categorical)
        findings = list(labels.columns) if isinstance(labels, pd.DataFrame) else None
        for name in cells.columns.difference([*targets, *aside, *categorical]):
            if findings and is_no_finding(name):
                aside.append(name)
                notes.append(
                    f"Column {name!r} would give the findings away, so it is left out. "
                    "List it in data.drop to confirm, or in data.categorical to use it."
                )
        numbers = cells.index.get_indexer(labels.index)  # A row keeps its number when others are left out.
        if len(labels) < len(cells):
            cells = cells.loc[labels.index]
        ids = numbers.astype(str) if case is None else _case_ids(cells[case])
        dataset = _build(
            cells.drop(columns=targets),
            labels,
            [name for name in aside if name not in targets],
            findings=findings,
            groups=None if group is None else filled(cells[group], "group", literal=group in categorical),
            categorical=categorical,
            missing=[str(marker) for marker in source.missing],
            decimal=source.decimal,
        )
    encoding = dataset.encoding
    if source.header is False:
        last = max(position for position, name in enumerate(cells.columns, 1) if name not in targets)
        encoding = {**encoding, "header": False, "width": last}
    if source.target is not None:
        encoding = {**encoding, "target": targets if isinstance(source.target, tuple) else targets[0]}
    if case is not None:
        encoding = {**encoding, "id": case}
    if id_columns := _id_columns(cells.drop(columns=targets), encoding, group):
        encoding = {**encoding, "id_columns": id_columns}
    return replace(dataset, ids=ids, encoding=encoding, notes=(*notes, *dataset.notes))


def table_from_frame(
    frame: pd.DataFrame, labels: ArrayLike, *, groups: ArrayLike | None = None, not_features: Sequence[str] = ()
) -> Dataset:
    """A DataFrame of features as a `Dataset`. Columns of the `category` dtype are always categories."""
    cells = frame_cells(frame)
    declared = [isinstance(dtype, pd.CategoricalDtype) for dtype in frame.dtypes]
    aside = [find_column(cells, name, key="split") for name in not_features]
    return _build(cells, labels, aside, groups=groups, categorical=list(cells.columns[declared]), missing=[])


def new_cells(source: Path | pd.DataFrame, encoding: dict[str, Any], /, **dialect: str) -> pd.DataFrame:
    """The cells of a table that has the columns of an encoding. `dialect` is a file's `sep`, `encoding` and `sheet`."""
    header = encoding.get("header", True)
    if isinstance(source, pd.DataFrame):
        if not header and "0" in map(str, source.columns):  # pandas numbers a file's columns from 0.
            source = source.set_axis(range(1, source.shape[1] + 1), axis=1)
        cells = frame_cells(source)
    else:
        cells = read_typed_cells(source, header=header, **dialect)
        if not header and cells.shape[1] < encoding["width"]:
            raise InputError(
                f"The model was trained on a file without a header, so it needs columns 1 to "
                f"{encoding['width']} in the same places, and this file has {cells.shape[1]}. "
                "Write ? where a value, such as the target, is not known."
            )
    _find_features(cells, encoding)
    return cells


def encode_cells(
    cells: pd.DataFrame, encoding: dict[str, Any], *, from_pandas: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the float32 features of what `new_cells` gave, and notes. A row's do not depend on the other rows."""
    selected = _select(cells, encoding)
    features, notes = _encode(selected, encoding)
    return features, (*notes, *(_lost_nones(selected, encoding) if from_pandas else ()))


def own_notation(cells: pd.DataFrame, encoding: dict[str, Any]) -> dict[str, str]:
    """Return the encoding's keys for the decimal mark of these cells, if they show one."""
    selected = _select(cells, encoding)
    marks = shown_decimals(selected[entry["name"]] for entry in encoding["columns"] if entry["type"] == "number")
    return {"decimal": marks[0], "thousands": OTHER_MARK[marks[0]]} if len(marks) == 1 else {}


def _case_ids(column: pd.Series) -> np.ndarray:
    text = as_text(column)
    if (unfit := (text == "") | text.duplicated()).any():
        raise InputError(
            f"{place(text, unfit)}, but data.id needs a value of its own in every row. "
            "For a column of patients who have several rows, use data.group."
        )
    return text.to_numpy(str)


def table_from_cells(
    cells: pd.DataFrame, labels: ArrayLike, *, drop: Sequence[str], categorical: Sequence[str], **keys: Any
) -> Dataset:
    """Return some cells of a file as a `Dataset`, with labels that are read already. The `keys` are as in `_build`."""
    aside = [find_column(cells, name, key="data.drop") for name in drop]
    categorical = [find_column(cells, name, key="data.categorical") for name in categorical]
    return _build(cells, labels, aside, categorical=categorical, **keys)


def _build(
    cells: pd.DataFrame,
    labels: ArrayLike,
    aside: list[str],
    *,
    groups: ArrayLike | None,
    categorical: list[str],
    missing: list[str],
    decimal: str | None = None,
    findings: list[str] | None = None,
) -> Dataset:
    """Decide what each candidate for a feature holds, and encode them as new rows will be.

    The columns that are set `aside` are no features, and are kept as text for splits and breakdowns.
    """
    entries, notes = [], []
    numbers: dict[str, pd.Series] = {}
    texts: dict[str, pd.Series] = {}
    for name in cells.columns.drop(aside):
        column = blank_missing(cells[name], missing, numbers=True)
        if columns.is_empty(column):
            notes.append(f"Column {name!r} has no values, so it is left out.")
        elif name not in categorical and columns.holds_numbers(column):
            if name == UNNAMED.format(0) and (parse_numbers(column) % 1 == 0).all() and column.is_unique:
                notes.append("The first column has no name and numbers the rows, so it is left out.")
                continue
            numbers[name] = column
            entries.append({"name": name, "type": "number"})
        elif name not in categorical and columns.is_free_text(column):
            notes.append(
                f"Column {name!r} has {column.nunique()} different texts, like an id, so it is left out. "
                "List it in data.drop to confirm, or in data.categorical to use it."
            )
        else:
            written = as_text(blank_missing(cells[name], missing, numbers=False))
            texts[name] = unify_spellings(written)
            entries.append(columns.describe_categories(texts[name]))
            notes += respellings(written, texts[name])
    if not entries:
        raise InputError(" ".join(["No column is left to use as a feature.", *notes]))

    encoding: dict[str, Any] = {"kind": "table", "columns": entries}
    encoding["decimal"] = decimal = decimal or infer_decimal(numbers.values())
    if any(could_be_thousands(column, OTHER_MARK[decimal]).any() for column in numbers.values()):
        encoding["thousands"] = OTHER_MARK[decimal]
    if missing:
        encoding["missing"] = missing
    features, _ = _encode(numbers | texts, encoding)
    codes = {name: as_text(column) for name, column in numbers.items() if _may_be_codes(column, len(numbers))}
    shown = texts | codes | {name: unify_spellings(as_text(cells[name])) for name in aside}
    dataset = Dataset.from_arrays(
        features,
        labels,
        groups=groups,
        findings=findings,
        columns=pd.DataFrame({name: text.array for name, text in shown.items()}),
        encoding=encoding,
    )

    return replace(dataset, notes=(*notes, *column_notes(numbers, texts, dataset, decimal)))


def _id_columns(cells: pd.DataFrame, encoding: dict[str, Any], group: str | None) -> list[str]:
    """Of the columns that are not features, those that tell rows or patients apart."""
    features = {entry["name"] for entry in encoding["columns"]}

    def is_id(column: pd.Series) -> bool:
        return column.is_unique and bool((parse_numbers(column).dropna() % 1 == 0).all())

    return [name for name in cells.columns if name == group or (name not in features and is_id(cells[name]))]


def _may_be_codes(column: pd.Series, number_columns: int) -> bool:
    """Whether results might be broken down by it. Keeping every column of a wide table as text costs too much."""
    return number_columns <= _MAX_KEPT_COLUMNS and column.nunique() <= _MAX_CODES


def _find_features(cells: pd.DataFrame, encoding: dict[str, Any]) -> dict[str, str | None]:
    """The table's name for each column that an encoding needs."""
    names = [entry["name"] for entry in encoding["columns"]]
    spare = cells.columns.difference(names)
    found = {name: name if name in cells.columns else match_name(spare, name) for name in names}
    if absent := [name for name, match in found.items() if match is None]:
        raise InputError(f"The model needs columns that the table lacks: {quoted(absent)}.")
    return found


def _select(cells: pd.DataFrame, encoding: dict[str, Any]) -> dict[str, pd.Series]:
    """The columns that an encoding needs, under its names for them and with missing values blank."""
    found, markers = _find_features(cells, encoding), encoding.get("missing", ())
    return {
        entry["name"]: blank_missing(cells[found[entry["name"]]], markers, numbers=entry["type"] == "number")
        for entry in encoding["columns"]
    }


def _encode(cells: dict[str, pd.Series], encoding: dict[str, Any]) -> tuple[np.ndarray, tuple[str, ...]]:
    decimal = encoding.get("decimal", ".")
    blocks, notes = [], []
    for entry in encoding["columns"]:
        column = cells[entry["name"]]
        if entry["type"] == "category":
            block, unknown = columns.encode_categories(column, entry["categories"])
            if unknown:
                notes.append(
                    f"Column {column.name!r} has values that the model was not trained on, which count as "
                    f"none of its categories: {quoted(unknown)}."
                )
        else:
            if "thousands" not in encoding and (odd := could_be_thousands(column, OTHER_MARK[decimal])).any():
                raise InputError(
                    f"{place(column, odd)}, where the mark may separate thousands or decimals. Write numbers "
                    f"as the training table did: with {decimal!r} for decimals and nothing between thousands."
                )
            block = columns.encode_numbers(column, decimal)
        blocks.append(block)
    return np.hstack(blocks), tuple(notes)


def _lost_nones(cells: dict[str, pd.Series], encoding: dict[str, Any]) -> list[str]:
    return [
        f"Column {entry['name']!r} has missing values, and a category None, which pandas reads as missing. "
        "If that is their cause, read the file with keep_default_na=False."
        for entry in encoding["columns"]
        if "None" in entry.get("categories", ()) and (as_text(cells[entry["name"]]) == "").any()
    ]


def _refuse_totals(cells: pd.DataFrame) -> None:
    for name, value in cells.iloc[-1].items():
        if str(value).lower().rstrip(":") in _TOTALS and (flagged := cells[name] == value).sum() == 1:
            raise InputError(f"{place(cells[name], flagged)}, so it looks like a row of totals. Remove it.")
