"""A table as a `Dataset`, and new rows as the features that a model was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uqtrain.data import READING, columns, limits
from uqtrain.data.categories import GAP, MIN_PATIENTS, describe_categories, positions_by_text, read_categories
from uqtrain.data.cells import UNNAMED, frame_cells, naming, read_typed_cells
from uqtrain.data.dataset import Dataset
from uqtrain.data.extra_rows import refuse_totals, without_units
from uqtrain.data.findings import is_no_finding, target_columns
from uqtrain.data.labels import filled, read_labels
from uqtrain.data.number_columns import Markers, decimal_marks, infer_notation, plain_numbers, read_numbers
from uqtrain.data.numerals import OTHER_MARK, blank_missing, is_gap, is_stored_number, parse_numbers
from uqtrain.data.spelling import as_text, find_column, name_key, place, quoted, respellings, unify_spellings
from uqtrain.data.suspicions import column_notes, new_codes, repeated_ids, rough_range
from uqtrain.data.table_source import Missing, TableSource, plain_target
from uqtrain.errors import InputError

_MAX_KEPT_COLUMNS, _MAX_CODES = 200, 100
_TO_CONFIRM = "List it in data.drop to confirm, or in data.categorical to use it."


def read_table(source: TableSource) -> Dataset:
    """Read a table file. What is unclear in it is refused, with the key that settles it."""
    with naming(source.path):
        cells = source.cells()
        refuse_totals(cells)
        lines, on_units = cells.index, list[str]()
        if source.reading > 1:
            cells, on_units = without_units(cells, _words_for_missing(source.missing))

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
        for name in cells.columns.difference([*targets, *aside, *categorical]) if findings else ():
            if is_no_finding(name):
                aside.append(name)
                notes.append(f"Column {name!r} would give the findings away, so it is left out. {_TO_CONFIRM}")
        numbers = lines.get_indexer(labels.index)  # A row keeps its number when others are left out.
        if len(labels) < len(cells):
            cells = cells.loc[labels.index]
        ids = numbers.astype(str) if case is None else _case_ids(cells[case])
        cells, names = cells.drop(columns=targets), cells.columns.tolist()
        dataset = _build(
            cells,
            labels,
            [name for name in aside if name not in targets],
            findings=findings,
            groups=None if group is None else filled(cells[group], "group", literal=group in categorical),
            categorical=categorical,
            missing=source.missing,
            decimal=source.decimal,
            reading=source.reading,
        )
    encoding = dataset.encoding
    if source.header is False:
        last = max(position for position, name in enumerate(names, 1) if name not in targets)
        encoding = {**encoding, "header": False, "width": last}
    if source.target is not None:
        encoding = {**encoding, "target": targets if isinstance(source.target, tuple) else targets[0]}
    if case is not None:
        encoding = {**encoding, "id": case}
    if id_columns := _id_columns(cells, encoding, group):
        encoding = {**encoding, "id_columns": id_columns}
    # So that a model reads files like the one that it was trained on.
    encoding |= {key: value for key in ("sep", "encoding", "sheet") if (value := getattr(source, key))}
    return replace(dataset, ids=ids, encoding=encoding, notes=(*on_units, *notes, *dataset.notes))


def table_from_frame(
    frame: pd.DataFrame,
    labels: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    not_features: Sequence[str] = (),
    reading: int = READING,
) -> Dataset:
    """A DataFrame of features as a `Dataset`. Columns of the `category` dtype are always categories."""
    cells = frame_cells(frame)
    declared = [isinstance(dtype, pd.CategoricalDtype) for dtype in frame.dtypes]
    aside = [find_column(cells, name, key="split") for name in not_features]
    return _build(
        cells, labels, aside, groups=groups, categorical=list(cells.columns[declared]), missing=[], reading=reading
    )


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


def case_rows(cells: pd.DataFrame, encoding: dict[str, Any]) -> tuple[pd.DataFrame, list[str]]:
    """Return the cells of a new file without a row of units, as a training table is read, and notes."""
    markers = {marker for missing in _markers(encoding, "number").values() for marker in missing}
    return without_units(cells, markers)


def encode_cells(
    cells: pd.DataFrame, encoding: dict[str, Any], *, from_pandas: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the float32 features of what `new_cells` gave, and notes. A row's do not depend on the other rows."""
    entries, markers = encoding["columns"], _markers(encoding, "category")
    cells = _renamed(cells, encoding)
    refuse_totals(cells, {entry["name"]: entry.get("categories", ()) for entry in entries})
    features = _blank_features(len(cells), entries, "Give fewer rows at a time.")
    numbers, notes = read_numbers(cells, _markers(encoding, "number"), encoding)
    notes += new_codes(numbers, {entry["name"]: entry["range"] for entry in entries if "range" in entry})
    positions = {}
    for entry in (entry for entry in entries if entry["type"] == "category"):
        name = entry["name"]
        positions[name], on_values = read_categories(blank_missing(cells[name], markers[name], numbers=False), entry)
        notes += on_values
        if from_pandas and "None" in entry["categories"] and (positions[name] == GAP).any():
            notes.append(
                f"Column {name!r} has missing values, and a category None, which pandas reads as missing. "
                "If that is their cause, read the file with keep_default_na=False."
            )
    _fill(features, entries, numbers | positions)
    return features, tuple(notes)


def own_notation(cells: pd.DataFrame, encoding: dict[str, Any]) -> dict[str, str]:
    """Return the encoding's keys for the decimal mark of these cells, if they show one."""
    marks = decimal_marks(_renamed(cells, encoding), _markers(encoding, "number"))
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
    missing: Missing,
    decimal: str | None = None,
    findings: list[str] | None = None,
    reading: int = READING,
) -> Dataset:
    """Decide what each candidate for a feature holds, and encode them as new rows will be.

    The columns that are set `aside` are no features, and are kept as text for splits and breakdowns.
    """
    dataset = Dataset.from_arrays(np.zeros((len(cells), 1)), labels, groups=groups, findings=findings)
    if reading == 1:
        cells = cells.assign(
            **{name: as_text(cells[name]) for name, dtype in cells.dtypes.items() if dtype == "object"}
        )
    everywhere, by_column = _split_missing(missing, cells)
    markers = {name: [*everywhere, *by_column.get(name, ())] for name in cells.columns.drop(aside).tolist()}
    entries, texts, notes = _describe_columns(cells, markers, set(categorical), dataset.groups, reading)
    if not entries:
        raise InputError(" ".join(["No column is left to use as a feature.", *notes]))
    features = _blank_features(len(cells), entries, "List columns in data.drop, or merge their rare values.")

    of_numbers = {entry["name"]: markers[entry["name"]] for entry in entries if entry["type"] == "number"}
    encoding = {"kind": "table", "columns": entries, **infer_notation(cells, of_numbers, decimal)}
    encoding |= {"missing": everywhere} if everywhere else {}
    numbers, on_numbers = read_numbers(cells, of_numbers, encoding)
    positions = {}
    for entry in entries:
        name = entry["name"]
        entry |= {"missing": by_column[name]} if name in by_column else {}
        if name in numbers:
            entry["range"] = rough_range(numbers[name])
        else:
            positions[name] = positions_by_text(texts[name], entry["categories"])
    _fill(features, entries, numbers | positions)

    # Results may be broken down by codes. Keeping every column of a wide table as text costs too much.
    few = [name for name in numbers if len(numbers) <= _MAX_KEPT_COLUMNS and cells[name].nunique() <= _MAX_CODES]
    codes = {name: as_text(blank_missing(cells[name], markers[name], numbers=True)) for name in few}
    shown = texts | codes | {name: unify_spellings(as_text(cells[name])) for name in aside}
    notes += on_numbers + column_notes(numbers, texts, dataset) + repeated_ids(cells, dataset.groups)
    kept = pd.DataFrame({name: text.array for name, text in shown.items()})
    return replace(dataset, features=features, columns=kept, encoding=encoding, notes=tuple(notes))


def _describe_columns(
    cells: pd.DataFrame, markers: Markers, categorical: set[str], patients: np.ndarray, reading: int
) -> tuple[list[dict[str, Any]], dict[str, pd.Series], list[str]]:
    """Return the entries of the columns that become features, the text of those with categories, and notes."""
    why_left_out = columns.too_many_texts if reading == 1 else columns.why_no_categories
    unasked = {
        name: missing for name, missing in markers.items() if name != UNNAMED.format(0) and name not in categorical
    }
    plain = {name for name, values in plain_numbers(cells, unasked) if not np.isnan(values).all()}
    entries, texts, notes = [], {}, []
    for name, missing in markers.items():
        if name in plain:
            entries.append({"name": name, "type": "number"})
            continue
        column = blank_missing(cells[name], missing, numbers=True)
        if columns.is_empty(column):
            notes.append(f"Column {name!r} has no values, so it is left out.")
        elif name not in categorical and columns.holds_numbers(column):
            if name == UNNAMED.format(0) and (parse_numbers(column) % 1 == 0).all() and column.is_unique:
                notes.append("The first column has no name and numbers the rows, so it is left out.")
            else:
                entries.append({"name": name, "type": "number"})
        elif name not in categorical and (why := why_left_out(column)):
            notes.append(f"Column {name!r} {why}, so it is left out. {_TO_CONFIRM}")
        else:
            written = as_text(blank_missing(cells[name], missing, numbers=False))
            text = unify_spellings(written)
            entry = describe_categories(text, patients, lists_all=name in categorical or reading == 1)
            if not entry["categories"]:
                notes.append(
                    f"Column {name!r} has no value that {MIN_PATIENTS} patients share, so it is left out. {_TO_CONFIRM}"
                )
                continue
            if (is_stored_number(column) | is_gap(column)).all():
                entry["numeric"] = True
            if "unlisted" in entry:
                notes.append(
                    f"In column {name!r}, values of fewer than {MIN_PATIENTS} patients ({entry['unlisted']} of them) "
                    "get no category, so that a model does not list them. To keep them, list it in data.categorical."
                )
            entries.append(entry)
            texts[name] = text
            notes += respellings(written, text.where(text.isin(entry["categories"]), written))
    return entries, texts, notes


def _split_missing(missing: Missing, cells: pd.DataFrame) -> tuple[list[str], dict[str, list[str]]]:
    """Return the values that mean "missing" in every feature, and those of single columns."""
    by_column: dict[str, list[str]] = {}
    for each in missing:
        for name, values in each.items() if isinstance(each, Mapping) else ():
            by_column.setdefault(find_column(cells, name, key="data.missing"), []).extend(map(str, values))
    return [str(each) for each in missing if not isinstance(each, Mapping)], by_column


def _words_for_missing(missing: Missing) -> list[str]:
    lists = [values for each in missing for values in (each.values() if isinstance(each, Mapping) else [[each]])]
    return [str(value) for values in lists for value in values]


def _id_columns(cells: pd.DataFrame, encoding: dict[str, Any], group: str | None) -> list[str]:
    """Of the columns that are not features, those that tell rows or patients apart."""
    features = {entry["name"] for entry in encoding["columns"]}

    def is_id(column: pd.Series) -> bool:
        return column.is_unique and bool((parse_numbers(column).dropna() % 1 == 0).all())

    return [name for name in cells.columns.tolist() if name == group or (name not in features and is_id(cells[name]))]


def _find_features(cells: pd.DataFrame, encoding: dict[str, Any]) -> dict[str, str]:
    """Return the encoding's name for each column that the table spells in another way."""
    names, present = dict.fromkeys(entry["name"] for entry in encoding["columns"]), set(cells.columns.tolist())
    spare: dict[str, list[str]] = {}
    for name in present - names.keys():
        spare.setdefault(name_key(name), []).append(name)
    found = {name: spare.pop(name_key(name), []) for name in names if name not in present}
    if absent := [name for name, alike in found.items() if len(alike) != 1]:
        raise InputError(f"The model needs columns that the table lacks: {quoted(absent)}.")
    return {alike[0]: name for name, alike in found.items()}


def _renamed(cells: pd.DataFrame, encoding: dict[str, Any]) -> pd.DataFrame:
    return cells.rename(columns=names) if (names := _find_features(cells, encoding)) else cells


def _markers(encoding: dict[str, Any], kind: str) -> Markers:
    everywhere = encoding.get("missing", ())
    return {e["name"]: [*everywhere, *e.get("missing", ())] for e in encoding["columns"] if e["type"] == kind}


def _blank_features(rows: int, entries: Sequence[dict[str, Any]], cure: str) -> np.ndarray:
    widths = {entry["name"]: len(entry.get("categories", [""])) for entry in entries}
    if rows * (width := sum(widths.values())) > limits.MAX_FEATURE_VALUES:
        widest = [name for name in sorted(widths, key=widths.__getitem__, reverse=True) if widths[name] > 1]
        cause = f" Each category is a feature, and the most are in {quoted(widest, 5)}." if widest else ""
        raise InputError(
            f"{rows:,} rows of {width:,} features are {rows * width:,} values, and the limit is "
            f"{limits.MAX_FEATURE_VALUES:,}.{cause} {cure}"
        )
    return np.zeros((rows, width), np.float32)


def _fill(features: np.ndarray, entries: Sequence[dict[str, Any]], values: Mapping[str, np.ndarray]) -> None:
    """Write each column's numbers, or mark its categories by their positions. A gap is NaN in all of its features."""
    start = 0
    for entry in entries:
        own, stop = values[entry["name"]], start + len(entry.get("categories", [""]))
        if entry["type"] == "number":
            features[:, start] = own
        else:
            features[own >= 0, start + own[own >= 0]] = 1
            features[own == GAP, start:stop] = np.nan
        start = stop
