"""Formats that store typed cells: Excel, Parquet, Feather, Stata, SPSS, SAS and ARFF."""

import pickle
import re
import subprocess
import sys
from io import StringIO
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, is_zipfile

import pandas as pd

from uqtrain.data.delimited import EncodingError, decoded
from uqtrain.data.limits import require_size, require_unpacked_size
from uqtrain.data.numerals import MISSING_CODES, Labelled, says_missing
from uqtrain.data.packing import reading, refuse_other_content
from uqtrain.data.spelling import match_name
from uqtrain.errors import InputError, suggest

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls"}
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# The name of each format, and pyreadstat's function for it. pandas' own reader of SAS transport turns 0 into 5e-79.
_STATISTICAL = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
TYPED_SUFFIXES = {".parquet", ".pq", ".feather", ".arff", *_STATISTICAL}
# A damaged file can crash pyreadstat's process, so it gets one of its own.
_READSTAT = """
import io, pickle, sys
function, content, options = pickle.load(sys.stdin.buffer)
try:
    import pyreadstat
    columns, about = getattr(pyreadstat, function)(io.BytesIO(content), output_format="dict", **options)
    answer = columns, about.variable_value_labels
except Exception as error:
    answer = error if isinstance(error, ImportError | UnicodeError) else ValueError(str(error))
pickle.dump(answer, sys.stdout.buffer)
"""
_XPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER|V8)  HEADER RECORD!{7}")
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]+)"[^>/]*><[vfi]')
_ARFF_TYPE = re.compile(r"""(?im)^[ \t]*@attribute[ \t]+('.*?'|".*?"|\S+)[ \t]+(?:integer|date)\b.*$""")


def read_typed_file(stream: IO[bytes], suffix: str, encoding: str | None) -> pd.DataFrame:
    if suffix == ".arff":
        return _read_arff(stream, encoding)
    if suffix in _STATISTICAL:
        return _read_statistical(stream, *_STATISTICAL[suffix], encoding)
    with reading("Feather" if suffix == ".feather" else "Parquet"):
        require_size(*_arrow_shape(stream, suffix))
        stream.seek(0)
        frame = pd.read_feather(stream) if suffix == ".feather" else pd.read_parquet(stream)
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def _arrow_shape(stream: IO[bytes], suffix: str) -> tuple[int, int]:
    """The rows and columns that a file declares, which may be far more than its size suggests."""
    from pyarrow import PythonFile, dataset

    if stream.read(4) == b"FEA1":  # Feather's first version is never compressed.
        return 0, 0
    kind = dataset.IpcFileFormat() if suffix == ".feather" else dataset.ParquetFileFormat()
    file = kind.make_fragment(PythonFile(stream, "r"))
    return file.count_rows(), len(file.physical_schema)


def _read_statistical(stream: IO[bytes], kind: str, function: str, encoding: str | None) -> pd.DataFrame:
    content = stream.read()
    if function == "read_xport" and (members := sum(m.start() % 80 == 0 for m in _XPORT_MEMBER.finditer(content))) > 1:
        raise InputError(f"The file holds {members} data sets. Save the one to read in a file of its own.")
    options = {"encoding": encoding} if encoding and function != "read_por" else {}
    with reading(kind):
        request = pickle.dumps((function, content, options))
        child = subprocess.run([sys.executable, "-P", "-c", _READSTAT], input=request, capture_output=True)
        answer = pickle.loads(child.stdout) if child.returncode == 0 else RuntimeError("its reader stopped on it")
        if isinstance(answer, UnicodeError):
            raise EncodingError.of(encoding)
        if isinstance(answer, Exception):
            raise answer
    columns, labels = answer
    for name in columns.keys() & labels.keys():
        cells = {code: _labelled(code, label) for code, label in labels[name].items() if label}
        columns[name] = [cells.get(code, code) for code in columns[name]]
    return pd.DataFrame(columns)


def _labelled(code: float | str, label: str) -> Labelled | str:
    """A code that stands for no value, as 99 for "refused" does, is only its label."""
    if isinstance(code, str) or says_missing(label) or (code in MISSING_CODES and f"{code:g}" not in label):
        return label
    return Labelled(code, label)


def _read_arff(stream: IO[bytes], encoding: str | None) -> pd.DataFrame:
    with decoded(stream, encoding) as text:
        content = text.read().removeprefix("\ufeff")
    with reading("ARFF"):
        import arff

        # The library refuses dates, and cuts the decimals off what Weka lets an integer have.
        table = arff.loads(_ARFF_TYPE.sub(r"@attribute \1 string", content))
    return pd.DataFrame(table["data"], columns=[name for name, _ in table["attributes"]])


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
        files = parts.infolist()
        require_unpacked_size(sum(each.file_size for each in files), sum(each.compress_size for each in files))
        sheets = [name for name in parts.namelist() if "worksheets/" in name]
        has_merges = False
        for content in map(parts.read, sheets):
            _require_sheet_size(content)
            has_merges |= b"mergeCell" in content
    return {"read_only": not has_merges}


def _require_sheet_size(content: bytes) -> None:
    """One value in a far corner of a sheet makes pandas fill in every cell before it."""
    from openpyxl.utils import column_index_from_string

    rows = columns = 0
    for letters, row in (cell.groups() for cell in _FILLED_CELL.finditer(content)):
        rows, columns = max(rows, int(row)), max(columns, column_index_from_string(letters.decode()))
    require_size(rows, columns)


def _merged_bounds(workbook: pd.ExcelFile, name: str) -> list[tuple[int, int, int, int]]:
    if workbook.engine == "xlrd":
        return list(workbook.book.sheet_by_name(name).merged_cells)
    ranges = [] if workbook.book.read_only else workbook.book[name].merged_cells.ranges
    return [(each.min_row - 1, each.max_row, each.min_col - 1, each.max_col) for each in ranges]
