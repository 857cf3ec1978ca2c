"""A sheet of an Excel workbook, with the cells that are merged in it."""

from io import StringIO
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, is_zipfile

import pandas as pd

from uqtrain.data.packing import reading, refuse_other_content
from uqtrain.data.spelling import match_name
from uqtrain.errors import InputError, suggest

__all__ = ["WORKBOOK_SUFFIXES", "Merged", "read_sheet"]

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls"}
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Merged(NamedTuple):
    """Cells that show one value, which only the first of them stores. Positions count from 0."""

    rows: range
    columns: range


def read_sheet(stream: IO[bytes], sheet: str | None) -> tuple[pd.DataFrame, list[Merged]]:
    """The cells as they are stored, with "" for an empty one."""
    refuse_other_content(stream, expected=_SIGNATURES)
    if b"\0" not in stream.read(64):  # Many programs export text under a workbook's name.
        raise InputError("The file cannot be read as Excel, since it holds text. End its name with .csv.")
    stream.seek(0)
    with reading("Excel"), pd.ExcelFile(stream, engine_kwargs=_to_see_merges(stream)) as workbook:
        sheets = pd.read_excel(workbook, sheet_name=None, header=None, dtype=object, na_filter=False)
        if sheet is None:  # Pass over a cover sheet.
            name = max(sheets, key=lambda name: min(*sheets[name].shape, 2))
        elif (found := match_name(sheets, sheet)) is None:
            raise InputError(f"data.sheet: there is no sheet {sheet!r}. {suggest(sheet, sheets)}")
        else:
            name = found
        height, width = sheets[name].shape
        merged = [
            Merged(range(top, min(bottom, height)), range(left, min(right, width)))
            for top, bottom, left, right in _merged_bounds(workbook, name)
            if top < height and left < width
        ]
    return sheets[name], merged


def _to_see_merges(stream: IO[bytes]) -> dict[str, Any]:
    if not is_zipfile(stream):
        return {"formatting_info": True, "logfile": StringIO()}  # xlrd would print its remarks.
    # openpyxl then holds every cell as an object, which a large workbook without merges is spared.
    with ZipFile(stream) as parts:
        sheets = [name for name in parts.namelist() if "worksheets/" in name]
        return {"read_only": not any(b"mergeCell" in parts.read(name) for name in sheets)}


def _merged_bounds(workbook: pd.ExcelFile, name: str) -> list[tuple[int, int, int, int]]:
    if workbook.engine == "xlrd":
        return list(workbook.book.sheet_by_name(name).merged_cells)
    ranges = [] if workbook.book.read_only else workbook.book[name].merged_cells.ranges
    return [(each.min_row - 1, each.max_row, each.min_col - 1, each.max_col) for each in ranges]
