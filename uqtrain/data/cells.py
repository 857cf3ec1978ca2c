"""The cells of a table file, under the names of their columns.

A frame's index says where each row is in its file, counting from 1, and is named `line` or `row`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from uqtrain.data.delimited import EncodingError, read_delimited
from uqtrain.data.limits import require_size
from uqtrain.data.numerals import is_number, typed_cells
from uqtrain.data.packing import opened, refuse_other_content
from uqtrain.data.spelling import as_text
from uqtrain.data.typed_files import TYPED_SUFFIXES, WORKBOOK_SUFFIXES, Merged, read_sheet, read_typed_file
from uqtrain.errors import InputError

UNNAMED = "Unnamed: {}"  # As pandas names them, so that a file and its DataFrame agree.
_SAMPLE_ROWS = 200
_Read = TypeVar("_Read")


class HeaderError(InputError):
    """The row that should name the columns looks like data."""


def read_typed_cells(
    path: Path,
    *,
    header: bool | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table in any format. The keywords are those of a `LabelSource`, and errors leave the path to `naming`.

    Cells that are stored as numbers stay so. The others are stripped text, with "" for an empty cell.
    """
    with opened(Path(path), TYPED_SUFFIXES | WORKBOOK_SUFFIXES) as (stream, suffix):
        if suffix in TYPED_SUFFIXES:
            stored = read_typed_file(stream, suffix, encoding)
            require_size(*stored.shape)
            return frame_cells(stored)
        if suffix in WORKBOOK_SUFFIXES:
            return _sheet_cells(*read_sheet(stream, sheet), header)
        refuse_other_content(stream)
        return _find_table(*read_delimited(stream, sep=sep, encoding=encoding), header)[0]


def text_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Every column as text, even one that is stored as numbers."""
    return pd.DataFrame({name: as_text(cells[name]) for name in cells.columns})


def frame_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame of any dtypes, as `read_typed_cells` would give it."""
    names = _checked_names([str(name).strip() for name in frame.columns])
    if frame.empty:
        raise InputError("The table has no data.")
    return _tidy(frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row")))


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Put the file's path, if there is one, before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        if path is None:
            raise
        raise type(error)(f"{path}: {error}") from error


def in_any_dialect(read: Callable[[dict[str, Any]], _Read], keys: Mapping[str, Any]) -> _Read:
    """Read another source's file, which need not have the separator, character encoding or sheet of a sweep's keys."""
    errors: dict[tuple[str, ...], InputError] = {}
    for names in [("sheet",), (), ("encoding",), ("sep",), ("sep", "encoding")]:
        if all(map(keys.get, names)):
            try:
                return read({name: keys[name] for name in names})
            except InputError as error:
                errors[names] = error
    # If the file is in the sweep's encoding, its true fault is the one that showed then.
    raise errors.get(("encoding",), errors[()]) if isinstance(errors[()], EncodingError) else errors[()]


def _sheet_cells(stored: pd.DataFrame, merged: list[Merged], header: bool | None) -> pd.DataFrame:
    """Every cell of a merge gets its value, but a title, a heading or a footnote is not repeated across its row."""
    rows = pd.RangeIndex(1, len(stored) + 1, name="row")
    values, fields = stored.to_numpy(object, copy=True), pd.Series(stored.shape[1], rows)
    for down, across in merged:
        values[down, across[0]] = values[down[0], across[0]]
    if merged:
        grid = text_cells(pd.DataFrame(values, rows))
        top = _table_rows(grid, _filled(grid), fields, header)[0] - 1
        body = top
        if header is not False:  # Of a header several rows high, the last names the columns.
            body = max((down.stop for down, _ in merged if top in down), default=top + 1)
            values[body - 1] = np.where(values[body - 1] == "", values[top], values[body - 1])
            values[: body - 1] = ""
        has_others = (grid != "").sum(axis=1).to_numpy() > 1
        for down, across in merged:
            if down[0] >= body and has_others[down[0]]:
                values[np.ix_(down, across)] = values[down[0], across[0]]
    stored = pd.DataFrame(values, rows, dtype=object)
    cells, positions = _find_table(text_cells(stored), fields, header)
    typed = stored.loc[cells.index, positions].set_axis(cells.columns, axis=1)
    return _tidy(typed.where(cells != "").infer_objects())


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: typed_cells(column) for name, column in frame.items()})


def _find_table(grid: pd.DataFrame, fields: pd.Series, header: bool | None) -> tuple[pd.DataFrame, list[int]]:
    """The table within a grid of text whose rows have `fields` fields, and its columns' positions."""
    filled = _filled(grid)
    rows = _table_rows(grid, filled, fields, header)
    first = grid.loc[rows[0]].to_numpy(object)
    used = np.flatnonzero(filled.loc[rows].any()).tolist()

    if header is False:
        used = list(range(used[-1] + 1))
        names = [str(position + 1) for position in used]
    else:
        if header is None and _looks_like_data(grid, rows[:_SAMPLE_ROWS], first, used):
            raise HeaderError(
                f"{rows.name.capitalize()} {rows[0]} ({', '.join(first[used[:4]])}, ...) looks like data, "
                "not column names. Set data.header to false if the file has no header (its columns are then "
                "named 1, 2, ...), or to true if these are the names."
            )
        names = _checked_names([first[position] or UNNAMED.format(position) for position in used])

    # pandas pads a short row, which would shift or lose values unseen.
    width = fields[rows[0]]
    short = fields[rows] <= np.flatnonzero(first != "")[-1]
    ragged = rows[short | filled.loc[rows].iloc[:, width:].any(axis=1)]
    if len(ragged):
        raise InputError(
            f"Line {ragged[0]} has {fields[ragged[0]]} field(s), but line {rows[0]} has {width}. Correct or "
            "remove it, put quotes around values that hold the separator, or set data.sep."
        )
    body = rows if header is False else rows[1:]
    if body.empty:
        raise InputError("The file has column names but no rows of data.")
    return grid.loc[body, used].set_axis(names, axis=1), used


def _filled(grid: pd.DataFrame) -> pd.DataFrame:
    """Which cells have text, as one block of memory, on which pandas does not work column by column."""
    return pd.DataFrame((grid != "").to_numpy(bool), grid.index)


def _table_rows(grid: pd.DataFrame, filled: pd.DataFrame, fields: pd.Series, header: bool | None) -> pd.Index:
    """The rows that are neither blank nor above the table, as a title, comments or names of column groups are."""
    rows = grid.index[filled.any(axis=1)]
    if rows.empty:
        raise InputError("The file is empty.")
    top = rows[:_SAMPLE_ROWS]
    width = filled.loc[top[len(top) // 2 :]].any().sum()
    for count, line in enumerate(top):
        row = grid.loc[line]
        words = row[row != ""]
        if header is False:  # A sparse row may be data here, so only a lone text counts.
            title = len(words) == 1 and (width > 2 or fields[line] < width) and not is_number(words).any()
        else:
            detail = len(words) == 2 and row.iloc[0] != ""
            aside = detail or words.iloc[0].startswith("# ") or fields[line] < width - 1
            title = len(words) <= width / 2 or (aside and len(words) < width)
        if not title:
            return rows[count:]
    return rows


def _looks_like_data(grid: pd.DataFrame, rows: pd.Index, first_row: np.ndarray, used: list[int]) -> bool:
    """Whether half of the first row's cells are numbers or images' names, or come again below."""
    first = pd.Series(first_row[used], dtype=str)
    below = grid.index.get_indexer(rows[1:])
    same = np.column_stack([np.asarray(grid[n].array[: below.max(initial=0) + 1] == first_row[n])[below] for n in used])
    repeated = same[~same.all(axis=1)].any(axis=0) & (first != "").to_numpy()
    numeric = is_number(first).to_numpy()
    # pandas writes an array's columns as 0, 1, 2, ..., beside the names that were given.
    counted = first[numeric].tolist() == [str(number) for number in range(numeric.sum())]
    if counted and numeric.sum() > 1 and not numeric.all() and not repeated[~numeric].any():
        return False
    files = first.str.contains(r"\.(?:png|jpe?g|tiff?|dcm)$", case=False)
    return bool((numeric | repeated | files.to_numpy(bool)).mean() >= 0.5)


def _checked_names(names: list[str]) -> list[str]:
    index = pd.Index(names)
    if index.has_duplicates:
        raise InputError(f"Two columns are named {index[index.duplicated()][0]!r}. Rename or remove one.")
    return names
